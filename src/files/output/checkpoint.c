/* The state's file is a header and then the parts, as they lie in memory. It serves only the job
 * that wrote it, so one that is damaged or foreign counts as absent. */
#include "output/checkpoint.h"

#include "base/checked.h"
#include "base/xxh64.h"
#include "io/store.h"

enum {
    HASHED_BYTES = 1 << 20 /* at once */
};

typedef struct header {
    uint64_t key;
    uint64_t file_count;
    uint64_t step;
    uint64_t sizes[WM_STATE_PARTS];
    uint64_t hash; /* of all the rest */
} header;

static uint64_t temporary_id(uint64_t key, uint64_t file)
{
    return wm_xxh64(&file, sizeof file, key);
}

static uint64_t hash_header(const header *head)
{
    return wm_xxh64(head, offsetof(header, hash), 0);
}

static void keep_files(const wm_checkpoint *self, bool keeps)
{
    for (size_t i = 0; i < self->files.count; i++) {
        if (self->files.items[i]->sink) {
            wm_sink_keep(self->files.items[i]->sink, keeps);
        }
    }
}

/* ---- Opening ---- */

static bool is_intact(wm_source *state, const header *head, void *buffer)
{
    uint64_t hash = hash_header(head);
    uint64_t offset = sizeof *head;
    for (size_t i = 0; i < WM_STATE_PARTS; i++) {
        for (uint64_t left = head->sizes[i], size; left; left -= size, offset += size) {
            size = wm_min(left, HASHED_BYTES);
            if (wm_source_read(state, offset, buffer, (size_t)size, NULL)) {
                return false;
            }
            hash = wm_xxh64(buffer, (size_t)size, hash);
        }
    }
    return hash == head->hash;
}

static wm_status remove_files_of(const wm_checkpoint *self, const header *other, wm_arena *scratch,
                                 wm_error *error)
{
    /* The count is not to be trusted, but the names give it away: they run from zero. */
    for (uint64_t i = 0; i <= other->file_count; i++) {
        const char *beside = self->files.items[wm_min(i, self->files.count - 1)]->path;
        const char *path = wm_temporary_path(scratch, beside, temporary_id(other->key, i));
        TRY_ALLOC(path, error);
        if (wm_os_kind_of(path) == WM_OS_ABSENT) {
            break;
        }
        wm_os_remove(path);
    }
    return WM_STATUS_OK;
}

static wm_status find_step(wm_checkpoint *self, wm_arena *scratch, wm_error *error)
{
    wm_source *file;
    header head;
    if (wm_file_source(scratch, self->path, &file, NULL) ||
        wm_source_read(file, 0, &head, sizeof head, NULL)) {
        return WM_STATUS_OK;
    }
    if (head.key != self->key) {
        return remove_files_of(self, &head, scratch, error);
    }
    void *buffer = wm_arena_alloc(scratch, HASHED_BYTES);
    TRY_ALLOC(buffer, error);
    bool is_whole = is_intact(file, &head, buffer);
    for (size_t i = 0; is_whole && i < self->files.count; i++) {
        const wm_output_file *output = self->files.items[i];
        const char *path = wm_temporary_path(scratch, output->path, temporary_id(self->key, i));
        TRY_ALLOC(path, error);
        is_whole = !wm_file_source(scratch, path, &file, NULL) && file->size == output->size;
    }
    self->step = is_whole ? head.step : 0;
    return WM_STATUS_OK;
}

wm_status wm_open_checkpoint(wm_checkpoint *self, wm_writer *writer, wm_arena *arena,
                             wm_error *error)
{
    const char *first = self->files.items[0]->path;
    const char *name = wm_path_name(first);
    self->path = wm_temporary_path(arena, first, wm_xxh64(name, strlen(name), 0));
    TRY_ALLOC(self->path, error);
    wm_arena scratch = {0};
    wm_status status = find_step(self, &scratch, error);
    wm_arena_free(&scratch);
    TRY(status);
    /* An empty state tells the next job of these files, and takes the place of a stale one. */
    if (!self->step) {
        TRY(wm_save_checkpoint(self, 0, (wm_state_part[WM_STATE_PARTS]){{0}}, error));
    }
    for (size_t i = 0; i < self->files.count; i++) {
        wm_guard_name_temporary(self->files.items[i]->claim, temporary_id(self->key, i));
        TRY(wm_open_output(writer, self->files.items[i], error));
        keep_files(self, self->step);
    }
    return WM_STATUS_OK;
}

/* ---- The state ---- */

static wm_status save(const wm_checkpoint *self, header head, const wm_state_part *parts,
                      wm_arena *scratch, wm_error *error)
{
    wm_sink *sink;
    uint64_t offset = sizeof head;
    TRY(wm_sink_resume(scratch, self->path, temporary_id(self->key, head.file_count), &sink,
                       error));
    for (size_t i = 0; i < WM_STATE_PARTS; offset += parts[i++].size) {
        const uint8_t *data = parts[i].data;
        for (size_t at = 0; at < parts[i].size; at += HASHED_BYTES) {
            head.hash =
                wm_xxh64(data + at, (size_t)wm_min(parts[i].size - at, HASHED_BYTES), head.hash);
        }
        TRY(wm_sink_write(sink, offset, data, parts[i].size, error));
    }
    TRY(wm_sink_write(sink, 0, &head, sizeof head, error));
    TRY(wm_sink_finish(sink, error));
    return wm_sink_publish(sink, true, error);
}

wm_status wm_save_checkpoint(wm_checkpoint *self, uint64_t step,
                             const wm_state_part parts[WM_STATE_PARTS], wm_error *error)
{
    header head = {
        self->key, self->files.count, step, {parts[0].size, parts[1].size, parts[2].size}, 0};
    head.hash = hash_header(&head);
    /* After a power cut the state's hash shows whether it is whole, but nothing shows that of the
     * outputs. */
    for (size_t i = 0; step && i < self->files.count; i++) {
        TRY(wm_sink_sync(self->files.items[i]->sink, error));
    }
    wm_arena scratch = {0};
    wm_status status = save(self, head, parts, &scratch, error);
    wm_arena_free(&scratch);
    TRY(status);
    self->step = step;
    keep_files(self, step);
    return WM_STATUS_OK;
}

static wm_status load(const wm_checkpoint *self, const wm_state_part *parts, wm_arena *scratch,
                      wm_error *error)
{
    wm_source *state;
    header head;
    uint64_t offset = sizeof head;
    TRY(wm_file_source(scratch, self->path, &state, error));
    TRY(wm_source_read(state, 0, &head, sizeof head, error));
    for (size_t i = 0; i < WM_STATE_PARTS; offset += parts[i++].size) {
        if (head.key != self->key || head.step != self->step || head.sizes[i] != parts[i].size) {
            return FAIL(error, WM_ERR_EXISTS,
                        "another job is writing %s. Let it finish, or name another output.",
                        self->files.items[0]->path);
        }
        TRY(wm_source_read(state, offset, parts[i].data, parts[i].size, error));
    }
    return WM_STATUS_OK;
}

wm_status wm_load_checkpoint(const wm_checkpoint *self, const wm_state_part parts[WM_STATE_PARTS],
                             wm_error *error)
{
    wm_arena scratch = {0};
    wm_status status = load(self, parts, &scratch, error);
    wm_arena_free(&scratch);
    return status;
}

void wm_drop_checkpoint(wm_checkpoint *self)
{
    if (self->path) {
        wm_os_remove(self->path);
    }
    keep_files(self, false);
}
