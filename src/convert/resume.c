/* Delivers a job file by file, and keeps the files that an earlier run finished.
 *
 * A fine-tune has the very same headers as its base, so a file counts as finished only if all its
 * bytes are right. Comparing those would fetch a remote model again. For one of these, a stamp in
 * the folder says which version of the source the files there came from. */
#include <stdlib.h>

#include "base/checked.h"
#include "base/xxh64.h"
#include "convert/conversion.h"
#include "io/sink.h"
#include "output/document.h"
#include "remote/remote.h"
#include "tensor/reader.h"

typedef struct resuming {
    wm_job *job;
    wm_arena *arena;
    const char *folder;
    const char *stamp_path;
    const char *stamp; /* NULL if the source has no version to go by */
    bool is_trusted;
    const wm_output_file *file;
    wm_source *existing;
    uint64_t done; /* in the files before this one */
} resuming;

static wm_status make_stamp(resuming *self)
{
    const wm_catalog *catalog = &self->job->model->catalog;
    const wm_open_options *opened = &catalog->settings->options;
    bool is_versioned = catalog->sources.count && catalog->settings->store &&
                        catalog->settings->store->is_remote && !opened->root;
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
    wm_document document;
    if (!self->stamp) {
        return WM_STATUS_OK;
    }
    TRY(wm_document_open(&document, self->arena,
                         &(wm_destination){.path = self->stamp_path, .replace = true}, self->stamp,
                         self->job->error));
    return wm_document_close(&document, self->job->error);
}

/* WM_ERR_EXISTS if the existing file has other bytes there. */
static wm_status compare(const resuming *self, uint64_t offset, const void *data, size_t size,
                         wm_error *error)
{
    void *found = malloc(size + 1);
    TRY_ALLOC(found, error);
    wm_status status = wm_source_read(self->existing, offset, found, size, error);
    status = !status && size && memcmp(found, data, size) != 0 ? WM_ERR_EXISTS : status;
    free(found);
    return status;
}

static wm_status compare_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const resuming *self = context;
    return compare(self, self->file->offsets.items[tile->request] + tile->offset, tile->data,
                   tile->size, error);
}

static bool report(void *context, uint64_t done, uint64_t total)
{
    const resuming *self = context;
    const wm_convert_options *options = &self->job->options;
    return !options->progress ||
           options->progress(options->progress_context, self->done + done, total);
}

static wm_read_options reading(resuming *self)
{
    return (wm_read_options){sizeof(wm_read_options), self->job->options.threads, 0, report, self};
}

static wm_status check_existing(resuming *self, wm_arena *arena)
{
    const wm_output_file *file = self->file;
    wm_error *error = self->job->error;
    wm_read_options options = reading(self);
    TRY(wm_file_source(arena, file->path, &self->existing, error));
    TRY(self->existing->size == file->size
            ? compare(self, 0, file->header.data, file->header.size, error)
            : WM_ERR_EXISTS);
    /* The stamp speaks for the weights, and not for the files that are copied from beside them. */
    return self->is_trusted && file->header.size
               ? WM_STATUS_OK
               : wm_read_tiles(file->tensors.items, file->tensors.count, compare_tile, self,
                               &options, error);
}

/* Marks the finished files, and names one that is there but is not what it should be. */
static wm_status find_finished(resuming *self, const char **different)
{
    for (size_t i = 0; i < self->job->files.count; i++) {
        wm_output_file *file = &self->job->files.items[i];
        if (wm_os_kind_of(file->path) == WM_OS_ABSENT) {
            continue;
        }
        wm_arena arena = {0};
        self->file = file;
        wm_status status = check_existing(self, &arena);
        wm_arena_free(&arena);
        TRY(status == WM_ERR_EXISTS ? WM_STATUS_OK : status);
        file->is_kept = !status;
        *different = status ? file->path : *different;
        self->done += status ? 0 : file->size;
    }
    return WM_STATUS_OK;
}

/* A killed run leaves its temporary file. */
static wm_status find_leftovers(const resuming *self, wm_strings *paths)
{
    wm_strings names = {0};
    TRY(wm_os_list(self->folder, self->arena, &names, self->job->error));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = wm_path_join(self->arena, self->folder, names.items[i]);
        TRY_ALLOC(path && (!wm_is_temporary_name(names.items[i]) ||
                           VECTOR_PUSH(self->arena, paths, path)),
                  self->job->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_deliver_resumably(wm_job *job)
{
    resuming self = {.job = job,
                     .arena = job->draft.arena,
                     .folder = wm_path_folder(job->draft.arena, job->weights_path)};
    wm_strings stale = {0};
    wm_strings leftovers = {0};
    wm_strings made = {0};
    TRY_ALLOC(self.folder, job->error);
    TRY(make_stamp(&self));
    TRY(wm_find_stale(job, self.folder, &stale));
    const char *different = stale.count ? stale.items[0] : NULL;
    TRY(find_finished(&self, &different));
    if (different && !(job->options.flags & WM_CONVERT_FORCE)) {
        return FAIL(job->error, WM_ERR_EXISTS,
                    "%s is from another model or another plan. Pass --force to replace it, or name "
                    "another output.",
                    different);
    }
    TRY(wm_make_folders(job, self.folder, &made));
    TRY(find_leftovers(&self, &leftovers));
    wm_remove_all(&leftovers);
    /* While any file is from elsewhere, the folder has no stamp. */
    wm_os_remove(self.stamp_path);
    TRY(different ? WM_STATUS_OK : write_stamp(&self));
    for (size_t i = 0; i < job->files.count; i++) {
        const wm_output_file *file = &job->files.items[i];
        wm_read_options options = reading(&self);
        TRY(file->is_kept ? WM_STATUS_OK : wm_output_write(file, 1, &options, job->error));
        self.done += file->is_kept ? 0 : file->size;
    }
    wm_remove_all(&stale);
    return different ? write_stamp(&self) : WM_STATUS_OK;
}
