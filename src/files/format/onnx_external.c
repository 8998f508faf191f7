/* The files beside an ONNX model that hold its tensors' bytes, and nothing else. */
#include "format/onnx.h"

enum {
    /* Writers pad to at most this, so that Windows can map each tensor. */
    LARGEST_ALIGNMENT = 64 << 10
};

wm_status wm_onnx_defer(wm_onnx *self, const char *location)
{
    wm_catalog *catalog = self->catalog;
    wm_entry entry = catalog->entries.items[--catalog->entries.count];
    while (wm_starts_with(location, "./")) {
        location += strlen("./");
    }
    if (!wm_path_stays_inside(location)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s puts %.200s in '%.200s', which is no file inside the model's folder. Save "
                    "it again, with its external data beside it.",
                    self->source->name, entry.tensor->name, location);
    }
    if (!catalog->settings->store) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s keeps %.200s in the file %.200s. Open it by its path instead.",
                    self->source->name, entry.tensor->name, location);
    }
    wm_onnx_file *file = MAP_ADD(catalog->arena, &self->files, wm_text_of(location),
                                 (wm_onnx_file){.name = location});
    TRY_ALLOC(file && VECTOR_PUSH(catalog->arena, &file->entries, entry), self->error);
    return wm_catalog_limit(catalog, WM_LIMIT_FILES, self->files.count, self->source->name,
                            self->error);
}

typedef struct opening {
    const wm_store *store;
    const char *folder;
    wm_onnx_file *files;
    wm_worker_arena arenas[WM_THREADS_MAX];
} opening;

static wm_status open_one(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    opening *self = context;
    wm_arena *arena = &self->arenas[worker].arena;
    const char *path = wm_path_join(arena, self->folder, self->files[task].name);
    TRY_ALLOC(path, error);
    return wm_store_open_if_there(self->store, arena, path, &self->files[task].source, error);
}

/* torch writes a file for each tensor, so remote ones are opened in parallel. */
static wm_status open_all(wm_onnx *self)
{
    opening all = {.store = self->catalog->settings->store,
                   .folder = wm_path_folder(self->catalog->arena, wm_source_path(self->source)),
                   .files = self->files.items};
    TRY_ALLOC(all.folder, self->error);
    return wm_open_in_parallel(self->catalog, self->files.count, open_one, &all, all.arenas,
                               self->error);
}

/* The catalog has this file's tensors alone. */
static wm_status check_file(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    TRY(wm_catalog_add_file(catalog, source, error));
    for (size_t i = 0; i < catalog->entries.count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        tensor->source = source;
        tensor->flags = source->is_remote ? WM_TENSOR_REMOTE : 0;
    }
    uint64_t end = 0;
    TRY(wm_check_ranges(catalog, source, LARGEST_ALIGNMENT, &end, error));
    return wm_check_end(catalog, source, LARGEST_ALIGNMENT, end, error);
}

static wm_status add_file(wm_catalog *catalog, const wm_onnx_file *file, wm_error *error)
{
    wm_catalog whole = *catalog;
    catalog->entries.items = file->entries.items;
    catalog->entries.count = file->entries.count;
    wm_status status = check_file(catalog, file->source, error);
    size_t kept = catalog->entries.count;
    catalog->entries = whole.entries;
    TRY(status);
    for (size_t i = 0; i < kept; i++) {
        TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->entries, file->entries.items[i]), error);
    }
    return WM_STATUS_OK;
}

wm_status wm_onnx_open_external(wm_onnx *self)
{
    wm_catalog *catalog = self->catalog;
    if (!self->files.count) {
        return WM_STATUS_OK;
    }
    TRY(open_all(self));
    wm_strings absent = {0};
    for (size_t i = 0; i < self->files.count; i++) {
        const wm_onnx_file *file = &self->files.items[i];
        if (file->source) {
            TRY(add_file(catalog, file, self->error));
        } else {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &absent, file->name), self->error);
        }
    }
    if (!absent.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_missing(catalog, self->error, "the external data of %s is missing: %s",
                              self->source->name, wm_format_names(&absent, 4).text);
}
