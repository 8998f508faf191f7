/* The way to an object whose address redirects, as the Hub's do to a CDN. Where they lead is found
 * once and shared by all reads, since the Hub counts each request. It is asked for without a Range,
 * because a signed address can be bound to the range that it was asked with. */
#ifndef WM_REMOTE_ROUTE_H
#define WM_REMOTE_ROUTE_H

#include "remote/http.h"

typedef struct wm_route {
    const char *url;
    unsigned redirects; /* that it took to open the object; set before the route is shared */
    _Atomic(struct wm_redirect *) target;
    atomic_bool resolving;
} wm_route;

/* One read's use of a route; zero at first. It takes the shared target, if that is refused a new
 * one, and at last the object's own address, whose redirects it then follows with its Range. */
typedef struct wm_way {
    const char *url;
    const struct wm_redirect *target; /* that the URL is from, or that was last refused */
    bool is_new;
    bool is_direct;
} wm_way;

/* The URL is not copied. False when memory runs out. */
bool wm_route_init(wm_route *route, wm_arena *arena, const char *url);
/* Sets way->url if it is NULL. If that takes a request which fails, it stays NULL and `reply` says
 * why. */
wm_status wm_route_find(wm_route *route, wm_http *http, wm_arena *arena, wm_way *way,
                        wm_http_reply *reply, wm_error *error);
/* After a refusal. False if there is no other way to try. */
bool wm_way_give_up(wm_way *way);

#endif
