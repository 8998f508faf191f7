/* The source over a local file. It keeps its handle while the process has plenty. Otherwise it
 * opens the file for each read, so a model may have more shards than the limit on open files. */
#include <stdlib.h>

#include "base/checked.h"
#include "io/source.h"

enum {
    MAX_BOUNCE = 2 << 20
};

typedef struct file_source {
    wm_source source;
    wm_os_file kept;
    const char *absolute; /* for reopening, whatever the current folder is by then */
    wm_os_stamp stamp;
    bool may_gather;
    _Atomic(wm_mapping *) whole; /* made at the first gathering or read-only borrow */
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
        if (self->source.is_direct) {
            wm_os_bypass_cache(file);
        }
        return WM_STATUS_OK;
    }
    wm_os_close(*file);
    return fail_changed(self, error);
}

static void release(const file_source *self, wm_os_file file)
{
    if (file != self->kept) {
        wm_os_close(file);
    }
}

/* Reads at least `needed` bytes, and at most `size`. */
static wm_status read_enough(const file_source *self, wm_os_file file, uint64_t offset,
                             uint8_t *buffer, size_t needed, size_t size, wm_error *error)
{
    for (size_t done = 0, count = 0; done < needed; done += count) {
        TRY(wm_os_read(file, self->source.name, offset + done, buffer + done, size - done, &count,
                       error));
        if (!count || (self->source.is_direct && done + count < needed && count % WM_OS_BLOCK)) {
            return fail_changed(self, error);
        }
    }
    return WM_STATUS_OK;
}

/* Reads the enclosing blocks into an aligned bounce buffer, and copies from there. */
static wm_status bounce(const file_source *self, wm_os_file file, uint64_t offset, uint8_t *buffer,
                        size_t size, wm_error *error)
{
    if (!size) {
        return WM_STATUS_OK;
    }
    uint8_t *memory = malloc((size_t)wm_min(size, MAX_BOUNCE) + 3 * (size_t)WM_OS_BLOCK);
    TRY_ALLOC(memory, error);
    uint8_t *blocks = memory + (0 - (uintptr_t)memory) % WM_OS_BLOCK;
    wm_status status = WM_STATUS_OK;
    for (size_t done = 0, count = 0; !status && done < size; done += count) {
        size_t lead = (size_t)((offset + done) % WM_OS_BLOCK);
        count = (size_t)wm_min(size - done, MAX_BOUNCE - lead);
        status = read_enough(self, file, offset + done - lead, blocks, lead + count,
                             (size_t)wm_round_up(lead + count, WM_OS_BLOCK), error);
        if (!status) {
            memcpy(buffer + done, blocks + lead, count);
        }
    }
    free(memory);
    return status;
}

static wm_status read_directly(const file_source *self, wm_os_file file, uint64_t offset,
                               uint8_t *buffer, size_t size, wm_error *error)
{
    /* The two ends are reads of their own, which is not worth it for a short range. */
    if (size < 64 * KIB || ((uintptr_t)buffer - offset) % WM_OS_BLOCK) {
        return bounce(self, file, offset, buffer, size, error);
    }
    size_t head = (size_t)((0 - offset) % WM_OS_BLOCK);
    size_t tail = (size - head) % WM_OS_BLOCK;
    size_t middle = size - head - tail;
    TRY(bounce(self, file, offset, buffer, head, error));
    TRY(read_enough(self, file, offset + head, buffer + head, middle, middle, error));
    return bounce(self, file, offset + head + middle, buffer + head + middle, tail, error);
}

static wm_status read_file(wm_source *source, uint64_t offset, void *buffer, size_t size,
                           wm_error *error)
{
    const file_source *self = (file_source *)source;
    wm_os_file file;
    TRY(acquire(self, &file, error));
    wm_status status = source->is_direct
                           ? read_directly(self, file, offset, buffer, size, error)
                           : read_enough(self, file, offset, buffer, size, size, error);
    release(self, file);
    return status;
}

static wm_status check_file(wm_source *source, wm_error *error)
{
    const file_source *self = (file_source *)source;
    wm_os_file file;
    TRY(acquire(self, &file, error));
    wm_os_stamp now;
    wm_status status = wm_os_stamp_of(file, source->name, &now, error);
    release(self, file);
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
    release(self, file);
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

static bool gather_file(wm_source *source, wm_runs runs, void *buffer)
{
    /* Beyond these, mapping the pages costs more than the system calls that it saves. */
    file_source *self = (file_source *)source;
    bool is_worthwhile = runs.count >= 32 && runs.size <= 4 * KIB &&
                         runs.stride <= wm_max(16 * (uint64_t)runs.size, 4 * KIB);
    wm_mapping *whole = self->may_gather && is_worthwhile ? share_whole(self) : NULL;
    bool gathered = whole && wm_os_gather(&whole->os, runs, buffer);
    wm_mapping_release(whole);
    return gathered;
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

wm_status wm_file_source_as(wm_arena *arena, const char *path, const char *name, uint32_t flags,
                            wm_source **source, wm_error *error)
{
    static const wm_source_type type = {
        .read = read_file, .gather = gather_file, .check = check_file, .map = map_file};
    file_source *self = ARENA_NEW(arena, file_source);
    path = wm_arena_string(arena, path);
    name = wm_arena_string(arena, name);
    TRY_ALLOC(self && path && name, error);
    TRY(wm_os_open(path, name, &self->kept, &self->stamp, error));
    TRY_ALLOC(wm_arena_defer(arena, close_file, self), error);
    bool is_direct = flags & WM_OPEN_DIRECT && wm_os_bypass_cache(&self->kept);
    self->may_gather = WM_OS_GATHERS && !is_direct && !(flags & WM_OPEN_NO_MMAP);
    if (!wm_os_can_keep(self->kept)) {
        wm_os_close(self->kept);
        self->kept = WM_OS_NO_FILE;
        TRY(wm_os_absolute(path, arena, &self->absolute, error));
    }
    /* Getting this much costs about as much as one more request, run or system call. */
    uint64_t gap = is_direct ? 256 * KIB : self->may_gather ? 512 : 2048;
    self->source = (wm_source){.type = &type,
                               .name = name,
                               .on_disk = path,
                               .size = self->stamp.size,
                               .gap = gap,
                               .is_direct = is_direct};
    *source = &self->source;
    return WM_STATUS_OK;
}

wm_status wm_file_source(wm_arena *arena, const char *path, wm_source **source, wm_error *error)
{
    return wm_file_source_as(arena, path, path, 0, source, error);
}
