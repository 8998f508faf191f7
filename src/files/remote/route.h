/* Caches the redirect target of an object, such as the Hub's CDN URL. It is resolved once and
 * shared by all reads, since the Hub rate-limits requests. It is requested without a Range, because
 * a signed URL can be bound to the range that it was requested with. */
#ifndef WM_REMOTE_ROUTE_H
#define WM_REMOTE_ROUTE_H

#include "remote/http.h"

typedef struct wm_route {
    const char *url;
    unsigned redirects; /* followed to open the object; set before the route is shared */
    _Atomic(struct wm_redirect *) target;
    atomic_bool resolving;
} wm_route;

/* One read's progress through a route; zero at first. It tries the shared target, then a freshly
 * resolved one, and last the object's own URL, following its redirects with the Range. */
typedef struct wm_route_cursor {
    const char *url;
    const struct wm_redirect *target; /* that the URL is from, or that was last refused */
    bool is_new;
    bool is_direct;
} wm_route_cursor;

/* The URL is not copied. False when memory runs out. */
bool wm_route_init(wm_route *route, wm_arena *arena, const char *url);
/* Sets cursor->url if it is NULL. If that takes a request which fails, it stays NULL and `reply`
 * says why. */
wm_status wm_route_find(wm_route *route, wm_http *http, wm_arena *arena, wm_route_cursor *cursor,
                        wm_http_reply *reply, wm_error *error);
/* Moves on to the next fallback after a 4xx. False if there is none. */
bool wm_route_fall_back(wm_route_cursor *cursor);

#endif
