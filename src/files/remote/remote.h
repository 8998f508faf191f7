/* The stores over HTTP, the Hugging Face Hub and S3. */
#ifndef WM_REMOTE_REMOTE_H
#define WM_REMOTE_REMOTE_H

#include "base/limits.h"
#include "io/store.h"
#include "remote/object.h"

#define WM_ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
/* Of a bucket, a region or a repository. */
#define WM_NAME_CHARACTERS WM_ALPHANUMERIC "-._"

/* A resolved location. The path is the address without any secrets, and is not percent-encoded. */
typedef struct wm_place {
    const wm_store *store;
    const char *path;
    const char *warning; /* or NULL */
    wm_code code;        /* of the warning */
} wm_place;

/* The arguments for resolving a location to a store. All allocations are in the arena. */
typedef struct wm_locator {
    wm_arena *arena;
    const char *location;
    const wm_open_options *options;
    const wm_limits *limits;
    wm_error *error;
} wm_locator;

/* Any location, local ones too. */
wm_status wm_locate(const wm_locator *locator, wm_place *place);

bool wm_has_file_suffix(const char *path);
/* Whether a location is "owner/name", where there is no local folder "owner". */
bool wm_looks_like_repository(wm_arena *arena, const char *location);

wm_status wm_locate_on_web(const wm_locator *locator, wm_place *place);
wm_status wm_locate_on_s3(const wm_locator *locator, wm_place *place);
/* Leaves place->store NULL if the location is not the Hub's. */
wm_status wm_locate_on_hub(const wm_locator *locator, wm_place *place);

/* The base struct of the web, S3 and Hub stores. */
typedef struct wm_remote {
    wm_store store;
    wm_http http;
    bool at_folder;   /* the location is a folder */
    wm_source *first; /* opened to find that out, and kept to save a request */
} wm_remote;

/* Allocates `size` zeroed bytes that begin with a remote. The caller sets `open` and `list`. */
wm_status wm_remote_new(const wm_locator *locator, size_t size, wm_remote **remote);

/* Gives the first source if that is the one asked for. */
bool wm_remote_has_open(const wm_remote *remote, const char *path, wm_source **source);

/* A path under the user's home folder, or NULL if there is none. */
const char *wm_home_path(wm_arena *arena, const char *relative);
/* A path from a setting, with ~, $NAME and ${NAME} expanded as Python's tools do. NULL stays NULL.
 */
const char *wm_expand_path(wm_arena *arena, const char *path);
/* A small local file's text, or "" if `path` is NULL or no such file exists. */
wm_status wm_read_settings_file(wm_arena *arena, const char *path, const char **text,
                                wm_error *error);

#endif
