/* A leftover is a temporary file with a journal beside it, which lists the tensors that are whole
 * there: for each, a key and an offset, of eight bytes each. The key is a hash of the tensor's
 * name, dtype and shape and of the source's stamp, so another source never finds its tensors there.
 */
#include "base/xxh64.h"
#include "plan/shares.h"

#define JOURNAL ".journal"

enum {
    ENTRY_BYTES = 16,
    MAX_JOURNAL_BYTES = 1 << 28,
    PAUSE_NANOSECONDS = 20000000 /* between two syncs */
};

struct wm_leftover {
    const char *path;
    const char *journal;
    wm_arena handle; /* freed to close the source */
    wm_source *source;
    size_t last_use; /* in the sequence of files, from 1; 0 if none uses it */
};

typedef struct wm_leftover_tensor {
    wm_leftover *file;
    uint64_t offset;
} leftover_tensor;

/* ---- Journals ---- */

static void store_key(const wm_leftovers *self, const wm_tensor *tensor, char *key)
{
    const char *dtype = wm_tensor_dtype_name(tensor);
    uint64_t hash = wm_xxh64(self->stamp, strlen(self->stamp), tensor->bytes);
    hash = wm_xxh64(dtype, strlen(dtype), wm_xxh64(tensor->name, tensor->name_size, hash));
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        hash = wm_xxh64(&tensor->shape[axis], sizeof *tensor->shape, hash);
    }
    wm_store_le((uint8_t *)key, 8, hash);
}

static void add_entry(const wm_leftovers *self, wm_builder *entries, const wm_tensor *tensor,
                      uint64_t offset)
{
    char entry[ENTRY_BYTES];
    store_key(self, tensor, entry);
    wm_store_le((uint8_t *)entry + 8, 8, offset);
    wm_builder_add(entries, entry, sizeof entry);
}

static wm_status save_journal(const char *path, const wm_builder *entries, wm_error *error)
{
    wm_sink *sink;
    const char *journal = wm_arena_format(entries->arena, "%s" JOURNAL, path);
    TRY_ALLOC(journal && !entries->failed, error);
    TRY(wm_sink_create(entries->arena, journal, &sink, error));
    TRY(wm_sink_write(sink, 0, entries->items, entries->count, error));
    TRY(wm_sink_finish(sink, error));
    return wm_sink_publish(sink, true, error);
}

/* ---- The files of an earlier plan ---- */

static wm_status list_tensors(const wm_leftovers *self, const char *path, wm_builder *entries)
{
    wm_open_options options = {.struct_size = sizeof options, .flags = WM_OPEN_SINGLE};
    wm_model *model;
    wm_status status = wm_model_open(path, &options, &model, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, self->error);
    for (size_t i = 0; i < wm_model_tensor_count(model); i++) {
        const wm_tensor *tensor = wm_model_tensor(model, i);
        if (wm_tensor_is_plain(tensor)) {
            add_entry(self, entries, tensor, tensor->offset);
        }
    }
    wm_model_release(model);
    return WM_STATUS_OK;
}

wm_status wm_set_aside(const wm_leftovers *self, const char *path)
{
    const char *hidden =
        wm_temporary_path(self->arena, path, wm_xxh64(path, strlen(path), wm_os_now()));
    wm_builder entries = {.arena = self->arena};
    TRY_ALLOC(hidden, self->error);
    TRY(list_tensors(self, path, &entries));
    if (entries.count) {
        TRY(save_journal(hidden, &entries, self->error));
    }
    return wm_os_replace(path, hidden, self->error);
}

/* ---- Finding and using leftovers ---- */

static void close_leftover(void *file)
{
    wm_arena_free(&((wm_leftover *)file)->handle);
}

static wm_status add_leftover(wm_leftovers *self, const char *path, const char *journal)
{
    wm_leftover *file = ARENA_NEW(self->arena, wm_leftover);
    TRY_ALLOC(file && wm_arena_defer(self->arena, close_leftover, file) &&
                  VECTOR_PUSH(self->arena, &self->files, file),
              self->error);
    *file = (wm_leftover){.path = path, .journal = journal};
    wm_source *source;
    wm_text entries;
    TRY(wm_file_source(&file->handle, journal, &source, self->error));
    TRY(wm_source_bytes(source, &file->handle, MAX_JOURNAL_BYTES, &entries, self->error));
    TRY(wm_file_source_as(&file->handle, path, path, WM_OPEN_NO_MMAP, &file->source, self->error));
    for (size_t at = 0; at + ENTRY_BYTES <= entries.size; at += ENTRY_BYTES) {
        wm_text key = {entries.data + at, 8};
        leftover_tensor found = {file, wm_load64(entries.data + at + 8)};
        TRY_ALLOC(MAP_ADD(self->arena, &self->tensors, key, found), self->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_find_leftovers(wm_leftovers *self, const char *folder)
{
    wm_strings names = {0};
    TRY(wm_os_list(folder, self->arena, &names, self->error));
    for (size_t i = 0; i < names.count; i++) {
        bool is_journal = wm_ends_with(names.items[i], JOURNAL);
        int size = (int)(strlen(names.items[i]) - (is_journal ? strlen(JOURNAL) : 0));
        const char *name = wm_arena_format(self->arena, "%.*s", size, names.items[i]);
        const char *path = name ? wm_path_join(self->arena, folder, name) : NULL;
        const char *journal = path ? wm_arena_format(self->arena, "%s" JOURNAL, path) : NULL;
        TRY_ALLOC(journal, self->error);
        if (!wm_is_temporary_name(name)) {
            continue;
        }
        if (wm_os_kind_of(path) != WM_OS_REGULAR || wm_os_kind_of(journal) != WM_OS_REGULAR) {
            TRY(wm_guard_remove_own(self->guard, is_journal ? journal : path));
        } else if (is_journal) {
            TRY(add_leftover(self, path, journal));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_reuse_leftovers(wm_leftovers *self, wm_output_file *file, uint64_t *count,
                             uint64_t *bytes)
{
    self->sequence++;
    for (size_t i = 0; *self->stamp && file->header.size && i < file->tensors.count; i++) {
        const wm_tensor *tensor = file->tensors.items[i].tensor;
        char key[8];
        store_key(self, tensor, key);
        const leftover_tensor *found = MAP_FIND(&self->tensors, ((wm_text){key, sizeof key}));
        wm_source *source = found ? found->file->source : NULL;
        if (!source || found->offset > source->size ||
            tensor->bytes > source->size - found->offset) {
            continue;
        }
        wm_tensor *stored;
        TRY(wm_make_stored_like(self->arena, tensor, source, found->offset, &stored, self->error));
        file->tensors.items[i].tensor = stored;
        found->file->last_use = self->sequence;
        ++*count;
        *bytes += tensor->bytes;
    }
    return WM_STATUS_OK;
}

wm_status wm_release_leftovers(const wm_leftovers *self, size_t finished)
{
    for (size_t i = 0; i < self->files.count; i++) {
        wm_leftover *file = self->files.items[i];
        if (file->source && file->last_use <= finished) {
            close_leftover(file);
            file->source = NULL;
            TRY(wm_os_delete(file->journal, self->error));
            TRY(wm_os_delete(file->path, self->error));
        }
    }
    return WM_STATUS_OK;
}

/* ---- A file that is being written ---- */

typedef struct journalling {
    const wm_leftovers *leftovers;
    wm_output_file *file;
    wm_read_options options; /* the caller's */
    size_t saved_bytes;
    uint64_t saved_at;
} journalling;

/* The tensors are on the disk before the journal names them. A journal that cannot be saved only
 * means that more is fetched again, so that is no error. */
static void update_journal(journalling *self)
{
    const wm_output_file *file = self->file;
    wm_arena arena = {0};
    wm_builder entries = {.arena = &arena};
    for (size_t i = 0; i < file->tensors.count; i++) {
        if (atomic_load(&file->filled[i]) == file->tensors.items[i].tensor->bytes) {
            add_entry(self->leftovers, &entries, file->tensors.items[i].tensor,
                      file->offsets.items[i]);
        }
    }
    if (entries.count > self->saved_bytes && !wm_sink_sync(file->sink, NULL) &&
        !save_journal(wm_sink_temporary_path(file->sink), &entries, NULL)) {
        self->saved_bytes = entries.count;
    }
    wm_arena_free(&arena);
    self->saved_at = wm_os_now();
}

static bool on_progress(void *context, uint64_t done, uint64_t total)
{
    journalling *self = context;
    if (wm_os_now() - self->saved_at >= PAUSE_NANOSECONDS) {
        update_journal(self);
    }
    return !self->options.progress ||
           self->options.progress(self->options.progress_context, done, total);
}

wm_status wm_write_journalled(const wm_leftovers *self, wm_writer *writer, wm_output_file *file)
{
    wm_output_files files = {file, 1, 1};
    if (!*self->stamp || !file->header.size) {
        return wm_write_outputs(writer, &files, 1, self->error);
    }
    TRY(wm_open_output(writer, file, self->error));
    const char *journal =
        wm_arena_format(self->arena, "%s" JOURNAL, wm_sink_temporary_path(file->sink));
    file->filled = ARENA_ARRAY(self->arena, atomic_uint_least64_t, file->tensors.count);
    TRY_ALLOC(journal && file->filled, self->error);
    journalling state = {self, file, writer->options, 0, wm_os_now()};
    writer->options.progress = on_progress;
    writer->options.progress_context = &state;
    wm_status status = wm_write_outputs(writer, &files, 1, self->error);
    writer->options = state.options;
    if (!status) {
        return wm_os_delete(journal, self->error);
    }
    update_journal(&state);
    wm_sink_keep(file->sink, state.saved_bytes);
    return status;
}
