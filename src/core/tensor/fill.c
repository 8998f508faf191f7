/* Regions, scratch memory, and the widening and halving that computed kinds share. */
#include "tensor/fill.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "tensor/strided.h"

enum {
    SCRATCH_ALIGNMENT = 64,
    MAX_CACHED = 4,
    MIN_WIDTH = 64 /* columns, of a piece of a transposed tensor */
};

wm_status wm_worker_read(wm_worker *worker, wm_source *source, wm_runs runs, void *buffer)
{
    uint64_t span = (runs.count - 1) * runs.stride + runs.size;
    if (source != worker->prefetched.source || runs.offset < worker->prefetched.offset ||
        !wm_within(runs.offset - worker->prefetched.offset, span, worker->prefetched.size)) {
        return wm_source_gather(source, runs, buffer, worker->error);
    }
    const uint8_t *first = worker->prefetched.data + (runs.offset - worker->prefetched.offset);
    for (size_t i = 0; i < runs.count; i++) {
        memcpy((uint8_t *)buffer + i * runs.size, first + i * runs.stride, runs.size);
    }
    return WM_STATUS_OK;
}

wm_status wm_worker_alloc(wm_worker *worker, uint64_t size, uint8_t **memory)
{
    if (size > worker->capacity - worker->used) {
        return FAIL(worker->error, WM_ERR_MEMORY, "the memory budget is too small for this tensor");
    }
#ifdef WM_SEPARATE_ALLOCATIONS
    if (!worker->used) {
        wm_arena_free(&worker->separate);
    }
    *memory = wm_arena_alloc(&worker->separate, (size_t)size);
    TRY_ALLOC(*memory, worker->error);
#else
    if (!worker->scratch) {
        worker->scratch = malloc(worker->capacity + SCRATCH_ALIGNMENT);
        TRY_ALLOC(worker->scratch, worker->error);
    }
    *memory = worker->scratch + (0 - (uintptr_t)worker->scratch) % SCRATCH_ALIGNMENT + worker->used;
#endif
    worker->used =
        (size_t)wm_min(worker->used + wm_round_up(size, SCRATCH_ALIGNMENT), worker->capacity);
    return WM_STATUS_OK;
}

void wm_region_whole(wm_region *region, const wm_tensor *tensor)
{
    region->out = NULL;
    region->rank = tensor->rank;
    for (size_t i = 0; i < tensor->rank; i++) {
        region->axes[i] = (wm_axis){0, tensor->shape[i], 1, 0};
    }
}

void wm_region_copy(wm_region *copy, const wm_region *region)
{
    memcpy(copy, region, offsetof(wm_region, axes) + region->rank * sizeof(wm_axis));
}

uint64_t wm_region_values(const wm_region *region)
{
    uint64_t values = 1;
    for (size_t i = 0; i < region->rank; i++) {
        values *= (uint64_t)region->axes[i].count;
    }
    return values;
}

uint64_t wm_region_bytes(const wm_region *region, wm_dtype dtype)
{
    return wm_region_values(region) / wm_dtypes[dtype].block_values * wm_dtypes[dtype].block_bytes;
}

/* The values from one stride to the next along an axis. */
static int64_t unit_of(const wm_region *region, size_t axis, wm_dtype dtype)
{
    return axis + 1 == region->rank ? wm_dtypes[dtype].block_values : 1;
}

void wm_region_pack(wm_region *region, wm_dtype dtype, uint8_t *out)
{
    region->out = out;
    int64_t stride = wm_dtypes[dtype].block_bytes;
    for (size_t i = region->rank; i-- > 0;) {
        region->axes[i].stride = stride;
        stride *= region->axes[i].count / unit_of(region, i, dtype);
    }
}

void wm_axis_align(wm_axis *axis, int64_t unit, int64_t extent)
{
    int64_t last = axis->start + (axis->count - 1) * axis->step;
    axis->start -= axis->start % unit;
    axis->count =
        (int64_t)wm_min(wm_round_up((uint64_t)last + 1, (uint64_t)unit), (uint64_t)extent) -
        axis->start;
    axis->step = 1;
}

wm_status wm_fill_scratch(const wm_tensor *tensor, wm_region *region, wm_worker *worker)
{
    uint8_t *memory;
    TRY(wm_worker_alloc(worker, wm_region_bytes(region, tensor->dtype), &memory));
    wm_region_pack(region, tensor->dtype, memory);
    return wm_fill(tensor, region, worker);
}

wm_status wm_fill_floats(const wm_tensor *tensor, wm_region *region, wm_worker *worker,
                         const float **values)
{
    TRY(wm_fill_scratch(tensor, region, worker));
    *values = wm_to_host_floats(region->out, (size_t)wm_region_values(region));
    return WM_STATUS_OK;
}

/* ---- A worker's cache of matrices, newest first ---- */

typedef struct wm_cached_matrix {
    struct wm_cached_matrix *next;
    const wm_tensor *tensor;
    int64_t matrix;
    size_t size;
    float values[];
} wm_cached_matrix;

static void evict_from(wm_cached_matrix **first)
{
    while (*first) {
        wm_cached_matrix *next = (*first)->next;
        free(*first);
        *first = next;
    }
}

wm_status wm_worker_cache_matrix(wm_worker *worker, const wm_tensor *tensor, int64_t matrix,
                                 const float **values)
{
    wm_region region;
    wm_region_whole(&region, tensor);
    if (tensor->rank == 3) {
        region.axes[0] = (wm_axis){matrix, 1, 1, 0};
    }
    uint64_t size = wm_region_bytes(&region, WM_DTYPE_F32);
    uint64_t total = size;
    wm_cached_matrix **end = &worker->cached;
    *values = NULL;
    for (wm_cached_matrix *each = worker->cached; each; each = each->next) {
        if (each->tensor == tensor && each->matrix == matrix) {
            *values = each->values;
            return WM_STATUS_OK;
        }
    }
    if (size > worker->capacity) {
        return WM_STATUS_OK;
    }
    for (size_t count = 1; *end && count < MAX_CACHED && total + (*end)->size <= worker->capacity;
         count++) {
        total += (*end)->size;
        end = &(*end)->next;
    }
    evict_from(end);
    wm_cached_matrix *cached = malloc(sizeof *cached + (size_t)size);
    TRY_ALLOC(cached, worker->error);
    wm_region_pack(&region, WM_DTYPE_F32, (uint8_t *)cached->values);
    wm_status status = wm_fill(tensor, &region, worker);
    if (status) {
        free(cached);
        return status;
    }
    cached->next = worker->cached;
    cached->tensor = tensor;
    cached->matrix = matrix;
    cached->size = (size_t)size;
    worker->cached = cached;
    *values = wm_to_host_floats(cached->values, (size_t)size / 4);
    return WM_STATUS_OK;
}

void wm_worker_free(wm_worker *worker)
{
    free(worker->scratch);
    wm_arena_free(&worker->separate);
    evict_from(&worker->cached);
}

/* ---- Covering and halving ---- */

/* Outer axes are split first, so that rows stay whole. A transposed tensor keeps enough rows for
 * long runs in its source, and is then split by columns. */
size_t wm_axis_to_halve(const wm_tensor *tensor, const wm_region *region)
{
    if (!region->rank) {
        return 0;
    }
    size_t last = region->rank - 1;
    int64_t width = region->axes[last].count;
    bool is_wide = width > unit_of(region, last, tensor->dtype);
    if (tensor->transposed && !(tensor->flags & WM_TENSOR_WHOLE_ROWS) && is_wide &&
        width > MIN_WIDTH && wm_region_values(region) <= (uint64_t)width << tensor->transposed) {
        return last;
    }
    for (size_t i = 0; i < last; i++) {
        size_t axis = tensor->flags & WM_TENSOR_REVERSED ? last - 1 - i : i;
        if (region->axes[axis].count > 1) {
            return axis;
        }
    }
    return is_wide ? last : region->rank;
}

void wm_region_halve(wm_region *region, wm_dtype dtype, size_t axis, bool keeps_second)
{
    /* Cutting at a power of two keeps blocks and groups whole, whatever their size. */
    wm_axis *cut = &region->axes[axis];
    int64_t unit = unit_of(region, axis, dtype);
    int64_t first = unit;
    while (first < cut->count - first) {
        first *= 2;
    }
    if (keeps_second) {
        region->out += first / unit * cut->stride;
        cut->start += first * cut->step;
    }
    cut->count = keeps_second ? cut->count - first : first;
}

static wm_status fill_halves(const wm_tensor *tensor, const wm_region *region, size_t cut,
                             wm_region *half, wm_worker *worker)
{
    for (int side = 0; side < 2; side++) {
        wm_region_copy(half, region);
        wm_region_halve(half, tensor->dtype, cut, side);
        TRY(wm_fill(tensor, half, worker));
    }
    return WM_STATUS_OK;
}

static bool same_placement(const wm_region *region, const wm_region *cover, bool any_row_stride)
{
    for (size_t i = 0; i < region->rank; i++) {
        const wm_axis *a = &region->axes[i];
        const wm_axis *b = &cover->axes[i];
        bool stride_matters = a->count > 1 && (i || !any_row_stride);
        if (a->count != b->count || (stride_matters && a->stride != b->stride)) {
            return false;
        }
    }
    return true;
}

static void copy_from_cover(const wm_region *region, const wm_region *cover, wm_dtype dtype)
{
    wm_strided_copy walk;
    wm_strided_start(&walk, wm_dtypes[dtype].block_bytes, region->out);
    for (size_t i = 0; i < region->rank; i++) {
        const wm_axis *to = &region->axes[i];
        const wm_axis *from = &cover->axes[i];
        int64_t unit = unit_of(region, i, dtype);
        walk.from += (to->start - from->start) / from->step / unit * from->stride;
        wm_strided_add(&walk, to->count / unit, to->step / from->step * from->stride, to->stride);
    }
    wm_strided_coalesce(&walk);
    wm_strided_run(walk.loops, walk.count, walk.run, cover->out + walk.from, walk.to);
}

static wm_status fill_computed(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    wm_region cover;
    wm_region_copy(&cover, region);
    uint64_t needed = tensor->kind->cover(tensor, &cover);
    wm_region_pack(&cover, tensor->dtype, region->out);
    bool in_place = same_placement(region, &cover, tensor->kind->takes_row_stride);
    uint64_t staging = in_place ? 0 : wm_region_bytes(&cover, tensor->dtype);

    size_t cut = wm_axis_to_halve(tensor, region);
    uint64_t budget =
        tensor->transposed ? wm_worker_transpose_budget(worker) : wm_worker_budget(worker);
    /* Packed words are a fraction of their output, so the cache matters less than long reads. */
    if (tensor->transposed && tensor->kind->takes_row_stride && in_place) {
        budget = (worker->capacity - worker->used) / 2;
    }
    if (needed + staging > budget && cut < region->rank) {
        return fill_halves(tensor, region, cut, &cover, worker);
    }
    if (in_place) {
        if (region->rank == 2 && tensor->kind->takes_row_stride) {
            cover.axes[0].stride = region->axes[0].stride;
        }
        return tensor->kind->fill(tensor, &cover, worker);
    }
    TRY(wm_worker_alloc(worker, staging, &cover.out));
    TRY(tensor->kind->fill(tensor, &cover, worker));
    copy_from_cover(region, &cover, tensor->dtype);
    return WM_STATUS_OK;
}

static bool is_inside(const wm_region *region, const wm_region *box)
{
    for (size_t i = 0; i < region->rank; i++) {
        const wm_axis *axis = &region->axes[i];
        int64_t first = axis->start - box->axes[i].start;
        if (first < 0 || first + (axis->count - 1) * axis->step >= box->axes[i].count) {
            return false;
        }
    }
    return true;
}

wm_status wm_fill(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    if (tensor == worker->held_tensor && is_inside(region, worker->held)) {
        copy_from_cover(region, worker->held, tensor->dtype);
        return WM_STATUS_OK;
    }
    size_t used = worker->used;
    wm_status status = tensor->kind->cover ? fill_computed(tensor, region, worker)
                                           : tensor->kind->fill(tensor, region, worker);
    worker->used = used;
    return status;
}
