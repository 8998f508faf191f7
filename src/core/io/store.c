/* Paths, and what all stores share. */
#include "io/store.h"

#include <string.h>

const char *wm_path_name(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && !wm_os_is_separator(name[-1])) {
        name--;
    }
    return name;
}

const char *wm_path_folder(wm_arena *arena, const char *path)
{
    return wm_arena_copy(arena, path, (size_t)(wm_path_name(path) - path));
}

const char *wm_path_parent(wm_arena *arena, const char *path)
{
    size_t size = (size_t)(wm_path_name(path) - path);
    return size ? wm_arena_copy(arena, path, size > 1 ? size - 1 : size) : ".";
}

const char *wm_path_join(wm_arena *arena, const char *folder, const char *name)
{
    if (strcmp(folder, ".") == 0) {
        folder = "";
    }
    return wm_arena_format(arena, "%s%s%s", folder, *wm_path_name(folder) ? "/" : "", name);
}

bool wm_path_stays_inside(const char *name)
{
    /* A colon starts a drive, a stream or a URL scheme. */
    if (!*name || *name == '/' || *name == '\\' || strchr(name, ':')) {
        return false;
    }
    while (*name) {
        size_t length = strcspn(name, "/\\");
        /* Windows drops trailing dots and spaces, so ".. " climbs too. */
        if (length >= 2 && strspn(name, ". ") >= length) {
            return false;
        }
        name += length + (name[length] != '\0');
    }
    return true;
}

wm_status wm_store_open_if_there(const wm_store *store, wm_arena *arena, const char *path,
                                 wm_source **source, wm_error *error)
{
    wm_error problem;
    *source = NULL;
    wm_status status = store->open(store, arena, path, source, &problem);
    return status == WM_ERR_NOT_FOUND ? WM_STATUS_OK : wm_pass_on(status, &problem, error);
}
