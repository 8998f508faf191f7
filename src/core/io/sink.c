/* Output by temporary file and rename. */
#include "io/sink.h"

#include "base/hash.h"
#include "io/store.h"

struct wm_sink {
    const char *path;
    const char *temporary;
    wm_os_file file;
    bool published;
};

static void discard(void *resource)
{
    wm_sink *sink = resource;
    if (sink->file != WM_OS_NO_FILE) {
        wm_os_close(sink->file);
    }
    if (!sink->published) {
        wm_os_remove(sink->temporary);
    }
}

bool wm_is_temporary_name(const char *name)
{
    return wm_glob_matches(".weightmap-*.tmp", name);
}

wm_status wm_sink_create(wm_arena *arena, const char *path, wm_sink **sink, wm_error *error)
{
    wm_sink *self = ARENA_NEW(arena, wm_sink);
    const char *folder = wm_path_folder(arena, path);
    TRY_ALLOC(self && folder, error);
    /* The leading dot keeps what a killed process leaves from being taken for a model. */
    uint64_t unique =
        wm_hash_mix(wm_hash_new_key() ^ wm_os_now(), (uintptr_t)self) + wm_os_process_id();
    self->temporary = wm_arena_format(arena, "%s.weightmap-%016" PRIx64 ".tmp", folder, unique);
    self->path = wm_arena_string(arena, path);
    TRY_ALLOC(self->temporary && self->path, error);
    TRY(wm_os_create(self->temporary, path, &self->file, error));
    TRY_ALLOC(wm_arena_defer(arena, discard, self), error);
    *sink = self;
    return WM_STATUS_OK;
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
