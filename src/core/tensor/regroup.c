/* Splits one axis into two, and merges two into one. With a transposition between them, these give
 * any rearrangement of a tensor. For a stored tensor both are often just other strides. */
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/repack.h"

typedef struct regrouping {
    const wm_tensor *base;
    size_t axis; /* the outer of the two */
} regrouping;

static wm_status derive(wm_arena *arena, const regrouping *self, const wm_tensor_kind *kind,
                        const int64_t *shape, size_t rank, wm_tensor **result, wm_error *error)
{
    TRY(wm_tensor_derive(arena, self->base, kind, self->base->dtype, shape, rank, result, error));
    (*result)->detail = wm_arena_copy(arena, self, sizeof *self);
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}

static wm_status restride(wm_arena *arena, const wm_tensor *base, const int64_t *shape,
                          const int64_t *strides, size_t rank, wm_tensor **result, wm_error *error)
{
    TRY(wm_tensor_derive(arena, base, &wm_stored_kind, base->dtype, shape, rank, result, error));
    (*result)->offset = base->offset;
    return wm_stored_set_strides(arena, *result, strides, error);
}

/* The values from one stride to the next. */
static int64_t unit_along(const wm_tensor *tensor, size_t axis)
{
    return axis + 1 == tensor->rank ? wm_dtypes[tensor->dtype].block_values : 1;
}

/* ---- Splitting ---- */

/* The two axes must be one run of evenly spaced positions in the base. */
static uint64_t cover_split(const wm_tensor *tensor, wm_region *region)
{
    const regrouping *self = tensor->detail;
    wm_axis *outer = &region->axes[self->axis];
    wm_axis *inner = outer + 1;
    if (outer->count > 1 && inner->count > 1) {
        wm_axis_align(outer, 1, tensor->shape[self->axis]);
        *inner = (wm_axis){0, tensor->shape[self->axis + 1], 1, 0};
    }
    return 0;
}

static wm_status fill_split(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const regrouping *self = tensor->detail;
    const wm_axis *outer = &region->axes[self->axis];
    const wm_axis *inner = outer + 1;
    int64_t extent = tensor->shape[self->axis + 1];
    wm_region joined;
    joined.rank = region->rank - 1;
    for (size_t i = 0; i < joined.rank; i++) {
        joined.axes[i] = region->axes[i + (i > self->axis)];
    }
    joined.axes[self->axis] =
        (wm_axis){outer->start * extent + inner->start, outer->count * inner->count,
                  inner->count > 1 ? inner->step : outer->step * extent, 0};
    wm_region_pack(&joined, tensor->dtype, region->out);
    return wm_fill(self->base, &joined, worker);
}

static wm_status repack_split(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    const regrouping *self = tensor->detail;
    TRY(wm_as_q4_0(repacking, self->base, blocks));
    if (!*blocks) {
        return WM_STATUS_OK;
    }
    wm_status status = wm_make_split(repacking->arena, *blocks, self->axis,
                                     tensor->shape[self->axis + 1], blocks, repacking->error);
    return wm_repacked_unless_cut(status, blocks);
}

wm_status wm_make_split(wm_arena *arena, const wm_tensor *base, size_t axis, int64_t inner,
                        wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {
        .fill = fill_split, .cover = cover_split, .repack = repack_split};
    size_t rank = base->rank + 1U;
    if (!base->dtype || wm_tensor_is_ragged(base) || axis >= base->rank || rank > WM_RANK_MAX ||
        inner <= 0 || base->shape[axis] % inner || inner % unit_along(base, axis)) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s is %s %s, and its axis %zu cannot be cut into runs of %" PRId64
                    ". Check that the config belongs to these weights.",
                    base->name, wm_tensor_dtype_name(base),
                    wm_format_shape(base->shape, base->rank).text, axis, inner);
    }
    int64_t shape[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        shape[i] = base->shape[i - (i > axis)];
    }
    shape[axis] /= inner;
    shape[axis + 1] = inner;
    if (base->kind != &wm_stored_kind || !base->bytes) {
        return derive(arena, &(regrouping){base, axis}, &kind, shape, rank, result, error);
    }
    int64_t strides[WM_RANK_MAX];
    wm_stored_strides(base, strides);
    memmove(strides + axis + 1, strides + axis, (base->rank - axis) * sizeof *strides);
    strides[axis] *= inner / unit_along(base, axis);
    return restride(arena, base, shape, strides, rank, result, error);
}

/* ---- Merging ---- */

/* A range of the merged axis is part of a run, some whole runs, and part of another. */
static wm_status fill_merged(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const regrouping *self = tensor->detail;
    const wm_axis *merged = &region->axes[self->axis];
    int64_t extent = self->base->shape[self->axis + 1];
    int64_t unit = unit_along(tensor, self->axis);
    wm_region piece;
    piece.rank = region->rank + 1;
    for (size_t i = 0; i < piece.rank; i++) {
        piece.axes[i] = region->axes[i - (i > self->axis)];
    }
    for (int64_t done = 0; done < merged->count;) {
        int64_t position = merged->start + done * merged->step;
        int64_t within = position % extent;
        int64_t left = merged->count - done;
        int64_t count =
            (int64_t)wm_min((uint64_t)left, (uint64_t)((extent - 1 - within) / merged->step + 1));
        int64_t runs = count == extent && merged->step == 1 ? left / extent : 1;
        piece.out = region->out + done / unit * merged->stride;
        piece.axes[self->axis] =
            (wm_axis){position / extent, runs, 1, extent / unit * merged->stride};
        piece.axes[self->axis + 1] = (wm_axis){within, count, merged->step, merged->stride};
        TRY(wm_fill(self->base, &piece, worker));
        done += runs * count;
    }
    return WM_STATUS_OK;
}

static wm_status repack_merged(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    const regrouping *self = tensor->detail;
    TRY(wm_as_q4_0(repacking, self->base, blocks));
    if (!*blocks) {
        return WM_STATUS_OK;
    }
    return wm_make_merged(repacking->arena, *blocks, self->axis, blocks, repacking->error);
}

wm_status wm_make_merged(wm_arena *arena, const wm_tensor *base, size_t axis, wm_tensor **result,
                         wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_merged, .repack = repack_merged};
    size_t rank = base->rank - 1U;
    int64_t shape[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        shape[i] = base->shape[i + (i > axis)];
    }
    shape[axis] = base->shape[axis] * base->shape[axis + 1];
    if (base->kind == &wm_stored_kind && base->bytes) {
        int64_t strides[WM_RANK_MAX];
        wm_stored_strides(base, strides);
        int64_t run = base->shape[axis + 1] / unit_along(base, axis + 1) * strides[axis + 1];
        if (strides[axis] == run) {
            memmove(strides + axis, strides + axis + 1, (rank - axis) * sizeof *strides);
            return restride(arena, base, shape, strides, rank, result, error);
        }
    }
    return derive(arena, &(regrouping){base, axis}, &kind, shape, rank, result, error);
}
