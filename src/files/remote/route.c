/* Finding, sharing and renewing the target of an object's redirects. */
#include "remote/route.h"

#include <stdlib.h>

#include "os/watch.h"

enum {
    /* In milliseconds: how long a thread waits for another to resolve, which may have stalled or
     * been lost in a fork; and the polling interval. */
    RESOLVE_TIMEOUT = 5000,
    POLL_INTERVAL = 2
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

static bool discard_body(void *context, const wm_http_reply *reply, const char *data, size_t size)
{
    (void)context, (void)reply, (void)data, (void)size;
    return false;
}

static wm_status resolve(wm_route *route, wm_http *http, wm_arena *arena, wm_http_reply *reply,
                         wm_error *error)
{
    wm_http_request request = {
        .url = route->url, .receive = discard_body, .stop_after = route->redirects};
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

/* When many threads find a target missing or expired at once, only one makes the request. */
static wm_status replace(wm_route *route, const wm_redirect *old, wm_http *http, wm_arena *arena,
                         wm_http_reply *reply, wm_error *error)
{
    for (unsigned waited = 0;
         atomic_exchange(&route->resolving, true) && waited < RESOLVE_TIMEOUT && wm_may_wait();
         waited += POLL_INTERVAL) {
        wm_os_sleep(POLL_INTERVAL);
    }
    wm_status status = WM_STATUS_OK;
    if (atomic_load(&route->target) == old) {
        status = resolve(route, http, arena, reply, error);
    }
    atomic_store(&route->resolving, false);
    return status;
}

wm_status wm_route_find(wm_route *route, wm_http *http, wm_arena *arena, wm_route_cursor *cursor,
                        wm_http_reply *reply, wm_error *error)
{
    if (cursor->url) {
        return WM_STATUS_OK;
    }
    if (cursor->is_direct || !route->redirects) {
        *cursor = (wm_route_cursor){.url = route->url, .is_direct = true};
        return WM_STATUS_OK;
    }
    bool is_new = atomic_load(&route->target) == cursor->target;
    if (is_new) {
        TRY(replace(route, cursor->target, http, arena, reply, error));
    }
    const wm_redirect *target = atomic_load(&route->target);
    if (target != cursor->target) {
        *cursor = (wm_route_cursor){
            .url = target->url, .target = target, .is_new = is_new || cursor->target};
    }
    return WM_STATUS_OK;
}

bool wm_route_fall_back(wm_route_cursor *cursor)
{
    if (cursor->is_direct) {
        return false;
    }
    cursor->is_direct = cursor->is_new || !cursor->url;
    cursor->url = NULL;
    return true;
}
