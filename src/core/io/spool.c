/* Each extent has a range of the file, which is filled a chunk at a time. */
#include "io/spool.h"

#include <stdlib.h>

#include "base/checked.h"

enum {
    CHUNK = 2 << 20
};

enum {
    ABSENT,
    FETCHING,
    PRESENT
};

typedef struct copy {
    wm_source source;
    struct copy *next;
    wm_source *original;
    wm_range extent;
    wm_os_file file;
    uint64_t place; /* in `file` */
    uint8_t *chunks;
} copy;

/* All fields are guarded by the monitor's lock. */
struct wm_spool {
    wm_monitor *monitor;
    wm_arena arena;
    wm_os_file file;
    copy *copies;
    uint64_t end; /* of the last extent's range */
    uint64_t bytes;
    bool has_failed;
};

uint64_t wm_spool_bytes(const wm_spool *spool)
{
    return spool->bytes;
}

void wm_spool_empty(wm_spool *spool)
{
    if (spool->file != WM_OS_NO_FILE) {
        wm_os_close(spool->file);
    }
    wm_arena_free(&spool->arena);
    *spool = (wm_spool){.monitor = spool->monitor, .file = WM_OS_NO_FILE};
}

static void end_spool(void *spool)
{
    wm_spool_empty(spool);
}

wm_spool *wm_spool_new(wm_arena *arena, wm_monitor *monitor)
{
    wm_spool *spool = ARENA_NEW(arena, wm_spool);
    if (!spool) {
        return NULL;
    }
    *spool = (wm_spool){.monitor = monitor, .file = WM_OS_NO_FILE};
    return wm_arena_defer(arena, end_spool, spool) ? spool : NULL;
}

static wm_status read_copy(wm_source *source, uint64_t offset, void *buffer, size_t size,
                           wm_error *error)
{
    const copy *self = (const copy *)source;
    uint64_t start = self->place + (offset - self->extent.start);
    for (size_t done = 0, count = 0; done < size; done += count) {
        TRY(wm_os_read(self->file, "a temporary file", start + done, (uint8_t *)buffer + done,
                       size - done, &count, error));
        if (!count) {
            return FAIL(error, WM_ERR_IO, "a temporary copy of %s was cut short. Try again.",
                        source->name);
        }
    }
    return WM_STATUS_OK;
}

static copy *copy_of(wm_spool *spool, wm_source *original, wm_range extent)
{
    static const wm_source_type type = {.read = read_copy, .is_decoded = true};
    for (copy *each = spool->copies; each; each = each->next) {
        if (each->original == original && each->extent.start == extent.start &&
            each->extent.end == extent.end) {
            return each;
        }
    }
    if (!spool->copies) {
        spool->file = wm_os_temporary();
        spool->has_failed = spool->file == WM_OS_NO_FILE;
    }
    copy *made = ARENA_NEW(&spool->arena, copy);
    uint8_t *chunks = ARENA_ARRAY(&spool->arena, uint8_t, (extent.end - extent.start) / CHUNK + 1);
    if (!made || !chunks) {
        return NULL;
    }
    *made =
        (copy){.source = {.type = &type, .name = original->name, .size = extent.end, .gap = 2048},
               .next = spool->copies,
               .original = original,
               .extent = extent,
               .file = spool->file,
               .place = spool->end,
               .chunks = chunks};
    spool->end += extent.end - extent.start;
    spool->copies = made;
    return made;
}

/* Called with the lock held, and releases it while reading. */
static wm_status fetch_chunk(wm_spool *spool, copy *to, uint64_t chunk, wm_error *error)
{
    uint64_t start = to->extent.start + chunk * CHUNK;
    size_t size = (size_t)wm_min(CHUNK, to->extent.end - start);
    uint8_t *bytes = malloc(size);
    TRY_ALLOC(bytes, error);
    to->chunks[chunk] = FETCHING;
    wm_os_lock_leave(spool->monitor->lock);
    wm_status status = wm_source_read(to->original, start, bytes, size, error);
    bool is_kept =
        !status && !wm_os_write(to->file, "", to->place + chunk * CHUNK, bytes, size, NULL);
    free(bytes);
    wm_os_lock_enter(spool->monitor->lock);
    if (is_kept) {
        to->chunks[chunk] = PRESENT;
        spool->bytes += size;
    } else if (!status) {
        spool->has_failed = true;
    }
    wm_os_lock_wake_all(spool->monitor->lock);
    return status;
}

static wm_status fetch_chunks(wm_spool *spool, copy *to, wm_range wanted, wm_error *error)
{
    uint64_t first = (wanted.start - to->extent.start) / CHUNK;
    uint64_t last = (wanted.end - 1 - to->extent.start) / CHUNK;
    for (uint64_t chunk = first; chunk <= last && !spool->has_failed; chunk++) {
        if (to->chunks[chunk] == ABSENT) {
            TRY(fetch_chunk(spool, to, chunk, error));
        }
    }
    for (uint64_t chunk = first; chunk <= last; chunk++) {
        while (to->chunks[chunk] != PRESENT && !spool->has_failed) {
            TRY(wm_monitor_wait(spool->monitor, error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_spool_fetch(wm_spool *spool, wm_source **source, wm_range extent, wm_range wanted,
                         wm_error *error)
{
    wm_os_lock_enter(spool->monitor->lock);
    copy *to = copy_of(spool, *source, extent);
    wm_status status = to ? fetch_chunks(spool, to, wanted, error) : FAIL_MEMORY(error);
    if (!status && !spool->has_failed) {
        *source = &to->source;
    }
    wm_os_lock_leave(spool->monitor->lock);
    return status;
}
