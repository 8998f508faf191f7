/* The store over a plain web server. It has no listings, so a folder is one that holds a file by
 * one of the usual names. A query and a password are sent, but are never part of a path. */
#include "remote/finding.h"

typedef struct web_store {
    wm_remote_finder finder;
    const char *query; /* with its '?' */
} web_store;

static const char *url_of(const wm_remote_finder *finder, wm_arena *arena, const char *path)
{
    size_t origin = wm_url_origin_size(path);
    const char *rest = wm_url_encode(arena, path + origin, true);
    return rest ? wm_arena_format(arena, "%.*s%s%s", (int)origin, path, rest,
                                  ((const web_store *)finder)->query)
                : NULL;
}

/* Takes "user:password@" out of the URL. */
static wm_status take_credentials(wm_http *http, wm_arena *arena, const char **url, wm_error *error)
{
    const char *start = strstr(*url, "://") + strlen("://");
    const char *host = *url + wm_url_origin_size(*url);
    while (host > start && host[-1] != '@') {
        host--;
    }
    if (host == start) {
        return WM_STATUS_OK;
    }
    size_t user_size = strcspn(start, ":@");
    const char *password = start + user_size + (start[user_size] == ':');
    http->user = wm_url_decode(arena, (wm_text){start, user_size});
    http->password = wm_url_decode(arena, (wm_text){password, (size_t)(host - 1 - password)});
    *url = wm_arena_format(arena, "%.*s%s", (int)(start - *url), *url, host);
    TRY_ALLOC(http->user && http->password && *url, error);
    http->home = *url;
    return WM_STATUS_OK;
}

static bool can_be_sent(const char *url)
{
    while (*url > ' ' && *url < 0x7F) {
        url++;
    }
    return !*url;
}

wm_status wm_locate_on_web(const wm_locator *locator, wm_place *place)
{
    wm_arena *arena = locator->arena;
    wm_remote_finder *finder;
    TRY(wm_remote_finder_new(locator, sizeof(web_store), &finder));
    finder->url_of = url_of;
    const char *url = wm_arena_copy(arena, locator->location, strcspn(locator->location, "#"));
    TRY_ALLOC(url, locator->error);
    TRY(take_credentials(&finder->remote.http, arena, &url, locator->error));
    size_t size = strcspn(url, "?");
    ((web_store *)finder)->query = url + size;
    *place = (wm_place){.store = &finder->remote.store,
                        .path = wm_url_decode(arena, (wm_text){url, size})};
    TRY_ALLOC(place->path, locator->error);
    if (!*wm_path_name(place->path) || wm_url_origin_size(url) == size) {
        url = NULL;
    } else if (!can_be_sent(url)) {
        /* A signature covers the URL verbatim, so it is re-encoded only if it cannot be sent. */
        url = url_of(finder, arena, place->path);
        TRY_ALLOC(url, locator->error);
    }
    wm_http_reply reply;
    return wm_remote_finder_begin(finder, locator, url, place->path, &reply);
}
