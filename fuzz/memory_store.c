/* A store over files in memory, so that a parser's companions need no disk. */
#include "fuzz.h"

static wm_status open_file(const wm_store *store, wm_arena *arena, const char *path,
                           wm_source **source, wm_error *error)
{
    const memory_store *self = (const memory_store *)store;
    for (const memory_file *file = self->files; file < self->files + self->count; file++) {
        if (strcmp(file->name, path) == 0) {
            *source = wm_memory_source(arena, file->name, file->content.data, file->content.size);
            TRY_ALLOC(*source, error);
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_NOT_FOUND, "there is no %s", path);
}

static wm_status list(const wm_store *store, wm_arena *arena, const char *folder, wm_strings *names,
                      wm_error *error)
{
    const memory_store *self = (const memory_store *)store;
    const char *prefix = wm_path_join(arena, folder, "");
    TRY_ALLOC(prefix, error);
    for (size_t i = 0; i < self->count; i++) {
        const char *path = self->files[i].name;
        if (wm_starts_with(path, prefix) && wm_path_name(path) == path + strlen(prefix)) {
            TRY_ALLOC(VECTOR_PUSH(arena, names, wm_path_name(path)), error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status is_folder(const wm_store *store, const char *path, bool *answer, wm_error *error)
{
    (void)store, (void)error;
    *answer = !*path;
    return WM_STATUS_OK;
}

void memory_store_init(memory_store *self)
{
    /* Being remote keeps a check from looking for checksums on the disk. */
    *self = (memory_store){
        .store = {.open = open_file, .list = list, .is_folder = is_folder, .is_remote = true}};
}
