/* Writes shares file by file, and keeps what is there already. A fine-tune has the same headers as
 * its base, so a file counts as finished only if all its bytes match. Comparing those would
 * download a remote model again, or round one again. So for those a stamp file records the version
 * of the source that the folder came from. */
#include "plan/shares.h"

#include <stdio.h>

#include "base/xxh64.h"
#include "io/inputs.h"
#include "output/document.h"
#include "remote/remote.h"
#include "tensor/quantised.h"

typedef struct share_folder {
    wm_output *share;
    const char *path;
    const char *stamp_path;
    bool is_trusted;  /* its stamp is the source's */
    wm_strings stale; /* its weights of another model or plan */
} share_folder;

typedef struct sharing {
    const wm_plan *plan;
    wm_writer *writer;
    wm_report *report;
    wm_arena *arena;
    wm_error *error;
    char stamp[18]; /* empty if the source has no version to go by */
    wm_leftovers leftovers;
    size_t finished;     /* files, among those that were not kept */
    uint64_t kept_count; /* tensors */
    uint64_t kept_bytes;
} sharing;

/* ---- Stamps ---- */

static bool hash_remote(const wm_catalog *catalog, uint64_t *hash)
{
    for (size_t i = 0; i < catalog->sources.count; i++) {
        const wm_source *source = catalog->sources.items[i];
        const char *path = wm_source_path(source);
        const char *version = wm_source_is_pinned(source) ? "" : source->version;
        if (!version) {
            return false;
        }
        *hash =
            wm_xxh64(version, strlen(version), wm_xxh64(path, strlen(path), *hash + source->size));
    }
    return true;
}

static wm_status make_stamp(sharing *self)
{
    const wm_catalog *catalog = &self->plan->source->catalog;
    const wm_open_options *opened = &catalog->settings->options;
    const wm_store *store = catalog->settings->store;
    const wm_output *conversion = self->plan->conversion;
    uint64_t hash = opened->flags;
    if (!catalog->sources.count || !store || opened->root || opened->lora_count ||
        catalog->is_merge ||
        !(store->is_remote ? hash_remote(catalog, &hash) : conversion != NULL)) {
        return WM_STATUS_OK;
    }
    /* The header has the settings, the types and the way of rounding. */
    if (conversion) {
        wm_text header = conversion->files.items[0].header;
        hash =
            wm_xxh64(wm_version(), strlen(wm_version()), wm_xxh64(header.data, header.size, hash));
        TRY(wm_hash_local_inputs(self->report->owner.inputs, self->arena, &hash, self->error));
    }
    snprintf(self->stamp, sizeof self->stamp, "%016" PRIx64 "\n", hash);
    return WM_STATUS_OK;
}

static wm_status write_stamp(const sharing *self, const share_folder *folder)
{
    if (!*self->stamp || folder->is_trusted) {
        return WM_STATUS_OK;
    }
    wm_destination to = {.path = folder->stamp_path, .replace = true};
    wm_document document;
    TRY(wm_document_open(&document, self->arena, self->writer->guard, &to, self->stamp));
    TRY(wm_document_close(&document, self->error));
    return wm_guard_publish(self->writer->guard);
}

/* ---- Before anything is changed ---- */

static const wm_calibration *calibration_of(const sharing *self)
{
    return self->plan->conversion ? self->plan->conversion->quantising.calibration : NULL;
}

static wm_status keep_finished(sharing *self, const share_folder *folder, wm_output_file *file)
{
    /* The stamp covers the weights, but not the copied sidecar files. */
    bool trusts_header = folder->is_trusted && file->header.size;
    if (trusts_header || !calibration_of(self)) {
        TRY(wm_keep_if_written(self->writer, file, trusts_header, self->error));
    }
    if (file->is_kept && file->header.size) {
        self->kept_count += file->tensors.count;
        self->kept_bytes += file->tensor_bytes;
    }
    return WM_STATUS_OK;
}

static wm_status list_stale(const sharing *self, const wm_list *losses, size_t first,
                            share_folder *folder)
{
    for (size_t i = first; i < losses->count; i++) {
        const char *path = wm_value_string(&losses->items[i]);
        if (wm_globs_match(GLOBS("*.safetensors", "*.gguf"), path)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, &folder->stale, path), self->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status claim_share(sharing *self, const wm_overwrite_policy *policy, share_folder *folder)
{
    const char *stamp;
    folder->path = wm_path_folder(self->arena, folder->share->weights_path);
    TRY_ALLOC(folder->path, self->error);
    folder->stamp_path = wm_path_join(self->arena, folder->path, ".weightmap-source");
    TRY_ALLOC(folder->stamp_path, self->error);
    TRY(wm_read_settings_file(self->arena, folder->stamp_path, &stamp, self->error));
    folder->is_trusted = *self->stamp && strcmp(stamp, self->stamp) == 0;
    for (size_t i = 0; i < folder->share->files.count; i++) {
        TRY(keep_finished(self, folder, &folder->share->files.items[i]));
    }
    size_t replaced = self->report->replaced.count;
    size_t removed = self->report->removed.count;
    TRY(wm_claim_output(folder->share, self->writer->guard, policy, self->error));
    TRY_ALLOC(!self->report->failed, self->error);
    TRY(list_stale(self, &self->report->replaced, replaced, folder));
    return list_stale(self, &self->report->removed, removed, folder);
}

/* ---- Writing ---- */

/* Old weights all go before a new file comes, so the folder never has some of each. */
static wm_status prepare_folder(sharing *self, const share_folder *folder)
{
    TRY(wm_guard_make_folders(self->writer->guard, folder->stamp_path));
    if (!folder->is_trusted) {
        TRY(wm_guard_remove_own(self->writer->guard, folder->stamp_path));
    }
    for (size_t i = 0; folder->is_trusted && i < folder->stale.count; i++) {
        TRY(wm_set_aside(&self->leftovers, folder->stale.items[i]));
    }
    TRY(wm_find_leftovers(&self->leftovers, folder->path));
    return folder->stale.count ? WM_STATUS_OK : write_stamp(self, folder);
}

/* Another source's weights stay until the first new ones are whole. */
static wm_status publish(const sharing *self, share_folder *folder)
{
    bool had_others = !folder->is_trusted && folder->stale.count;
    for (size_t i = 0; had_others && i < folder->stale.count; i++) {
        TRY(wm_os_delete(folder->stale.items[i], self->error));
    }
    folder->stale.count = 0;
    TRY(wm_guard_publish(self->writer->guard));
    return had_others ? write_stamp(self, folder) : WM_STATUS_OK;
}

static wm_status write_share(sharing *self, share_folder *folder)
{
    for (size_t i = 0; i < folder->share->files.count; i++) {
        wm_output_file *file = &folder->share->files.items[i];
        if (file->is_kept) {
            continue;
        }
        TRY(wm_guard_make_folders(self->writer->guard, file->path));
        TRY(wm_write_journalled(&self->leftovers, self->writer, file));
        if (file->header.size && file->tensors.count) {
            TRY(publish(self, folder));
        }
        TRY(wm_release_leftovers(&self->leftovers, ++self->finished));
    }
    return publish(self, folder);
}

/* The estimate runs the model once, and writes every share's matrices as they go by. */
static wm_status write_estimated(sharing *self, share_folder *folders, size_t count)
{
    const wm_quantising *quantising = &self->plan->conversion->quantising;
    wm_output_files *files = ARENA_ARRAY(self->arena, wm_output_files, count);
    wm_rounded_output *rounded = ARENA_ARRAY(self->arena, wm_rounded_output, count);
    TRY_ALLOC(files && rounded, self->error);
    for (size_t i = 0; i < count; i++) {
        rounded[i] = (wm_rounded_output){&files[i], quantising->factors, 0};
        for (size_t j = 0; j < folders[i].share->files.count; j++) {
            wm_output_file *file = &folders[i].share->files.items[j];
            TRY_ALLOC(file->is_kept || VECTOR_PUSH(self->arena, &files[i], *file), self->error);
        }
    }
    TRY(wm_run_calibration(quantising->calibration, self->writer, rounded, count, self->error));
    TRY(wm_write_outputs(self->writer, files, count, self->error));
    TRY(wm_guard_commit(self->writer->guard));
    for (size_t i = 0; i < count; i++) {
        if (folders[i].stale.count) {
            TRY(write_stamp(self, &folders[i]));
        }
    }
    return WM_STATUS_OK;
}

/* Sets *rounds if some tensor is still to be quantised. */
static wm_status reuse_leftovers(sharing *self, const wm_output *share, bool *rounds)
{
    for (size_t i = 0; i < share->files.count; i++) {
        wm_output_file *file = &share->files.items[i];
        if (file->is_kept) {
            continue;
        }
        TRY(wm_reuse_leftovers(&self->leftovers, file, &self->kept_count, &self->kept_bytes));
        for (size_t j = 0; j < file->tensors.count; j++) {
            *rounds |= wm_is_quantiser(file->tensors.items[j].tensor);
        }
    }
    return WM_STATUS_OK;
}

static wm_status write_all(sharing *self, share_folder *folders, size_t count)
{
    bool rounds = false;
    for (size_t i = 0; i < count; i++) {
        TRY(prepare_folder(self, &folders[i]));
    }
    for (size_t i = 0; i < count; i++) {
        TRY(reuse_leftovers(self, folders[i].share, &rounds));
    }
    wm_report_set(self->report, "kept_count", wm_uint_value(self->kept_count));
    wm_report_set(self->report, "kept_bytes", wm_uint_value(self->kept_bytes));
    TRY(wm_release_leftovers(&self->leftovers, 0));
    if (rounds && calibration_of(self)) {
        TRY(write_estimated(self, folders, count));
        return wm_release_leftovers(&self->leftovers, SIZE_MAX);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(write_share(self, &folders[i]));
    }
    return wm_guard_commit(self->writer->guard);
}

wm_status wm_write_shares(const wm_plan *plan, const wm_outputs *shares, wm_writer *writer,
                          const wm_overwrite_policy *policy)
{
    sharing self = {plan, writer, plan->report, plan->arena, .error = plan->error};
    self.leftovers = (wm_leftovers){writer->guard, self.arena, self.error, .stamp = self.stamp};
    share_folder *folders = ARENA_ARRAY(self.arena, share_folder, shares->count);
    TRY_ALLOC(folders, self.error);
    TRY(make_stamp(&self));
    for (size_t i = 0; i < shares->count; i++) {
        folders[i].share = shares->items[i];
        writer->total += wm_output_bytes(&shares->items[i]->files);
    }
    for (size_t i = 0; i < shares->count; i++) {
        TRY(claim_share(&self, policy, &folders[i]));
    }
    wm_report_outputs(self.report, shares, true);
    wm_report_set(self.report, "kept_count", wm_uint_value(0));
    wm_report_set(self.report, "kept_bytes", wm_uint_value(0));
    return write_all(&self, folders, shares->count);
}
