/* The store over a plain web server. It has no listings, so a folder is one that holds a file by
 * one of the usual names. A query and a password are sent, but are never part of a path. */
#include "remote/remote.h"

typedef struct web_store {
    wm_remote remote;
    const char *query; /* with its '?' */
} web_store;

static wm_status open_sibling(const wm_store *store, wm_arena *arena, const char *path,
                              wm_source **source, wm_error *error)
{
    web_store *self = (web_store *)store;
    if (wm_remote_has_open(&self->remote, path, source)) {
        return WM_STATUS_OK;
    }
    size_t origin = wm_url_origin_size(path);
    const char *rest = wm_url_encode(arena, path + origin, true);
    TRY_ALLOC(rest, error);
    wm_http_reply reply;
    wm_status status =
        wm_object_open(&self->remote.http, arena,
                       wm_arena_format(arena, "%.*s%s%s", (int)origin, path, rest, self->query),
                       path, WM_OBJECT_HEAD, source, &reply, error);
    /* That is how object stores, and signed addresses, answer for a name that they do not have. */
    return status && reply.status == 403
               ? FAIL(error, WM_ERR_NOT_FOUND,
                      "%s is not there, or is not yours to read (HTTP 403)", path)
               : status;
}

static wm_status guess_listing(const wm_store *store, wm_arena *arena, const char *folder,
                               wm_strings *names, wm_error *error)
{
    static const char *const usual[] = {"model.safetensors",
                                        "model.safetensors.index.json",
                                        "diffusion_pytorch_model.safetensors",
                                        "diffusion_pytorch_model.safetensors.index.json",
                                        "pytorch_model.bin",
                                        "pytorch_model.bin.index.json",
                                        "consolidated.00.pth"};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        const char *path = wm_path_join(arena, folder, usual[i]);
        wm_source *source;
        TRY_ALLOC(path, error);
        TRY(wm_store_open_if_there(store, arena, path, &source, error));
        if (source) {
            ((web_store *)store)->remote.first = source;
            TRY_ALLOC(VECTOR_PUSH(arena, names, usual[i]), error);
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_NOT_FOUND,
                "%s is no file, and no folder with weights under a usual name such as "
                "model.safetensors. Give the address of a file or an index.",
                folder);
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

wm_status wm_locate_on_web(const wm_approach *approach, wm_place *place)
{
    wm_arena *arena = approach->arena;
    wm_remote *remote;
    TRY(wm_remote_new(approach, sizeof(web_store), &remote));
    remote->store.open = open_sibling;
    remote->store.list = guess_listing;
    const char *url = wm_arena_copy(arena, approach->location, strcspn(approach->location, "#"));
    TRY_ALLOC(url, approach->error);
    TRY(take_credentials(&remote->http, arena, &url, approach->error));
    size_t size = strcspn(url, "?");
    ((web_store *)remote)->query = url + size;
    *place = (wm_place){&remote->store, wm_url_decode(arena, (wm_text){url, size}), NULL};
    TRY_ALLOC(place->path, approach->error);
    const char *name = wm_path_name(place->path);
    remote->at_folder = !*name || wm_url_origin_size(url) == size;
    if (remote->at_folder) {
        return WM_STATUS_OK;
    }

    /* A signature covers the address as it was spelled, so that goes out unchanged if it can. */
    size_t plain = 0;
    while (url[plain] > ' ' && url[plain] < 0x7F) {
        plain++;
    }
    wm_http_reply reply = {0};
    wm_source *source = NULL;
    wm_status status =
        url[plain] ? open_sibling(&remote->store, arena, place->path, &source, approach->error)
                   : wm_object_open(&remote->http, arena, url, place->path, WM_OBJECT_HEAD, &source,
                                    &reply, approach->error);
    remote->first = source;
    remote->at_folder = (reply.url && wm_ends_with(reply.url, "/")) ||
                        (status == WM_ERR_NOT_FOUND && !strchr(name, '.'));
    return remote->at_folder ? WM_STATUS_OK : status;
}
