/* The store over the local file system. */
#include "io/store.h"

typedef struct local_store {
    wm_store store;
    const char *anchor; /* the folder that relative paths start from; NULL: the current one */
    wm_inputs *inputs;  /* or NULL */
    uint32_t flags;
} local_store;

static bool is_relative(const char *path)
{
    bool has_drive = wm_os_is_separator('\\') && path[0] && path[1] == ':';
    return *path && !wm_os_is_separator(*path) && !has_drive;
}

/* NULL when memory runs out. */
static const char *resolve(const wm_store *store, wm_arena *arena, const char *path)
{
    const char *anchor = ((const local_store *)store)->anchor;
    return anchor && is_relative(path) ? wm_path_join(arena, anchor, path) : path;
}

static wm_status open_file(const wm_store *store, wm_arena *arena, const char *path,
                           wm_source **source, wm_error *error)
{
    const local_store *self = (const local_store *)store;
    const char *resolved = resolve(store, arena, path);
    TRY_ALLOC(resolved, error);
    TRY(wm_file_source_as(arena, resolved, path, self->flags, source, error));
    return wm_inputs_add(self->inputs, *source, error);
}

static wm_status list_folder(const wm_store *store, wm_arena *arena, const char *folder,
                             wm_strings *names, wm_error *error)
{
    const char *name = wm_path_or_dot(folder);
    const char *resolved = resolve(store, arena, name);
    TRY_ALLOC(resolved, error);
    return wm_os_list_as(resolved, name, arena, names, error);
}

static wm_status is_folder(const wm_store *store, const char *path, bool *answer, wm_error *error)
{
    wm_arena arena = {0};
    const char *resolved = resolve(store, &arena, path);
    TRY_ALLOC(resolved, error);
    *answer = wm_os_kind_of(resolved) == WM_OS_FOLDER;
    wm_arena_free(&arena);
    return WM_STATUS_OK;
}

static wm_status folder_address(const wm_store *store, wm_arena *arena, const char *folder,
                                const char **address, wm_error *error)
{
    (void)store;
    return wm_os_absolute(wm_path_or_dot(folder), arena, address, error);
}

static wm_status check_absent(const wm_store *store, wm_arena *arena, const char *path,
                              wm_error *error)
{
    const char *resolved = resolve(store, arena, path);
    wm_os_identity link;
    TRY_ALLOC(resolved, error);
    if (wm_os_identify(resolved, false, &link)) {
        return FAIL(
            error, WM_ERR_IO,
            "%s is a link to a file that is not there. Restore that file, or remove the link.",
            path);
    }
    return WM_STATUS_OK;
}

static const local_store unanchored = {.store = {.open = open_file,
                                                 .list = list_folder,
                                                 .is_folder = is_folder,
                                                 .address = folder_address,
                                                 .check_absent = check_absent}};

const wm_store *wm_local_store(void)
{
    return &unanchored.store;
}

wm_status wm_anchor_local_store(wm_arena *arena, wm_inputs *inputs, uint32_t flags,
                                const wm_store **store, wm_error *error)
{
    local_store *self = ARENA_NEW(arena, local_store);
    TRY_ALLOC(self, error);
    *self = (local_store){.store = unanchored.store, .inputs = inputs, .flags = flags};
    *store = &self->store;
    /* A process can be in a folder that is gone, or whose parents it may not enter. */
    const char *current;
    wm_status status = wm_os_absolute(".", arena, &current, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, error);
    if (!status && wm_os_kind_of(current) == WM_OS_FOLDER) {
        self->anchor = current;
    }
    return WM_STATUS_OK;
}
