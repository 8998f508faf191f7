/* A store opens files by path and lists their siblings, so that finding a model's files is the
 * same code wherever they are. Any number of threads may use one, each with its own arena. */
#ifndef WM_IO_STORE_H
#define WM_IO_STORE_H

#include "io/inputs.h"
#include "io/store_warnings.h"

typedef struct wm_store wm_store;

struct wm_store {
    /* WM_ERR_NOT_FOUND if there is no such file. */
    wm_status (*open)(const wm_store *store, wm_arena *arena, const char *path, wm_source **source,
                      wm_error *error);
    /* Appends the names in a folder. "" is the current one. */
    wm_status (*list)(const wm_store *store, wm_arena *arena, const char *folder, wm_strings *names,
                      wm_error *error);
    wm_status (*is_folder)(const wm_store *store, const char *path, bool *is_folder,
                           wm_error *error);
    /* Optional. An absolute path or a URL for a folder, with no secret in it. */
    wm_status (*address)(const wm_store *store, wm_arena *arena, const char *folder,
                         const char **address, wm_error *error);
    /* Optional. The SHA-256 that a file should have, in hexadecimal, or NULL. */
    const char *(*sha256)(const wm_store *store, const char *path);
    /* Optional. For a path that `open` did not find: fails if a broken link is there. */
    wm_status (*check_absent)(const wm_store *store, wm_arena *arena, const char *path,
                              wm_error *error);
    wm_store_warnings *warnings; /* optional */
    bool is_remote;
    /* A listing costs requests, so it is made only for a folder that was named. */
    bool lists_on_request;
};

const wm_store *wm_local_store(void);
/* The local store for one model. Relative paths keep the meaning that they have now, whatever the
 * current folder is later, and each file that is opened is added to `inputs`. The flags are as
 * for wm_file_source_as(). */
wm_status wm_anchor_local_store(wm_arena *arena, wm_inputs *inputs, uint32_t flags,
                                const wm_store **store, wm_error *error);

/* Sets *source to NULL if there is no such file. */
wm_status wm_store_open_if_there(const wm_store *store, wm_arena *arena, const char *path,
                                 wm_source **source, wm_error *error);

/* The part after the last separator. */
const char *wm_path_name(const char *path);
/* The part up to and including it. These three give NULL when memory runs out. */
const char *wm_path_folder(wm_arena *arena, const char *path);
/* The same without the separator, so that a link there is not followed; "." for a bare name. */
const char *wm_path_parent(wm_arena *arena, const char *path);
const char *wm_path_join(wm_arena *arena, const char *folder, const char *name);

/* A folder as the system and messages need it: the current one is not empty. */
static inline const char *wm_path_or_dot(const char *folder)
{
    return folder && *folder ? folder : ".";
}

/* Whether a name from a file, joined to a folder, stays inside it on every system. */
bool wm_path_stays_inside(const char *name);

#endif
