/* What tells one calibration from another, so that a job goes on only from its own work. */
#include "base/hash.h"
#include "base/xxh64.h"
#include "convert/calibrating.h"
#include "io/inputs.h"
#include "tensor/reader.h"

static uint64_t hash_string(const char *string, uint64_t seed)
{
    return wm_xxh64(string, strlen(string), seed);
}

/* A remote file that has no version may have changed, and so gives a new key each time. */
static uint64_t hash_versions(const wm_catalog *catalog, uint64_t key)
{
    for (size_t i = 0; i < catalog->sources.count; i++) {
        const wm_source *source = wm_source_file(catalog->sources.items[i]);
        const char *path = wm_source_path(source);
        const char *version = wm_source_is_pinned(source) ? path : source->version;
        if (source->is_remote) {
            key = version ? hash_string(version, key) : wm_hash_mix(key, wm_os_now());
        }
    }
    return key;
}

/* The first row of each matrix shows what the options made of the files, as by merging. */
static wm_status hash_first_rows(const wm_calibrating *self, wm_arena *scratch, uint64_t *key)
{
    const wm_catalog *catalog = &self->calibration->network.catalog;
    const wm_slice first[] = {{WM_SLICE_RANGE, 0, 1, 1}, {WM_SLICE_RANGE, 0, 1, 1}};
    VECTOR(wm_read_request) rows = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *matrix = catalog->entries.items[i].tensor;
        wm_tensor *row;
        if (matrix->rank == 2 || matrix->rank == 3) {
            TRY(wm_make_slice(scratch, matrix, first, matrix->rank - 1U, &row, self->error));
            wm_read_request request = {.tensor = row,
                                       .buffer = wm_arena_alloc(scratch, (size_t)row->bytes),
                                       .size = (size_t)row->bytes};
            TRY_ALLOC(request.buffer && VECTOR_PUSH(scratch, &rows, request), self->error);
        }
    }
    TRY(wm_read(&(wm_reading){.requests = rows.items, .count = rows.count}, NULL, self->error));
    for (size_t i = 0; i < rows.count; i++) {
        *key = wm_xxh64(rows.items[i].buffer, rows.items[i].size, *key);
    }
    return WM_STATUS_OK;
}

wm_status wm_fingerprint(const wm_calibrating *self, uint64_t *key)
{
    const wm_token_batch *batch = &self->calibration->batch;
    const wm_open_options *opened = &self->request->model->settings.options;
    *key = hash_string(wm_version(), opened->lora_count);
    *key = wm_xxh64(batch->tokens.items, batch->tokens.count * sizeof *batch->tokens.items, *key);
    for (size_t i = 0; i < self->checkpoint.files.count; i++) {
        const wm_output_file *file = self->checkpoint.files.items[i];
        *key = hash_string(wm_path_name(file->path), *key);
        *key = wm_xxh64(file->header.data, file->header.size, *key);
    }
    *key = hash_versions(&self->request->model->catalog, *key);
    wm_arena scratch = {0};
    wm_status status = wm_hash_local_inputs(self->report->owner.inputs, &scratch, key, self->error);
    if (!status) {
        status = hash_first_rows(self, &scratch, key);
    }
    wm_arena_free(&scratch);
    return status;
}
