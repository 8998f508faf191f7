/* The one way that values are read: a tensor fills a region of itself into memory. Stored tensors
 * read their source. The other kinds map the region onto their inputs and fill those,
 * so a slice of any composition reads only what it needs.
 *
 * Whenever a step would need more scratch memory than the worker can spare, the region is halved.
 * That one rule bounds the memory of every composition. */
#ifndef WM_TENSOR_FILL_H
#define WM_TENSOR_FILL_H

#include "dtype/kernels.h"
#include "io/spool.h"
#include "tensor/tensor.h"

/* Positions start, start + step, ... go to memory `stride` bytes apart. The step is positive; a
 * reversed view has a negative stride. For a dtype with blocks of several values, the last axis
 * has whole blocks, a step of 1, and a stride from block to block. */
typedef struct wm_axis {
    int64_t start;
    int64_t count;
    int64_t step;
    int64_t stride;
} wm_axis;

/* Never empty. */
typedef struct wm_region {
    uint8_t *out;
    size_t rank;
    wm_axis axes[WM_RANK_MAX];
} wm_region;

/* Per-thread state. Its scratch memory is a stack. */
typedef struct wm_worker {
    const wm_kernels *kernels;
    wm_error *error;
    uint8_t *scratch;
    wm_arena separate; /* replaces `scratch` under ASan, so that overruns are seen */
    size_t capacity;
    size_t used;
    size_t piece; /* the most that one step should take, so that its data stays in the cache */
    /* A byte range of a source that has been fetched already. */
    struct {
        const wm_source *source;
        uint64_t offset;
        uint64_t size;
        uint8_t *data;
    } prefetched;
    /* A region of a tensor that is in memory already, while it is encoded for several outputs. */
    const wm_tensor *held_tensor;
    const wm_region *held;
    wm_spool *spool; /* while it fills a part of a band */
    /* A cache of small matrices that many tiles need, no larger than the scratch. */
    struct wm_cached_matrix *cached;
} wm_worker;

struct wm_tensor_kind {
    wm_status (*fill)(const wm_tensor *tensor, const wm_region *region, wm_worker *worker);
    /* Computed kinds have this. It grows the region to the nearest one that `fill` can produce,
     * and gives the scratch bytes that it will take. `fill` then gets a packed output. */
    uint64_t (*cover)(const wm_tensor *tensor, wm_region *region);
    /* Casts and quantisers have this: the tensor, of the same shape, whose values they encode. */
    const wm_tensor *(*input)(const wm_tensor *tensor);
    /* Optional: see wm_as_q4_0(), which has set *blocks to NULL. */
    wm_status (*repack)(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks);
    /* The tensor is a matrix, and `fill` accepts any row stride in its output. */
    bool takes_row_stride;
};

wm_status wm_fill(const wm_tensor *tensor, const wm_region *region, wm_worker *worker);

/* Fills the region's values, packed, into fresh scratch, and leaves region->out pointing there.
 * The scratch is given back when the calling kind's `fill` returns. */
wm_status wm_fill_scratch(const wm_tensor *tensor, wm_region *region, wm_worker *worker);

/* The same for an F32 tensor, as the host's floats. */
wm_status wm_fill_floats(const wm_tensor *tensor, wm_region *region, wm_worker *worker,
                         const float **values);
/* A matrix of an F32 tensor of two or three axes, as the host's floats, or NULL if it is too large.
 * It is read only on a cache miss, and is valid until the worker next fills anything. */
wm_status wm_worker_cache_matrix(wm_worker *worker, const wm_tensor *tensor, int64_t matrix,
                                 const float **values);
void wm_worker_free(wm_worker *worker);

wm_status wm_worker_read(wm_worker *worker, wm_source *source, wm_runs runs, void *buffer);
wm_status wm_worker_alloc(wm_worker *worker, uint64_t size, uint8_t **memory);
/* The scratch that one step may use. Half of what is free is kept for its inputs' steps. */
static inline uint64_t wm_worker_budget(const wm_worker *worker)
{
    size_t half = (worker->capacity - worker->used) / 2;
    return half < worker->piece ? half : worker->piece;
}
/* A transposition needs long runs on both sides, which matters more than fitting the cache. */
static inline uint64_t wm_worker_transpose_budget(const wm_worker *worker)
{
    size_t half = (worker->capacity - worker->used) / 2;
    return half < 4 * worker->piece ? half : 4 * worker->piece;
}

void wm_region_whole(wm_region *region, const wm_tensor *tensor);
void wm_region_copy(wm_region *copy, const wm_region *region);
uint64_t wm_region_values(const wm_region *region);
uint64_t wm_region_bytes(const wm_region *region, wm_dtype dtype);
/* Sets row-major strides with no gaps. */
void wm_region_pack(wm_region *region, wm_dtype dtype, uint8_t *out);
/* The axis along which a region is best cut in two, or its rank if it is a single block. */
size_t wm_axis_to_halve(const wm_tensor *tensor, const wm_region *region);
/* Leaves only one of the two halves. */
void wm_region_halve(wm_region *region, wm_dtype dtype, size_t axis, bool keeps_second);
/* Grows an axis to a step of 1 between multiples of `unit`, but not past `extent`. */
void wm_axis_align(wm_axis *axis, int64_t unit, int64_t extent);

#endif
