/* Runs a schedule. A task acquires a buffer, fills its tiles, and commits them. */
#include "tensor/reader.h"

#include "base/checked.h"
#include "os/parallel.h"
#include "os/watch.h"
#include "tensor/band.h"
#include "tensor/relay.h"
#include "tensor/schedule.h"

enum {
    STRIPE_UNIT = 64 << 10, /* a shorter read is not worth its system call */
    ENCODED_TILE_SHARE = 16 /* an encoded tile takes at most this fraction of the scratch */
};

typedef struct reader {
    const wm_reading *reading;
    wm_read_options options;
    wm_arena arena;
    wm_schedule schedule;
    wm_kernels kernels;
    wm_worker *workers;
    atomic_uint_least64_t done;
    /* These are NULL where they are not needed. */
    wm_monitor *monitor;
    wm_band *bands[WM_SIDES];
    wm_relay *relay;
} reader;

static wm_status report_progress(reader *self, wm_error *error)
{
    const wm_read_options *options = &self->options;
    bool go_on =
        !options->progress || options->progress(options->progress_context, atomic_load(&self->done),
                                                self->schedule.bytes);
    return go_on ? WM_STATUS_OK : FAIL_CANCELLED(error);
}

static bool go_on(void *context)
{
    return !report_progress(context, NULL);
}

/* For direct I/O, advances a pointer until it has the same alignment as the file offset. */
static uint8_t *aligned_as(uint64_t file_offset, uint8_t *memory)
{
    return memory + (file_offset - (uintptr_t)memory) % WM_OS_BLOCK;
}

static wm_status align_as_file(const wm_tensor *tensor, uint64_t offset, uint8_t **destination,
                               wm_error *error)
{
    int64_t start = -1;
    if (tensor->owner->is_direct) {
        TRY(wm_tensor_offset(tensor, &start, error));
    }
    if (start >= 0) {
        *destination = aligned_as((uint64_t)start + offset, *destination);
    }
    return WM_STATUS_OK;
}

/* Gets a run of one side's bytes, at `destination` unless that is NULL. */
static wm_status get_bytes(const reader *self, size_t request, size_t side, uint64_t offset,
                           size_t size, uint8_t *destination, wm_worker *worker,
                           const uint8_t **data)
{
    const wm_tensor *tensor = wm_side_of(self->reading, request, side);
    if (wm_is_banded(&self->schedule, request, side)) {
        TRY(wm_band_acquire(self->bands[side], tensor, self->schedule.before[request].banded[side],
                            offset, size, worker, data));
        if (destination) {
            *data = memcpy(destination, *data, size);
        }
        return WM_STATUS_OK;
    }
    if (!destination) {
        TRY(wm_worker_alloc(worker, size + self->schedule.slack_bytes, &destination));
        TRY(align_as_file(tensor, offset, &destination, worker->error));
    }
    *data = destination;
    return wm_fill_bytes(tensor, offset, size, destination, worker);
}

/* The bytes that the same values take in another tensor. */
static uint64_t bytes_in(const wm_tensor *other, const wm_tensor *tensor, uint64_t bytes)
{
    const wm_dtype_info *ours = &wm_dtypes[tensor->dtype];
    const wm_dtype_info *theirs = &wm_dtypes[other->dtype];
    return bytes / ours->block_bytes * ours->block_values / theirs->block_values *
           theirs->block_bytes;
}

wm_status wm_encode_tile(const wm_tile *tile, const wm_tensor *encoding, wm_tile_fn consume,
                         void *context)
{
    wm_worker *worker = tile->scratch;
    wm_region held;
    wm_region_at(tile->tensor, tile->offset, tile->size, &held);
    wm_region_pack(&held, tile->tensor->dtype, (uint8_t *)tile->data);
    wm_tiling tiling = wm_tile_by_rows(encoding, worker->capacity / ENCODED_TILE_SHARE);
    uint64_t end = bytes_in(encoding, tile->tensor, tile->offset + tile->size);
    size_t used = worker->used;
    wm_tile part = *tile;
    part.tensor = encoding;
    for (part.offset = bytes_in(encoding, tile->tensor, tile->offset); part.offset < end;
         part.offset += part.size) {
        uint8_t *data;
        part.size = (size_t)wm_min(wm_tile_size(tiling, part.offset), end - part.offset);
        TRY(wm_worker_alloc(worker, part.size, &data));
        worker->held_tensor = tile->tensor;
        worker->held = &held;
        wm_status status = wm_fill_bytes(encoding, part.offset, part.size, data, worker);
        worker->held_tensor = NULL;
        worker->held = NULL;
        TRY(status);
        part.data = data;
        TRY(consume(context, &part, worker->error));
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status run_tile(reader *self, wm_tile *tile, uint8_t *destination)
{
    const wm_reading *reading = self->reading;
    const wm_tensor *partner = wm_side_of(reading, tile->request, 1);
    wm_worker *worker = tile->scratch;
    size_t sizes[WM_SIDES] = {tile->size, 0};
    if (wm_fills_buffers(reading)) {
        destination = (uint8_t *)reading->requests[tile->request].buffer + tile->offset;
    }
    TRY(get_bytes(self, tile->request, 0, tile->offset, tile->size, destination, worker,
                  &tile->data));
    if (partner) {
        sizes[1] = (size_t)bytes_in(partner, tile->tensor, tile->size);
        TRY(get_bytes(self, tile->request, 1, bytes_in(partner, tile->tensor, tile->offset),
                      sizes[1], NULL, worker, &tile->partner_data));
    }
    if (reading->consume) {
        TRY(reading->consume(reading->context, tile, worker->error));
    }
    for (size_t side = 0; side < WM_SIDES; side++) {
        if (wm_is_banded(&self->schedule, tile->request, side)) {
            wm_band_release(self->bands[side], sizes[side]);
        }
    }
    atomic_fetch_add(&self->done, tile->size);
    return WM_STATUS_OK;
}

static wm_status fetch_bundle(const wm_bundle_entry *bundle, wm_worker *worker)
{
    uint8_t *memory;
    bool is_direct = bundle->source->is_direct;
    TRY(wm_worker_alloc(worker, bundle->size + (is_direct ? WM_OS_BLOCK : 0), &memory));
    worker->prefetched.data = is_direct ? aligned_as(bundle->offset, memory) : memory;
    TRY(wm_source_read(bundle->source, bundle->offset, worker->prefetched.data,
                       (size_t)bundle->size, worker->error));
    worker->prefetched.source = bundle->source;
    worker->prefetched.offset = bundle->offset;
    worker->prefetched.size = bundle->size;
    return WM_STATUS_OK;
}

/* The positions in a task's output that one thread fills. */
typedef struct stripe {
    uint64_t start;
    uint64_t end;
} stripe;

static stripe stripe_of(const wm_schedule *schedule, uint64_t task_bytes, uint64_t number)
{
    uint64_t width = wm_round_up(wm_divide_up(task_bytes, schedule->stripes), STRIPE_UNIT);
    return (stripe){number * width, (number + 1) * width};
}

/* Runs the part of a tile that lies in the stripe. The tile starts at `position` in the output. */
static wm_status run_within(reader *self, stripe own, wm_tile tile, uint64_t position,
                            uint8_t *output)
{
    uint64_t start = wm_max(own.start, position);
    uint64_t end = wm_min(own.end, position + tile.size);
    if (start >= end) {
        return WM_STATUS_OK;
    }
    tile.offset += start - position;
    tile.size = (size_t)(end - start);
    return run_tile(self, &tile, output ? output + start : NULL);
}

/* `number` counts the stripes of all tasks. */
static wm_status run_task(reader *self, unsigned worker_number, uint64_t number, wm_error *error)
{
    const wm_schedule *schedule = &self->schedule;
    uint64_t task = number / schedule->stripes;
    wm_worker *worker = &self->workers[worker_number];
    worker->error = error;
    worker->used = 0;
    worker->prefetched.source = NULL;
    size_t request = wm_request_of(schedule, task);
    const wm_bundle_entry *bundle = schedule->bundling ? &schedule->bundling[request] : NULL;
    size_t count = bundle ? bundle->followers + 1 : 1;
    uint64_t offset =
        wm_tile_offset(wm_tiling_of(schedule, request), task - schedule->before[request].tasks);
    uint8_t *destination = NULL;
    wm_segment *segments = NULL;
    if (worker_number == 0) {
        TRY(report_progress(self, error));
    }
    if (self->relay) {
        TRY(wm_relay_acquire(self->relay, task, worker_number == 0, &destination, &segments,
                             error));
        if (count == 1) {
            TRY(align_as_file(wm_side_of(self->reading, request, 0), offset, &destination, error));
        }
    }
    if (count > 1 && bundle->source) {
        TRY(fetch_bundle(bundle, worker));
    }
    size_t used = worker->used;
    uint64_t bytes =
        count > 1 ? bundle->bytes : wm_tile_size(wm_tiling_of(schedule, request), offset);
    stripe own = stripe_of(schedule, bytes, number % schedule->stripes);
    uint64_t position = 0;
    for (size_t i = 0; i < count; i++) {
        if (i) {
            request = schedule->bundling[request].next - 1;
        }
        wm_tile tile = {.tensor = self->reading->requests[request].tensor,
                        .request = request,
                        .offset = offset,
                        .size = wm_tile_size(wm_tiling_of(schedule, request), offset),
                        .worker = worker_number,
                        .scratch = worker};
        worker->used = used;
        TRY(run_within(self, own, tile, position, destination));
        if (segments && own.start == 0) {
            segments[i] = (wm_segment){request, offset, destination + position, tile.size};
        }
        position += tile.size;
    }
    if (self->relay) {
        wm_relay_commit(self->relay, task, count);
    }
    return WM_STATUS_OK;
}

/* A failure wakes the waiting workers. Their WM_STOPPED is dropped, so the cause is reported. */
static wm_status stop_on_error(const reader *self, wm_status status)
{
    if (status && self->monitor) {
        wm_monitor_stop(self->monitor);
    }
    return status == WM_STOPPED ? WM_STATUS_OK : status;
}

static wm_status work(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    return stop_on_error(context, run_task(context, worker, task, error));
}

static wm_status serve_relay(reader *self, wm_error *error)
{
    const wm_schedule *schedule = &self->schedule;
    uint64_t count = wm_task_count(schedule);
    if (!schedule->caller_only_serves) {
        return wm_relay_serve(self->relay, count - 1, error);
    }
    for (uint64_t task = 0; task < count; task++) {
        TRY(report_progress(self, error));
        TRY(wm_relay_serve(self->relay, task, error));
    }
    return WM_STATUS_OK;
}

static wm_status supervise(void *context, wm_error *error)
{
    reader *self = context;
    if (self->relay && wm_task_count(&self->schedule)) {
        return stop_on_error(self, serve_relay(self, error));
    }
    return WM_STATUS_OK;
}

static bool pass_to_receiver(void *context, const wm_segment *segments, size_t count)
{
    const wm_reading *reading = ((const reader *)context)->reading;
    const wm_segment *last = &segments[count - 1];
    size_t size = (size_t)((const uint8_t *)last->data - (const uint8_t *)segments->data);
    return reading->receive(reading->receiver, segments->data, size + last->size);
}

static wm_status make_relay(reader *self, wm_error *error)
{
    const wm_schedule *schedule = &self->schedule;
    wm_ring ring = {.buffer_size = (size_t)wm_min(schedule->tile_bytes, schedule->bytes) +
                                   schedule->slack_bytes,
                    .commit = pass_to_receiver,
                    .context = self};
    if (self->reading->ring) {
        ring = *self->reading->ring;
    }
    ring.depth = schedule->depth;
    self->relay = wm_relay_new(&self->arena, self->monitor, ring, wm_task_count(schedule),
                               schedule->stripes, schedule->largest_bundle);
    TRY_ALLOC(self->relay, error);
    return WM_STATUS_OK;
}

static wm_status set_up_workers(reader *self, wm_error *error)
{
    const wm_schedule *schedule = &self->schedule;
    if (schedule->flags & WM_TENSOR_COMPUTED || self->reading->encodes_tiles) {
        wm_kernels_init(&self->kernels, wm_best_tier());
    }
    self->workers = ARENA_ARRAY(&self->arena, wm_worker, schedule->threads);
    TRY_ALLOC(self->workers, error);
    for (size_t i = 0; i < schedule->threads; i++) {
        self->workers[i] = (wm_worker){.kernels = &self->kernels,
                                       .capacity = schedule->scratch_bytes,
                                       .piece = schedule->piece_bytes};
    }
    bool relays = self->reading->ring || self->reading->receive;
    if (relays || schedule->band_bytes[0] || schedule->band_bytes[1]) {
        self->monitor = wm_monitor_new(&self->arena);
        TRY_ALLOC(self->monitor, error);
    }
    for (size_t side = 0; side < WM_SIDES; side++) {
        if (schedule->band_bytes[side]) {
            self->bands[side] =
                wm_band_new(&self->arena, self->monitor, schedule->threads,
                            schedule->band_bytes[side], (size_t)schedule->tile_bytes);
            TRY_ALLOC(self->bands[side], error);
        }
    }
    if (relays) {
        return make_relay(self, error);
    }
    return WM_STATUS_OK;
}

static wm_status run(reader *self, wm_error *error)
{
    const wm_schedule *schedule = &self->schedule;
    TRY(wm_schedule_make(&self->schedule, &self->arena, self->reading, &self->options, error));
    TRY(set_up_workers(self, error));
    wm_watch watch = {.go_on = go_on, .context = self};
    wm_watcher outer = wm_watcher_now();
    if (schedule->flags & WM_TENSOR_REMOTE && self->options.progress) {
        wm_watcher_swap((wm_watcher){&watch, true});
    }
    wm_supervisor supervisor = {supervise, schedule->caller_only_serves};
    wm_status status = wm_parallel_supervised(wm_task_count(schedule) * schedule->stripes,
                                              schedule->threads, work, supervisor, self, error);
    wm_watcher_swap(outer);
    return status ? status : report_progress(self, error);
}

wm_status wm_read(const wm_reading *reading, const wm_read_options *options, wm_error *error)
{
    reader self = {.reading = reading};
    TRY(wm_options_copy(&self.options, sizeof self.options, options, error));
    wm_status status = run(&self, error);
    for (size_t i = 0; self.workers && i < self.schedule.threads; i++) {
        wm_worker_free(&self.workers[i]);
    }
    wm_arena_free(&self.arena);
    return status;
}
