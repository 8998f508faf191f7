/* Finding files on a web server or in a bucket. Either may refuse to list a folder, and may then
 * answer 403 for a missing file as well as for a forbidden one. */
#ifndef WM_REMOTE_FINDING_H
#define WM_REMOTE_FINDING_H

#include "remote/remote.h"

typedef struct wm_remote_finder wm_remote_finder;

/* The base struct of the web and S3 stores. */
struct wm_remote_finder {
    wm_remote remote;
    /* NULL when memory runs out. */
    const char *(*url_of)(const wm_remote_finder *finder, wm_arena *arena, const char *path);
    /* Optional. The server's own listing; WM_ERR_NOT_FOUND if that is empty. */
    wm_status (*list)(wm_remote_finder *finder, wm_arena *arena, const char *folder,
                      wm_strings *names, wm_http_reply *reply, wm_error *error);
    /* Optional. Whether a 403 is about the file asked for, and not about the credentials. */
    bool (*is_about_file)(const wm_http_reply *reply);
    const char *folder;        /* the location, if it is a folder */
    wm_strings names;          /* the names in that folder */
    atomic_bool hides_absence; /* it has answered 403 for a file that cannot exist */
    wm_store_warnings warnings;
};

/* Allocates `size` zeroed bytes that begin with a finder. The caller sets its three callbacks. */
wm_status wm_remote_finder_new(const wm_locator *locator, size_t size, wm_remote_finder **finder);

/* Opens the location that the user gave, as remote.first, or finds that it is a folder. `url` is
 * NULL if it can only be a folder. `reply` gets the last response, also on failure. */
wm_status wm_remote_finder_begin(wm_remote_finder *finder, const wm_locator *locator,
                                 const char *url, const char *path, wm_http_reply *reply);

#endif
