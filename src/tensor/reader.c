/* Threads, the memory budget and progress. */
#include "tensor/reader.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "base/checked.h"
#include "os/parallel.h"
#include "os/watch.h"
#include "tensor/bundles.h"
#include "tensor/tiles.h"

enum {
    USUAL_BUDGET = 16 << 20, /* for each thread */
    LEAST_BUDGET = 64 << 10,
    PIECE = 256 << 10,      /* with its output, it fits in a second-level cache */
    DIRECT_TILE = 8 << 20,  /* so large that threads seldom meet on one huge page */
    TURNED_TILE = 32 << 20, /* its rows are columns of the file, so wider reads waste less */
    STAGED_TILE = 1 << 20,
    REMOTE_PIECE = 4 << 20,
    REMOTE_THREADS = 8,          /* while some wait for the network, the others work */
    BYTES_FOR_A_THREAD = 1 << 20 /* less is done sooner than a thread starts */
};

typedef enum delivery {
    TO_BUFFERS,
    TO_CONSUMER,
    TO_WINDOW
} delivery;

typedef struct reader {
    const wm_read_request *requests;
    size_t count;
    const wm_tensor *const *partners;
    bool is_even;
    delivery delivery;
    wm_tile_fn consume;
    void *context;
    wm_read_options options;
    wm_arena arena;
    wm_kernels kernels;
    unsigned threads;
    wm_worker *workers;
    uint64_t tile_bytes;
    wm_watch watch; /* in use if `go_on` is set */
    wm_watcher outer;
    wm_bundling *bundling; /* by request; NULL if nothing is remote */
    uint64_t *first_tile;  /* of each request, and then the total */
    uint64_t total;
    atomic_uint_least64_t done;
    uint8_t *window; /* a slot of `tile_bytes` for each tile of the round */
    size_t *window_sizes;
    uint64_t window_start; /* the round's first tile */
} reader;

static wm_tiling tiling_of(const reader *self, size_t request)
{
    const wm_tensor *tensor = self->requests[request].tensor;
    const wm_tensor *partner = self->partners ? self->partners[request] : NULL;
    return self->is_even ? wm_tile_evenly(tensor, wm_even_values(tensor, partner, self->tile_bytes))
                         : wm_tile_by_rows(tensor, self->tile_bytes);
}

static wm_status fill_partner(const reader *self, wm_tile *tile, wm_worker *worker)
{
    const wm_dtype_info *ours = &wm_dtypes[self->requests[tile->request].tensor->dtype];
    const wm_tensor *partner = self->partners[tile->request];
    const wm_dtype_info *theirs = &wm_dtypes[partner->dtype];
    uint64_t offset = tile->offset / ours->block_bytes * ours->block_values / theirs->block_values *
                      theirs->block_bytes;
    uint64_t size = (uint64_t)tile->size / ours->block_bytes * ours->block_values /
                    theirs->block_values * theirs->block_bytes;
    uint8_t *out;
    TRY(wm_worker_take(worker, size, &out));
    tile->partner_data = out;
    return wm_fill_bytes(partner, offset, (size_t)size, out, worker);
}

static size_t request_of(const reader *self, uint64_t tile)
{
    size_t low = 0;
    for (size_t high = self->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (self->first_tile[middle] <= tile) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

static wm_status report(reader *self, wm_error *error)
{
    const wm_read_options *options = &self->options;
    bool go_on = !options->progress || options->progress(options->progress_context,
                                                         atomic_load(&self->done), self->total);
    return go_on ? WM_STATUS_OK : FAIL_CANCELLED(error);
}

static bool go_on(void *context)
{
    return !report(context, NULL);
}

/* `slot` is its place in the window, if there is one. */
static wm_status run_tile(reader *self, wm_tile tile, uint64_t index, uint64_t slot)
{
    wm_worker *worker = &self->workers[tile.worker];
    const wm_read_request *request = &self->requests[tile.request];
    wm_tiling cut = tiling_of(self, tile.request);
    uint64_t first = index % cut.per_line * cut.per_tile; /* NOLINT(*DivideZero): it has a tile */
    tile.offset = (index / cut.per_line * cut.extent + first) * cut.unit_bytes;
    tile.size = (size_t)(wm_min(cut.per_tile, cut.extent - first) * cut.unit_bytes);

    uint8_t *out;
    if (self->delivery == TO_BUFFERS) {
        out = (uint8_t *)request->buffer + tile.offset;
    } else if (self->delivery == TO_WINDOW) {
        out = self->window + slot * self->tile_bytes;
        self->window_sizes[slot] = tile.size;
    } else {
        TRY(wm_worker_take(worker, tile.size, &out));
    }
    TRY(wm_fill_bytes(request->tensor, tile.offset, tile.size, out, worker));
    TRY(self->partners ? fill_partner(self, &tile, worker) : WM_STATUS_OK);
    tile.data = out;
    if (self->delivery == TO_CONSUMER) {
        TRY(self->consume(self->context, &tile, worker->error));
    }
    atomic_fetch_add(&self->done, tile.size);
    return WM_STATUS_OK;
}

/* A task is one tile, or a bundle of tensors that are one tile each. */
static wm_status run_task(void *context, unsigned worker_number, uint64_t task, wm_error *error)
{
    reader *self = context;
    TRY(worker_number == 0 ? report(self, error) : WM_STATUS_OK);
    wm_worker *worker = &self->workers[worker_number];
    worker->error = error;
    worker->used = 0;
    worker->held.source = NULL;
    wm_tile tile = {.request = request_of(self, self->window_start + task),
                    .worker = worker_number};
    const wm_bundling *bundle = self->bundling ? &self->bundling[tile.request] : NULL;
    if (!bundle || !bundle->next) {
        return run_tile(self, tile, self->window_start + task - self->first_tile[tile.request],
                        task);
    }

    TRY(wm_worker_take(worker, bundle->size, &worker->held.data));
    TRY(wm_source_read(bundle->source, bundle->offset, worker->held.data, (size_t)bundle->size,
                       error));
    worker->held.source = bundle->source;
    worker->held.offset = bundle->offset;
    worker->held.size = bundle->size;
    size_t used = worker->used;
    for (size_t next = tile.request + 1; next; next = self->bundling[next - 1].next) {
        tile.request = next - 1;
        worker->used = used;
        TRY(run_tile(self, tile, 0, 0));
    }
    return WM_STATUS_OK;
}

/* Settles the threads, their shares of the budget, and the tiles. */
static wm_status plan(reader *self, const wm_read_options *options, wm_error *error)
{
    TRY(wm_options_copy(&self->options, sizeof self->options, options, error));
    unsigned flags = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->total += self->requests[i].tensor->bytes;
        flags |= self->requests[i].tensor->flags | (self->partners ? self->partners[i]->flags : 0U);
    }
    uint64_t budget = self->options.memory_budget;
    if (budget && budget < LEAST_BUDGET) {
        return FAIL(error, WM_ERR_ARGUMENT, "the memory budget must be at least 64 KiB");
    }
    uint64_t threads = self->options.threads;
    if (!threads && self->count) {
        threads = self->requests[0].tensor->owner->threads;
    }
    bool remote = flags & WM_TENSOR_REMOTE;
    if (remote && self->options.progress) {
        self->watch.go_on = go_on;
        self->watch.context = self;
        self->outer = wm_watcher_swap((wm_watcher){&self->watch, true});
    }
    threads = !threads && remote ? wm_max(wm_os_core_count(), REMOTE_THREADS) : threads;
    threads = wm_min(wm_thread_count((unsigned)threads),
                     (remote ? self->count - 1 : 0) + self->total / BYTES_FOR_A_THREAD + 1);
    self->threads = (unsigned)(budget ? wm_min(threads, budget / LEAST_BUDGET) : threads);
    uint64_t share = budget ? wm_min(budget / self->threads, USUAL_BUDGET) : USUAL_BUDGET;

    if (self->delivery == TO_BUFFERS) {
        uint64_t most = flags & WM_TENSOR_TRANSPOSED ? TURNED_TILE : DIRECT_TILE;
        uint64_t even = self->threads > 1 ? self->total / (2 * (uint64_t)self->threads) : most;
        self->tile_bytes = wm_min(remote ? wm_max(even, STAGED_TILE) : even, most);
    } else {
        self->tile_bytes =
            wm_min(flags & (WM_TENSOR_TRANSPOSED | WM_TENSOR_REMOTE) ? DIRECT_TILE : STAGED_TILE,
                   share / 4);
        share -= self->delivery == TO_WINDOW ? share / 2 : 0;
    }
    if (flags & WM_TENSOR_COMPUTED) {
        wm_kernels_init(&self->kernels, wm_best_tier());
    }

    /* A bundle's members must be one tile each, which a wider partner could undo. */
    if (remote && self->count > 1 && !self->partners) {
        TRY(wm_find_bundles(&self->arena, self->requests, self->count,
                            wm_min(self->tile_bytes, share / 8), &self->bundling, error));
    }

    self->workers = ARENA_ARRAY(&self->arena, wm_worker, self->threads);
    self->first_tile = ARENA_ARRAY(&self->arena, uint64_t, (uint64_t)self->count + 1);
    TRY_ALLOC(self->workers && self->first_tile, error);
    for (size_t i = 0; i < self->threads; i++) {
        self->workers[i] = (wm_worker){.kernels = &self->kernels,
                                       .capacity = (size_t)share,
                                       .piece = remote ? REMOTE_PIECE : PIECE};
    }
    for (size_t i = 0; i < self->count; i++) {
        bool follows = self->bundling && self->bundling[i].follows;
        self->first_tile[i + 1] = self->first_tile[i] + (follows ? 0 : tiling_of(self, i).count);
    }
    return WM_STATUS_OK;
}

static wm_status finish(reader *self, wm_status status, wm_error *error)
{
    if (!status) {
        status = report(self, error);
    }
    if (self->watch.go_on) {
        wm_watcher_swap(self->outer);
    }
    for (size_t i = 0; self->workers && i < self->threads; i++) {
        wm_worker_end(&self->workers[i]);
    }
    wm_arena_free(&self->arena);
    return status;
}

static wm_status run_all(reader *self, const wm_read_options *options, wm_error *error)
{
    wm_status status = plan(self, options, error);
    if (!status) {
        status = wm_parallel(self->first_tile[self->count], self->threads, run_task, self, error);
    }
    return finish(self, status, error);
}

wm_status wm_read_batch(const wm_read_request *requests, size_t count,
                        const wm_read_options *options, wm_error *error)
{
    REQUIRE(requests || !count, "the requests", error);
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *tensor = requests[i].tensor;
        if (!tensor) {
            return FAIL(error, WM_ERR_ARGUMENT, "request %zu has no tensor", i);
        }
        size_t size = requests[i].buffer ? requests[i].size : 0;
        if (size < tensor->bytes) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "%s needs a buffer of %" PRIu64 " bytes, and was given %zu", tensor->name,
                        tensor->bytes, size);
        }
    }
    reader self = {.requests = requests, .count = count, .delivery = TO_BUFFERS};
    wm_status status = run_all(&self, options, error);
    return count ? wm_reword_error(status, error, requests->tensor->owner->wording) : status;
}

wm_status wm_tensor_read(const wm_tensor *tensor, void *buffer, size_t size,
                         const wm_read_options *options, wm_error *error)
{
    wm_read_request request = {tensor, buffer, size};
    return wm_read_batch(&request, 1, options, error);
}

wm_status wm_read_tiles(const wm_read_request *requests, size_t count, wm_tile_fn consume,
                        void *context, const wm_read_options *options, wm_error *error)
{
    reader self = {.requests = requests,
                   .count = count,
                   .delivery = TO_CONSUMER,
                   .consume = consume,
                   .context = context};
    return run_all(&self, options, error);
}

wm_status wm_read_even_tiles(const wm_read_request *requests, const wm_tensor *const *partners,
                             size_t count, wm_tile_fn consume, void *context,
                             const wm_read_options *options, wm_error *error)
{
    reader self = {.requests = requests,
                   .partners = partners,
                   .is_even = true,
                   .count = count,
                   .delivery = TO_CONSUMER,
                   .consume = consume,
                   .context = context};
    return run_all(&self, options, error);
}

/* Fills a window of tiles on all threads, hands it over in order, and goes round again. */
static wm_status stream_rounds(reader *self, wm_stream_fn receive, void *context, wm_error *error)
{
    uint64_t tiles = self->first_tile[1];
    uint64_t slots = wm_min(2 * (uint64_t)self->threads, tiles);
    self->window =
        wm_arena_alloc(&self->arena, (size_t)(slots > 1 ? slots * self->tile_bytes : self->total));
    self->window_sizes = ARENA_ARRAY(&self->arena, size_t, slots);
    TRY_ALLOC(self->window && self->window_sizes, error);
    for (; self->window_start < tiles; self->window_start += slots) {
        uint64_t round = wm_min(slots, tiles - self->window_start);
        TRY(wm_parallel(round, self->threads, run_task, self, error));
        for (size_t i = 0; i < round; i++) {
            if (!receive(context, self->window + i * self->tile_bytes, self->window_sizes[i])) {
                return FAIL_CANCELLED(error);
            }
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_tensor_stream(const wm_tensor *tensor, wm_stream_fn receive, void *context,
                           const wm_read_options *options, wm_error *error)
{
    REQUIRE(tensor, "the tensor", error);
    REQUIRE(receive, "the function that receives", error);
    wm_read_request request = {.tensor = tensor};
    reader self = {.requests = &request, .count = 1, .delivery = TO_WINDOW};
    wm_status status = plan(&self, options, error);
    if (!status) {
        status = stream_rounds(&self, receive, context, error);
    }
    return wm_reword_error(finish(&self, status, error), error, tensor->owner->wording);
}
