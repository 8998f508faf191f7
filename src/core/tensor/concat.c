/* Tensors joined along one axis. Each part fills its own range of the output. */
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/repack.h"

typedef struct concat {
    size_t axis;
    size_t count;
    const wm_tensor *const *parts;
} concat;

static wm_status fill_concat(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const concat *self = tensor->detail;
    int64_t unit = self->axis + 1 == tensor->rank ? wm_dtypes[tensor->dtype].block_values : 1;
    wm_region piece;
    wm_region_copy(&piece, region);
    wm_axis *axis = &piece.axes[self->axis];
    int64_t left = axis->count;
    for (size_t i = 0; left > 0; i++) {
        int64_t extent = self->parts[i]->shape[self->axis];
        if (axis->start < extent) {
            axis->count = (int64_t)wm_min((uint64_t)left,
                                          (uint64_t)((extent - 1 - axis->start) / axis->step + 1));
            TRY(wm_fill(self->parts[i], &piece, worker));
            left -= axis->count;
            if (left) {
                piece.out += axis->count / unit * axis->stride;
                axis->start += axis->count * axis->step;
            }
        }
        axis->start -= extent;
    }
    return WM_STATUS_OK;
}

static bool can_join(const wm_tensor *a, const wm_tensor *b, size_t axis)
{
    bool alike = a->dtype && a->dtype == b->dtype && a->rank == b->rank && axis < a->rank &&
                 !wm_tensor_is_ragged(b);
    for (size_t i = 0; alike && i < a->rank; i++) {
        alike = i == axis || a->shape[i] == b->shape[i];
    }
    return alike;
}

static wm_status repack_concat(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks)
{
    const concat *self = tensor->detail;
    const wm_tensor **parts = ARENA_ARRAY(repacking->arena, const wm_tensor *, self->count);
    TRY_ALLOC(parts, repacking->error);
    for (size_t i = 0; i < self->count; i++) {
        wm_tensor *part;
        TRY(wm_as_q4_0(repacking, self->parts[i], &part));
        if (!part) {
            return WM_STATUS_OK;
        }
        parts[i] = part;
    }
    return wm_make_concat(repacking->arena, parts, self->count, self->axis, blocks,
                          repacking->error);
}

wm_status wm_make_concat(wm_arena *arena, const wm_tensor *const *parts, size_t count, size_t axis,
                         wm_tensor **joined, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_concat, .repack = repack_concat};
    const wm_tensor *first = parts[0];
    uint64_t extent = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *part = parts[i];
        if (!can_join(first, part, axis) || !wm_add(extent, (uint64_t)part->shape[axis], &extent)) {
            return FAIL(error, WM_ERR_FORMAT,
                        "cannot join %.200s (%s %s) and %.200s (%s %s) of %s along axis %zu. Check "
                        "that the files belong to one model.",
                        first->name, wm_tensor_dtype_name(first),
                        wm_format_shape(first->shape, first->rank).text, part->name,
                        wm_tensor_dtype_name(part), wm_format_shape(part->shape, part->rank).text,
                        part->source ? part->source->name : "several files", axis);
        }
    }
    int64_t shape[WM_RANK_MAX];
    memcpy(shape, first->shape, first->rank * sizeof *shape);
    shape[axis] = (int64_t)extent;
    concat *detail = ARENA_NEW(arena, concat);
    TRY_ALLOC(detail, error);
    *detail = (concat){axis, count, wm_arena_copy(arena, parts, count * sizeof *parts)};
    TRY_ALLOC(detail->parts, error);
    TRY(wm_tensor_derive(arena, first, &kind, first->dtype, shape, first->rank, joined, error));
    (*joined)->detail = detail;
    for (size_t i = 1; i < count; i++) {
        wm_tensor_add_input(*joined, parts[i]);
    }
    return WM_STATUS_OK;
}
