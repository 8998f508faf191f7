/* Finding, sharing and renewing the target of an object's redirects. */
#include "remote/route.h"

#include <stdlib.h>

#include "os/watch.h"

enum {
    /* How long a thread waits for another to resolve, which may have stalled or been lost in a
     * fork. In milliseconds, as is the pause between looks. */
    PATIENCE = 5000,
    PAUSE = 2
};

/* Older ones may still be in use, so they stay until the source closes. */
typedef struct wm_redirect {
    struct wm_redirect *older;
    char url[];
} wm_redirect;

static void forget_targets(void *resource)
{
    wm_route *route = resource;
    for (wm_redirect *each = atomic_load(&route->target); each;) {
        wm_redirect *older = each->older;
        free(each);
        each = older;
    }
}

bool wm_route_init(wm_route *route, wm_arena *arena, const char *url)
{
    route->url = url;
    return wm_arena_defer(arena, forget_targets, route);
}

static bool take_nothing(void *context, const wm_http_reply *reply, const char *data, size_t size)
{
    (void)context, (void)reply, (void)data, (void)size;
    return false;
}

static wm_status resolve(wm_route *route, wm_http *http, wm_arena *arena, wm_http_reply *reply,
                         wm_error *error)
{
    wm_http_request request = {
        .url = route->url, .receive = take_nothing, .stop_after = route->redirects};
    TRY(wm_http_try(http, arena, &request, reply, error));
    if (reply->redirects < route->redirects && reply->status / 100 != 2) {
        return WM_STATUS_OK;
    }
    size_t size = strlen(reply->url) + 1;
    wm_redirect *made = malloc(sizeof *made + size);
    TRY_ALLOC(made, error);
    memcpy(made->url, reply->url, size);
    made->older = atomic_load(&route->target);
    while (!atomic_compare_exchange_weak(&route->target, &made->older, made)) {
    }
    return WM_STATUS_OK;
}

/* Threads find a target missing or expired all at once, and one request serves them all. */
static wm_status replace(wm_route *route, const wm_redirect *old, wm_http *http, wm_arena *arena,
                         wm_http_reply *reply, wm_error *error)
{
    for (unsigned waited = 0;
         atomic_exchange(&route->resolving, true) && waited < PATIENCE && wm_may_wait();
         waited += PAUSE) {
        wm_os_sleep(PAUSE);
    }
    wm_status status = WM_STATUS_OK;
    if (atomic_load(&route->target) == old) {
        status = resolve(route, http, arena, reply, error);
    }
    atomic_store(&route->resolving, false);
    return status;
}

wm_status wm_route_find(wm_route *route, wm_http *http, wm_arena *arena, wm_way *way,
                        wm_http_reply *reply, wm_error *error)
{
    if (way->url) {
        return WM_STATUS_OK;
    }
    if (way->is_direct || !route->redirects) {
        *way = (wm_way){.url = route->url, .is_direct = true};
        return WM_STATUS_OK;
    }
    bool is_new = atomic_load(&route->target) == way->target;
    if (is_new) {
        TRY(replace(route, way->target, http, arena, reply, error));
    }
    const wm_redirect *target = atomic_load(&route->target);
    if (target != way->target) {
        *way = (wm_way){.url = target->url, .target = target, .is_new = is_new || way->target};
    }
    return WM_STATUS_OK;
}

bool wm_way_give_up(wm_way *way)
{
    if (way->is_direct) {
        return false;
    }
    way->is_direct = way->is_new || !way->url;
    way->url = NULL;
    return true;
}
