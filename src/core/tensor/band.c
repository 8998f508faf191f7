/* The band is refilled once all of its tiles are released, by the workers that wait for it. */
#include "tensor/band.h"

#include "base/checked.h"
#include "tensor/tiles.h"

enum {
    MIN_BAND = 16 << 20,
    BAND_PER_THREAD = 4 << 20,
    MAX_BAND = 256 << 20,
    PART_VALUES = 512 << 10,
    MIN_WHOLE_ROWS = 128 /* in a part */
};

#define MAX_SPOOL (4 * GIB)

/* All fields are guarded by the monitor's lock. */
struct wm_band {
    wm_monitor *monitor;
    wm_spool *spool;
    uint8_t *memory;
    unsigned threads;
    size_t max_bytes;
    size_t capacity;
    uint64_t start; /* the positions that are in memory */
    uint64_t end;
    uint64_t released;
    /* The refill in progress. */
    const wm_tensor *tensor;
    wm_region region;
    uint64_t parts; /* a power of two */
    uint64_t parts_begun;
    uint64_t parts_done;
};

uint64_t wm_band_bytes(const wm_tensor *tensor, unsigned threads)
{
    uint64_t rows = tensor->flags & WM_TENSOR_REVERSED
                        ? (uint64_t)tensor->shape[0]
                        : wm_tensor_value_count(tensor) / (uint64_t)tensor->shape[tensor->rank - 1];
    uint64_t row_bytes = wm_min(tensor->bytes / rows, MAX_BAND);
    uint64_t least = wm_max(MIN_BAND, (uint64_t)threads * BAND_PER_THREAD);
    return wm_min(wm_max(row_bytes << tensor->transposed, least), MAX_BAND);
}

static void free_memory(void *resource)
{
    wm_band *band = resource;
    wm_buffer_free(band->memory, band->capacity);
}

wm_band *wm_band_new(wm_arena *arena, wm_monitor *monitor, unsigned threads, size_t max_bytes,
                     size_t tile_bytes)
{
    wm_band *band = ARENA_NEW(arena, wm_band);
    if (!band || !wm_arena_defer(arena, free_memory, band)) {
        return NULL;
    }
    band->monitor = monitor;
    band->threads = threads;
    band->max_bytes = max_bytes;
    band->capacity = max_bytes + tile_bytes;
    band->spool = wm_spool_new(arena, monitor);
    band->memory = wm_buffer_alloc(band->capacity);
    return band->spool && band->memory ? band : NULL;
}

/* Keeps the bytes from `position` on, and divides the next rows into parts to fill. */
static void start_refill(wm_band *self, const wm_tensor *tensor, uint64_t origin, uint64_t position)
{
    size_t kept = (size_t)(self->end - position);
    memmove(self->memory, self->memory + (position - self->start), kept);
    self->start = position;
    if (self->end == origin || wm_spool_bytes(self->spool) > MAX_SPOOL) {
        wm_spool_empty(self->spool);
    }
    uint64_t offset = self->end - origin;
    wm_tiling bands =
        wm_tile_by_rows(tensor, wm_min(wm_band_bytes(tensor, self->threads), self->max_bytes));
    self->tensor = tensor;
    wm_region_at(tensor, offset, wm_tile_size(bands, offset), &self->region);
    wm_region_pack(&self->region, tensor->dtype, self->memory + kept);

    uint64_t part_values = PART_VALUES;
    if (tensor->flags & WM_TENSOR_WHOLE_ROWS) {
        part_values = MIN_WHOLE_ROWS * (uint64_t)tensor->shape[tensor->rank - 1];
    }
    self->parts = 1;
    while (self->parts * part_values < wm_region_values(&self->region)) {
        self->parts *= 2;
    }
    self->parts_begun = self->parts_done = 0;
}

/* Each bit of a part's number chooses a half. */
static wm_status fill_part(const wm_band *self, uint64_t number, wm_worker *worker)
{
    wm_region part;
    wm_region_copy(&part, &self->region);
    for (uint64_t bit = self->parts / 2; bit; bit /= 2) {
        size_t axis = wm_axis_to_halve(self->tensor, &part);
        bool is_small = wm_region_values(&part) <= PART_VALUES / 2;
        if (axis < part.rank && !is_small) {
            wm_region_halve(&part, self->tensor->dtype, axis, number & bit);
        } else if (number & bit) {
            return WM_STATUS_OK;
        }
    }
    worker->spool = self->spool;
    wm_status status = wm_fill(self->tensor, &part, worker);
    worker->spool = NULL;
    return status;
}

/* Called with the lock held, and releases it while filling. */
static wm_status fill_next_part(wm_band *self, wm_worker *worker)
{
    uint64_t number = self->parts_begun++;
    wm_os_lock_leave(self->monitor->lock);
    wm_status status = fill_part(self, number, worker);
    wm_os_lock_enter(self->monitor->lock);
    if (!status && ++self->parts_done == self->parts) {
        self->end += wm_region_bytes(&self->region, self->tensor->dtype);
        wm_os_lock_wake_all(self->monitor->lock);
    }
    return status;
}

wm_status wm_band_acquire(wm_band *band, const wm_tensor *tensor, uint64_t origin, uint64_t offset,
                          size_t size, wm_worker *worker, const uint8_t **data)
{
    uint64_t position = origin + offset;
    wm_status status = WM_STATUS_OK;
    wm_os_lock_enter(band->monitor->lock);
    while (!status && band->end < position + size) {
        if (band->parts_begun < band->parts && !band->monitor->is_stopped) {
            status = fill_next_part(band, worker);
        } else if (band->parts_done == band->parts && band->released == position) {
            start_refill(band, tensor, origin, position);
            wm_os_lock_wake_all(band->monitor->lock);
        } else {
            status = wm_monitor_wait(band->monitor, worker->error);
        }
    }
    if (!status) {
        *data = band->memory + (position - band->start);
    }
    wm_os_lock_leave(band->monitor->lock);
    return status;
}

void wm_band_release(wm_band *band, size_t size)
{
    wm_os_lock_enter(band->monitor->lock);
    band->released += size;
    wm_os_lock_wake_all(band->monitor->lock);
    wm_os_lock_leave(band->monitor->lock);
}
