/* The source over a local file. It keeps its handle while the process has plenty. Otherwise it
 * opens the file for each read, so a model may have more shards than the limit on open files. */
#include "io/source.h"

typedef struct file_source {
    wm_source source;
    wm_os_file kept;
    const char *absolute; /* for reopening, whatever the current folder is by then */
    wm_os_stamp stamp;
    _Atomic(wm_mapping *) whole; /* made at the first read-only borrow */
} file_source;

static wm_status fail_changed(const file_source *self, wm_error *error)
{
    return FAIL(error, WM_ERR_IO,
                "%s changed after it was opened. Let the program that writes it finish, then open "
                "it again.",
                self->source.name);
}

static wm_status acquire(const file_source *self, wm_os_file *file, wm_error *error)
{
    *file = self->kept;
    if (*file != WM_OS_NO_FILE) {
        return WM_STATUS_OK;
    }
    wm_os_stamp now;
    TRY(wm_os_open(self->absolute, self->source.name, file, &now, error));
    if (now.identity == self->stamp.identity && now.size == self->stamp.size &&
        now.modified == self->stamp.modified) {
        return WM_STATUS_OK;
    }
    wm_os_close(*file);
    return fail_changed(self, error);
}

static void give_back(const file_source *self, wm_os_file file)
{
    if (file != self->kept) {
        wm_os_close(file);
    }
}

static wm_status read_file(wm_source *source, uint64_t offset, void *buffer, size_t size,
                           wm_error *error)
{
    const file_source *self = (file_source *)source;
    wm_os_file file;
    TRY(acquire(self, &file, error));
    wm_status status = WM_STATUS_OK;
    for (size_t done = 0; !status && done < size;) {
        size_t count = 0;
        status = wm_os_read(file, source->name, offset + done, (uint8_t *)buffer + done,
                            size - done, &count, error);
        if (!status && !count) {
            status = fail_changed(self, error);
        }
        done += count;
    }
    give_back(self, file);
    return status;
}

static wm_status check_file(wm_source *source, wm_error *error)
{
    const file_source *self = (file_source *)source;
    wm_os_file file;
    TRY(acquire(self, &file, error));
    wm_os_stamp now;
    wm_status status = wm_os_stamp_of(file, source->name, &now, error);
    give_back(self, file);
    TRY(status);
    bool same = now.size == self->stamp.size && now.modified == self->stamp.modified;
    return same ? WM_STATUS_OK : fail_changed(self, error);
}

static wm_status map_range(const file_source *self, uint64_t offset, uint64_t size,
                           bool copy_on_write, wm_mapping **mapping, wm_error *error)
{
    wm_os_file file;
    TRY(acquire(self, &file, error));
    wm_mapping *made = wm_mapping_new();
    wm_status status =
        made ? wm_os_map(file, self->source.name, offset, size, copy_on_write, &made->os, error)
             : FAIL_MEMORY(error);
    give_back(self, file);
    if (status) {
        wm_mapping_release(made);
        return status;
    }
    *mapping = made;
    return WM_STATUS_OK;
}

/* One mapping serves all read-only borrows, since a process may hold only so many. */
static wm_mapping *share_whole(file_source *self)
{
    wm_mapping *whole = atomic_load(&self->whole);
    wm_mapping *made;
    if (!whole && !map_range(self, 0, self->source.size, false, &made, NULL)) {
        if (atomic_compare_exchange_strong(&self->whole, &whole, made)) {
            whole = made;
        } else {
            wm_mapping_release(made);
        }
    }
    if (whole) {
        atomic_fetch_add(&whole->references, 1);
    }
    return whole;
}

static wm_status map_file(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                          wm_mapping **mapping, uint8_t **data, wm_error *error)
{
    file_source *self = (file_source *)source;
    TRY(check_file(source, error));
    *mapping = copy_on_write ? NULL : share_whole(self);
    if (*mapping) {
        *data = (*mapping)->os.data + offset;
        return WM_STATUS_OK;
    }
    TRY(map_range(self, offset, size, copy_on_write, mapping, error));
    *data = (*mapping)->os.data;
    return WM_STATUS_OK;
}

static void close_file(void *resource)
{
    file_source *self = resource;
    wm_mapping_release(atomic_load(&self->whole));
    if (self->kept != WM_OS_NO_FILE) {
        wm_os_close(self->kept);
    }
}

wm_status wm_file_source_as(wm_arena *arena, const char *path, const char *name, wm_source **source,
                            wm_error *error)
{
    static const wm_source_type type = {.read = read_file, .check = check_file, .map = map_file};
    file_source *self = ARENA_NEW(arena, file_source);
    path = wm_arena_string(arena, path);
    name = wm_arena_string(arena, name);
    TRY_ALLOC(self && path && name, error);
    TRY(wm_os_open(path, name, &self->kept, &self->stamp, error));
    TRY_ALLOC(wm_arena_defer(arena, close_file, self), error);
    if (!wm_os_can_keep(self->kept)) {
        wm_os_close(self->kept);
        self->kept = WM_OS_NO_FILE;
        TRY(wm_os_absolute(path, arena, &self->absolute, error));
    }
    /* Copying this much from the page cache costs about as much as a system call. */
    self->source = (wm_source){
        .type = &type, .name = name, .on_disk = path, .size = self->stamp.size, .gap = 2048};
    *source = &self->source;
    return WM_STATUS_OK;
}

wm_status wm_file_source(wm_arena *arena, const char *path, wm_source **source, wm_error *error)
{
    return wm_file_source_as(arena, path, path, source, error);
}
