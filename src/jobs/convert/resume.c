/* Writes shares file by file, and keeps the files that an earlier run finished. A fine-tune has the
 * same headers as its base, so a file counts as finished only if all its bytes match. Comparing
 * those would download a remote model again, so for one of these a stamp file records the version
 * of the source that the folder came from. */
#include <stdio.h>

#include "base/xxh64.h"
#include "convert/convert.h"
#include "output/document.h"
#include "remote/remote.h"

typedef struct share_folder {
    wm_output *share;
    const char *path;
    const char *stamp_path;
    bool is_trusted; /* its stamp is the source's */
    bool is_mixed;   /* it has files from another model or plan */
} share_folder;

typedef struct resuming {
    wm_writer *writer;
    wm_report *report;
    wm_arena *arena;
    char stamp[18]; /* empty if the source has no version to go by */
    wm_error *error;
} resuming;

static void make_stamp(resuming *self, const wm_catalog *catalog)
{
    const wm_open_options *opened = &catalog->settings->options;
    const wm_store *store = catalog->settings->store;
    if (!catalog->sources.count || !store || !store->is_remote || opened->root ||
        opened->lora_count) {
        return;
    }
    uint64_t hash = opened->flags;
    for (size_t i = 0; i < catalog->sources.count; i++) {
        const wm_source *source = catalog->sources.items[i];
        const char *path = wm_source_path(source);
        /* A path on the Hub has the commit in it. */
        const char *version = wm_starts_with(path, "hf://") ? "" : source->version;
        if (!version) {
            return;
        }
        hash =
            wm_xxh64(version, strlen(version), wm_xxh64(path, strlen(path), hash + source->size));
    }
    snprintf(self->stamp, sizeof self->stamp, "%016" PRIx64 "\n", hash);
}

static wm_status write_stamp(const resuming *self, const share_folder *folder)
{
    if (!*self->stamp) {
        return WM_STATUS_OK;
    }
    wm_destination to = {.path = folder->stamp_path, .replace = true};
    wm_document document;
    TRY(wm_document_open(&document, self->arena, self->writer->guard, &to, self->stamp));
    TRY(wm_document_close(&document, self->error));
    return wm_guard_publish(self->writer->guard);
}

static wm_status claim_share(const resuming *self, const wm_overwrite_policy *policy,
                             share_folder *folder)
{
    const char *stamp;
    folder->path = wm_path_folder(self->arena, folder->share->weights_path);
    TRY_ALLOC(folder->path, self->error);
    folder->stamp_path = wm_path_join(self->arena, folder->path, ".weightmap-source");
    TRY_ALLOC(folder->stamp_path, self->error);
    TRY(wm_read_settings_file(self->arena, folder->stamp_path, &stamp, self->error));
    folder->is_trusted = *self->stamp && strcmp(stamp, self->stamp) == 0;
    for (size_t i = 0; i < folder->share->files.count; i++) {
        wm_output_file *file = &folder->share->files.items[i];
        /* The stamp covers the weights, but not the copied sidecar files. */
        bool trusts_header = folder->is_trusted && file->header.size;
        TRY(wm_keep_if_written(self->writer, file, trusts_header, self->error));
    }
    size_t losses = self->report->replaced.count + self->report->removed.count;
    TRY(wm_claim_output(folder->share, self->writer->guard, policy, self->error));
    folder->is_mixed = self->report->replaced.count + self->report->removed.count > losses;
    return WM_STATUS_OK;
}

/* A killed run leaves its temporary file. A folder has no stamp while any of its files is from
 * another source. */
static wm_status prepare_folder(const resuming *self, const share_folder *folder)
{
    wm_guard *guard = self->writer->guard;
    wm_strings names = {0};
    TRY(wm_guard_make_folders(guard, folder->stamp_path));
    TRY(wm_os_list(folder->path, self->arena, &names, self->error));
    for (size_t i = 0; i < names.count; i++) {
        if (wm_is_temporary_name(names.items[i])) {
            const char *path = wm_path_join(self->arena, folder->path, names.items[i]);
            TRY_ALLOC(path, self->error);
            TRY(wm_guard_remove_own(guard, path));
        }
    }
    if (folder->is_trusted && !folder->is_mixed) {
        return WM_STATUS_OK;
    }
    TRY(wm_guard_remove_own(guard, folder->stamp_path));
    return folder->is_mixed ? WM_STATUS_OK : write_stamp(self, folder);
}

static wm_status write_share(const resuming *self, const share_folder *folder)
{
    TRY(prepare_folder(self, folder));
    for (size_t i = 0; i < folder->share->files.count; i++) {
        wm_output_file *file = &folder->share->files.items[i];
        if (!file->is_kept) {
            TRY(wm_guard_make_folders(self->writer->guard, file->path));
            TRY(wm_write_outputs(self->writer, &(wm_output_files){file, 1, 1}, 1, self->error));
            TRY(wm_guard_publish(self->writer->guard));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_write_resumably(const wm_model *model, const wm_outputs *shares, wm_writer *writer,
                             const wm_overwrite_policy *policy, wm_report *report, wm_error *error)
{
    resuming self = {writer, report, wm_report_arena(report), "", error};
    share_folder *folders = ARENA_ARRAY(self.arena, share_folder, shares->count);
    TRY_ALLOC(folders, error);
    make_stamp(&self, &model->catalog);
    for (size_t i = 0; i < shares->count; i++) {
        folders[i].share = shares->items[i];
        writer->total += wm_output_bytes(&shares->items[i]->files);
    }
    for (size_t i = 0; i < shares->count; i++) {
        TRY(claim_share(&self, policy, &folders[i]));
    }
    wm_report_outputs(report, shares, true);
    for (size_t i = 0; i < shares->count; i++) {
        TRY(write_share(&self, &folders[i]));
    }
    TRY(wm_guard_commit(writer->guard));
    for (size_t i = 0; i < shares->count; i++) {
        if (folders[i].is_mixed) {
            TRY(write_stamp(&self, &folders[i]));
        }
    }
    return WM_STATUS_OK;
}
