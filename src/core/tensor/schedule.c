/* All of the reader's tuning. */
#include "tensor/schedule.h"

#include "base/checked.h"
#include "os/parallel.h"
#include "tensor/band.h"

enum {
    DEFAULT_BUDGET = 16 << 20, /* for each thread */
    MIN_BUDGET = 64 << 10,
    MIN_BUDGET_FOR_BANDS = 4 << 20,
    BYTES_PER_THREAD = 1 << 20,  /* less is read faster than a thread starts */
    COPIED_PER_THREAD = 4 << 20, /* the same, for a plain copy into the caller's buffer */
    BUFFER_TILE = 8 << 20,       /* so large that threads seldom contend for one huge page */
    TRANSPOSED_TILE = 64 << 20,
    STAGED_TILE = 1 << 20,
    PIECE = 256 << 10, /* with its output, it fits in a second-level cache */
    /* For high-latency reads, remote or direct. While some threads wait, the others work. */
    HIGH_LATENCY_PIECE = 4 << 20,
    REMOTE_THREADS = 8,
    DIRECT_THREADS = 16
};

/* For verbatim reads into a ring. They are nearly twice as fast while its buffers stay in the
 * last-level cache, so the threads share a few buffers. */
enum {
    STRIPE = 512 << 10,
    MAX_STRIPES = 64,
    SPARE_BUFFERS = 2,       /* beyond those being filled, so that a slow thread stalls no other */
    THREADS_TO_SPARE_ONE = 8 /* for serving: a ring stands still while the calling thread reads */
};

const wm_tensor *wm_side_of(const wm_reading *reading, size_t request, size_t side)
{
    if (!side) {
        return reading->requests[request].tensor;
    }
    return reading->partners ? reading->partners[request] : NULL;
}

bool wm_fills_buffers(const wm_reading *reading)
{
    return !reading->consume && !reading->ring && !reading->receive;
}

size_t wm_request_of(const wm_schedule *schedule, uint64_t task)
{
    size_t low = 0;
    for (size_t high = schedule->reading->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (schedule->before[middle].tasks <= task) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

/* In the caller's buffer a tile can be as large as a band, so a band is needed there only for its
 * spool. */
static bool wants_band(const wm_reading *reading, const wm_tensor *tensor)
{
    return tensor->transposed &&
           (!wm_fills_buffers(reading) || tensor->flags & WM_TENSOR_REMOTE ||
            tensor->owner->is_direct || (tensor->source && tensor->source->is_sequential));
}

wm_tiling wm_tiling_of(const wm_schedule *schedule, size_t request)
{
    const wm_reading *reading = schedule->reading;
    const wm_tensor *tensor = wm_side_of(reading, request, 0);
    uint64_t bytes = schedule->tile_bytes;
    /* A plain tensor can be cut anywhere, but a quantiser works on whole rows. */
    bool needs_rows = reading->encodes_tiles && tensor->dtype && !wm_tensor_is_ragged(tensor);
    if (reading->is_even || (wm_tensor_is_plain(tensor) && !needs_rows)) {
        return wm_tile_evenly(tensor,
                              wm_even_values(tensor, wm_side_of(reading, request, 1), bytes));
    }
    if (tensor->transposed && tensor->bytes && !wants_band(reading, tensor)) {
        bytes = wm_min(wm_max(wm_band_bytes(tensor, 1), TRANSPOSED_TILE), schedule->balanced_bytes);
    }
    return wm_tile_by_rows(tensor, bytes);
}

/* Totals the requests' bytes and flags. True if any tensor wants a band. */
static bool scan_requests(wm_schedule *self)
{
    const wm_reading *reading = self->reading;
    bool has_bands = false;
    for (size_t i = 0; i < reading->count; i++) {
        self->bytes += reading->requests[i].tensor->bytes;
        for (size_t side = 0; side < WM_SIDES && wm_side_of(reading, i, side); side++) {
            const wm_tensor *tensor = wm_side_of(reading, i, side);
            self->flags |= tensor->flags;
            has_bands = has_bands || wants_band(reading, tensor);
            if (tensor->owner->is_direct) {
                self->slack_bytes = WM_OS_BLOCK;
            }
        }
    }
    return has_bands;
}

static bool is_high_latency(const wm_schedule *self)
{
    return self->flags & WM_TENSOR_REMOTE || self->slack_bytes;
}

static bool only_copies(const wm_schedule *self)
{
    const wm_reading *reading = self->reading;
    bool copies = (wm_fills_buffers(reading) || reading->ring) && !is_high_latency(self);
    for (size_t i = 0; copies && i < reading->count; i++) {
        copies = wm_tensor_is_verbatim(reading->requests[i].tensor);
    }
    return copies;
}

static void choose_threads(wm_schedule *self, unsigned wanted, uint64_t budget)
{
    const wm_reading *reading = self->reading;
    if (!wanted && reading->count) {
        wanted = reading->requests[0].tensor->owner->threads;
    }
    if (!wanted && is_high_latency(self)) {
        wanted = (unsigned)wm_max(wm_os_core_count(),
                                  self->flags & WM_TENSOR_REMOTE ? REMOTE_THREADS : DIRECT_THREADS);
    }
    bool copies = only_copies(self);
    uint64_t useful = self->bytes / (copies ? COPIED_PER_THREAD : BYTES_PER_THREAD) +
                      (is_high_latency(self) ? reading->count : 1);
    if (budget) {
        useful = wm_min(useful, budget / MIN_BUDGET);
    }
    uint64_t stripes = 1;
    if (reading->ring) {
        stripes = copies ? wm_min(wm_max(reading->ring->buffer_size / STRIPE, 1), MAX_STRIPES) : 1;
        useful = wm_min(useful, reading->ring->depth * stripes);
    }
    /* Counting the cores costs more than a small read does. */
    self->threads = (unsigned)(useful > 1 ? wm_min(wm_thread_count(wanted), useful) : useful);
    self->stripes = self->threads > 1 ? (unsigned)stripes : 1;
    self->caller_only_serves = self->stripes > 1 && self->threads >= THREADS_TO_SPARE_ONE;
}

/* `share` is the memory of one thread. */
static void choose_tiles(wm_schedule *self, uint64_t share)
{
    const wm_reading *reading = self->reading;
    self->piece_bytes = is_high_latency(self) ? HIGH_LATENCY_PIECE : PIECE;
    self->balanced_bytes = self->threads > 1 ? self->bytes / self->threads / 2 : UINT64_MAX;
    self->depth = self->threads > 1 ? 4 * self->threads : 1;
    if (wm_fills_buffers(reading)) {
        self->tile_bytes = wm_min(
            wm_max(self->balanced_bytes, is_high_latency(self) ? STAGED_TILE : 0), BUFFER_TILE);
    } else if (reading->ring) {
        self->tile_bytes = wm_min(reading->ring->buffer_size - self->slack_bytes, GIB);
        if (self->stripes > 1) {
            self->depth = (uint32_t)wm_divide_up(self->threads, self->stripes) + SPARE_BUFFERS;
        }
        self->depth = (uint32_t)wm_min(self->depth, reading->ring->depth);
    } else {
        /* A tile shrinks as it is encoded, and a guided quantiser has set-up work for each. */
        bool is_large = is_high_latency(self) || reading->encodes_tiles;
        self->tile_bytes = wm_min(is_large ? HIGH_LATENCY_PIECE : STAGED_TILE, share / 4);
    }
    if (reading->receive) {
        share /= 2;
        self->depth = (uint32_t)wm_min(self->depth, share / self->tile_bytes * self->threads);
    }
    self->scratch_bytes = (size_t)share;
}

static wm_status find_bundles(wm_schedule *self, wm_arena *arena, wm_error *error)
{
    const wm_reading *reading = self->reading;
    bool shares_buffers = reading->ring || reading->receive;
    self->largest_bundle = 1;
    /* A bundle's members must be one tile each, which a wider partner could undo. */
    if (reading->count < 2 || reading->partners || !(is_high_latency(self) || shares_buffers)) {
        return WM_STATUS_OK;
    }
    self->bundling = ARENA_ARRAY(arena, wm_bundle_entry, reading->count);
    TRY_ALLOC(self->bundling, error);
    if (is_high_latency(self)) {
        TRY(wm_bundle_by_offset(arena, reading->requests, reading->count,
                                wm_min(self->tile_bytes, self->scratch_bytes / 8),
                                shares_buffers ? self->tile_bytes : UINT64_MAX, self->bundling,
                                error));
    } else {
        wm_bundle_in_order(reading->requests, reading->count, self->tile_bytes, self->bundling);
    }
    for (size_t i = 0; i < reading->count; i++) {
        self->largest_bundle =
            (size_t)wm_max(self->largest_bundle, self->bundling[i].followers + 1);
    }
    return WM_STATUS_OK;
}

static void count_tasks(wm_schedule *self, uint64_t largest_band)
{
    const wm_reading *reading = self->reading;
    for (size_t i = 0; i < reading->count; i++) {
        uint64_t tiles =
            self->bundling && self->bundling[i].follows ? 0 : wm_tiling_of(self, i).count;
        wm_prefix_sum *sum = &self->before[i + 1];
        *sum = self->before[i];
        sum->tasks += tiles;
        for (size_t side = 0; side < WM_SIDES && tiles > 1; side++) {
            const wm_tensor *tensor = wm_side_of(reading, i, side);
            if (tensor && largest_band > self->tile_bytes && wants_band(reading, tensor)) {
                /* With twice its size, a tensor is one band however its rows are rounded. */
                uint64_t bytes = wm_min(wm_band_bytes(tensor, self->threads), 2 * tensor->bytes);
                sum->banded[side] += tensor->bytes;
                self->band_bytes[side] = (size_t)wm_max(
                    self->band_bytes[side], wm_min(bytes, largest_band - self->tile_bytes));
            }
        }
    }
}

wm_status wm_schedule_make(wm_schedule *schedule, wm_arena *arena, const wm_reading *reading,
                           const wm_read_options *options, wm_error *error)
{
    uint64_t budget = options->memory_budget;
    if (budget && budget < MIN_BUDGET) {
        return FAIL(error, WM_ERR_ARGUMENT, "the memory budget must be at least 64 KiB");
    }
    *schedule = (wm_schedule){.reading = reading};
    uint64_t for_bands = budget ? 0 : UINT64_MAX;
    if (scan_requests(schedule) && budget >= MIN_BUDGET_FOR_BANDS) {
        for_bands = budget / 2;
        budget -= for_bands;
    }
    choose_threads(schedule, options->threads, budget);
    choose_tiles(schedule,
                 budget ? wm_min(budget / schedule->threads, DEFAULT_BUDGET) : DEFAULT_BUDGET);
    TRY(find_bundles(schedule, arena, error));
    schedule->before = ARENA_ARRAY(arena, wm_prefix_sum, (uint64_t)reading->count + 1);
    TRY_ALLOC(schedule->before, error);
    count_tasks(schedule, for_bands >= 2 * schedule->tile_bytes ? for_bands : 0);
    return WM_STATUS_OK;
}
