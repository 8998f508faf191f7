/* Writes a job file by file, and keeps the files that an earlier run finished. A fine-tune has the
 * same headers as its base, so a file counts as finished only if all its bytes match. Comparing
 * those would download a remote model again, so for one of these a stamp file records the version
 * of the source that the folder came from. */
#include "base/xxh64.h"
#include "convert/conversion.h"
#include "output/document.h"
#include "output/writer.h"
#include "remote/remote.h"

/* The state for one job. */
typedef struct resuming {
    wm_writer *writer;
    wm_job *job;
    wm_arena *arena;
    const char *folder;
    const char *stamp_path;
    const char *stamp; /* NULL if the source has no version to go by */
    bool is_trusted;
    bool is_mixed; /* the folder has files from another model or plan */
} resuming;

static wm_status make_stamp(resuming *self)
{
    const wm_catalog *catalog = &self->job->model->catalog;
    const wm_open_options *opened = &catalog->settings->options;
    bool is_versioned = catalog->sources.count && catalog->settings->store &&
                        catalog->settings->store->is_remote && !opened->root && !opened->lora_count;
    uint64_t hash = opened->flags;
    for (size_t i = 0; is_versioned && i < catalog->sources.count; i++) {
        const wm_source *source = catalog->sources.items[i];
        const char *path = wm_source_path(source);
        /* A path on the Hub has the commit in it. */
        const char *version = wm_starts_with(path, "hf://") ? "" : source->version;
        is_versioned = version != NULL;
        hash = version ? wm_xxh64(version, strlen(version),
                                  wm_xxh64(path, strlen(path), hash + source->size))
                       : 0;
    }
    const char *found;
    self->stamp_path = wm_path_join(self->arena, self->folder, ".weightmap-source");
    self->stamp = is_versioned ? wm_arena_format(self->arena, "%016" PRIx64 "\n", hash) : NULL;
    TRY_ALLOC(self->stamp_path && (self->stamp || !is_versioned), self->job->error);
    TRY(wm_read_settings_file(self->arena, self->stamp_path, &found, self->job->error));
    self->is_trusted = self->stamp && strcmp(found, self->stamp) == 0;
    return WM_STATUS_OK;
}

static wm_status write_stamp(const resuming *self)
{
    if (!self->stamp) {
        return WM_STATUS_OK;
    }
    wm_guard *guard = self->writer->guard;
    wm_destination to = {.path = self->stamp_path, .replace = true};
    wm_document document;
    TRY(wm_document_open(&document, self->arena, guard, &to, self->stamp));
    TRY(wm_document_close(&document, self->job->error));
    return wm_guard_publish(guard);
}

static wm_status claim_share(resuming *self, const wm_overwrite_policy *policy,
                             const wm_report *report)
{
    size_t losses = report->replaced.count + report->removed.count;
    self->arena = self->job->draft.arena;
    self->folder = wm_path_folder(self->arena, self->job->weights_path);
    TRY_ALLOC(self->folder, self->job->error);
    TRY(make_stamp(self));
    for (size_t i = 0; i < self->job->files.count; i++) {
        wm_output_file *file = &self->job->files.items[i];
        /* The stamp covers the weights, but not the copied sidecar files. */
        TRY(wm_keep_if_written(self->writer, file, self->is_trusted && file->header.size,
                               self->job->error));
    }
    TRY(wm_claim_output(self->job, self->writer->guard, policy));
    self->is_mixed = report->replaced.count + report->removed.count > losses;
    return WM_STATUS_OK;
}

/* A killed run leaves its temporary file. */
static wm_status remove_leftovers(const resuming *self)
{
    wm_strings names = {0};
    TRY(wm_os_list(self->folder, self->arena, &names, self->job->error));
    for (size_t i = 0; i < names.count; i++) {
        if (wm_is_temporary_name(names.items[i])) {
            const char *path = wm_path_join(self->arena, self->folder, names.items[i]);
            TRY_ALLOC(path, self->job->error);
            TRY(wm_guard_remove_own(self->writer->guard, path));
        }
    }
    return WM_STATUS_OK;
}

/* A folder has no stamp while any of its files is from another source. */
static wm_status prepare_folder(const resuming *self)
{
    TRY(wm_guard_make_folders(self->writer->guard, self->job->weights_path));
    TRY(remove_leftovers(self));
    if (self->is_trusted && !self->is_mixed) {
        return WM_STATUS_OK;
    }
    TRY(wm_guard_remove_own(self->writer->guard, self->stamp_path));
    return self->is_mixed ? WM_STATUS_OK : write_stamp(self);
}

static wm_status write_share(const resuming *self)
{
    wm_guard *guard = self->writer->guard;
    TRY(prepare_folder(self));
    for (size_t i = 0; i < self->job->files.count; i++) {
        wm_output_file *file = &self->job->files.items[i];
        if (!file->is_kept) {
            TRY(wm_guard_make_folders(guard, file->path));
            TRY(wm_write_outputs(self->writer, &(wm_output_files){file, 1, 1}, 1,
                                 self->job->error));
            TRY(wm_guard_publish(guard));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_deliver_resumably(wm_job *const *jobs, size_t count, wm_guard *guard,
                               const wm_overwrite_policy *policy, const wm_read_options *options,
                               wm_report *report, wm_error *error)
{
    wm_writer writer = {.guard = guard, .options = *options};
    resuming *shares = ARENA_ARRAY(wm_report_arena(report), resuming, count);
    TRY_ALLOC(shares, error);
    for (size_t i = 0; i < count; i++) {
        shares[i] = (resuming){.writer = &writer, .job = jobs[i]};
        writer.total += wm_output_bytes(&jobs[i]->files);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(claim_share(&shares[i], policy, report));
    }
    wm_report_jobs(report, jobs, count, true);
    for (size_t i = 0; i < count; i++) {
        TRY(write_share(&shares[i]));
    }
    TRY(wm_guard_commit(guard));
    for (size_t i = 0; i < count; i++) {
        if (shares[i].is_mixed) {
            TRY(write_stamp(&shares[i]));
        }
    }
    return WM_STATUS_OK;
}
