/* Output by temporary file and rename. */
#include "io/sink.h"

#include "base/hash.h"
#include "io/store.h"

struct wm_sink {
    const char *path;
    const char *temporary;
    wm_os_file file;
    bool published;
    bool is_kept;
};

static void discard(void *resource)
{
    wm_sink *sink = resource;
    if (sink->file != WM_OS_NO_FILE) {
        wm_os_close(sink->file);
    }
    if (!sink->published && !sink->is_kept) {
        wm_os_remove(sink->temporary);
    }
}

bool wm_is_temporary_name(const char *name)
{
    return wm_glob_matches(".weightmap-*.tmp", name);
}

const char *wm_temporary_path(wm_arena *arena, const char *path, uint64_t id)
{
    const char *folder = wm_path_folder(arena, path);
    /* The leading dot keeps what a killed process leaves from being taken for a model. */
    return folder ? wm_arena_format(arena, "%s.weightmap-%016" PRIx64 ".tmp", folder, id) : NULL;
}

static wm_status open_sink(wm_arena *arena, const char *path, uint64_t id, bool resumes,
                           wm_sink **sink, wm_error *error)
{
    wm_sink *self = ARENA_NEW(arena, wm_sink);
    TRY_ALLOC(self, error);
    self->temporary = wm_temporary_path(arena, path, id);
    self->path = wm_arena_string(arena, path);
    TRY_ALLOC(self->temporary && self->path, error);
    if (resumes && wm_os_kind_of(self->temporary) == WM_OS_REGULAR) {
        TRY(wm_os_reopen(self->temporary, &self->file, error));
    } else {
        TRY(wm_os_create(self->temporary, path, &self->file, error));
    }
    TRY_ALLOC(wm_arena_defer(arena, discard, self), error);
    *sink = self;
    return WM_STATUS_OK;
}

wm_status wm_sink_create(wm_arena *arena, const char *path, wm_sink **sink, wm_error *error)
{
    uint64_t unique =
        wm_hash_mix(wm_hash_new_key() ^ wm_os_now(), (uintptr_t)sink) + wm_os_process_id();
    return open_sink(arena, path, unique, false, sink, error);
}

wm_status wm_sink_resume(wm_arena *arena, const char *path, uint64_t id, wm_sink **sink,
                         wm_error *error)
{
    return open_sink(arena, path, id, true, sink, error);
}

void wm_sink_keep(wm_sink *sink, bool keeps)
{
    sink->is_kept = keeps;
}

const char *wm_sink_temporary_path(const wm_sink *sink)
{
    return sink->temporary;
}

wm_status wm_sink_set_size(wm_sink *sink, uint64_t size, wm_error *error)
{
    if (size) {
        return wm_os_set_size(sink->file, sink->path, size, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_sink_write(wm_sink *sink, uint64_t offset, const void *data, size_t size,
                        wm_error *error)
{
    return wm_os_write(sink->file, sink->path, offset, data, size, error);
}

wm_status wm_sink_finish(wm_sink *sink, wm_error *error)
{
    wm_os_file file = sink->file;
    sink->file = WM_OS_NO_FILE;
    return wm_os_finish(file, sink->path, error);
}

wm_status wm_sink_sync(wm_sink *sink, wm_error *error)
{
    return wm_os_sync(sink->temporary, sink->path, error);
}

wm_status wm_sink_publish(wm_sink *sink, bool replace, wm_error *error)
{
    if (replace) {
        TRY(wm_os_replace(sink->temporary, sink->path, error));
    } else {
        TRY(wm_os_rename_if_free(sink->temporary, sink->path, error));
    }
    sink->published = true;
    return WM_STATUS_OK;
}
