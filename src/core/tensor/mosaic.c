/* Each box fills its intersection with a region. Boxes outside the region are not read. */
#include "tensor/mosaic.h"

#include "base/checked.h"
#include "tensor/fill.h"

typedef struct mosaic {
    const wm_box *boxes;
    size_t count;
} mosaic;

/* How many of an axis's positions lie before `edge`. */
static int64_t count_before(const wm_axis *axis, int64_t edge)
{
    if (edge <= axis->start) {
        return 0;
    }
    return (int64_t)wm_min((uint64_t)axis->count,
                           (uint64_t)((edge - 1 - axis->start) / axis->step + 1));
}

/* False if the box has none of the region. */
static bool clip(const wm_region *region, const wm_box *box, wm_region *inside)
{
    inside->out = region->out;
    inside->rank = region->rank;
    for (size_t i = 0; i < region->rank; i++) {
        const wm_axis *axis = &region->axes[i];
        int64_t first = count_before(axis, box->start[i]);
        int64_t end = count_before(axis, box->start[i] + box->tensor->shape[i]);
        if (first == end) {
            return false;
        }
        inside->out += first * axis->stride;
        inside->axes[i] = (wm_axis){axis->start + first * axis->step - box->start[i], end - first,
                                    axis->step, axis->stride};
    }
    return true;
}

static wm_status fill_mosaic(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const mosaic *self = tensor->detail;
    for (size_t i = 0; i < self->count; i++) {
        wm_region inside;
        if (clip(region, &self->boxes[i], &inside)) {
            TRY(wm_fill(self->boxes[i].tensor, &inside, worker));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_make_mosaic(wm_arena *arena, const wm_box *boxes, size_t count, const int64_t *shape,
                         wm_tensor **whole, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_mosaic};
    const wm_tensor *first = boxes[0].tensor;
    mosaic *detail = ARENA_NEW(arena, mosaic);
    TRY_ALLOC(detail, error);
    *detail = (mosaic){boxes, count};
    TRY(wm_tensor_derive(arena, first, &kind, first->dtype, shape, first->rank, whole, error));
    (*whole)->detail = detail;
    for (size_t i = 1; i < count; i++) {
        wm_tensor_add_input(*whole, boxes[i].tensor);
    }
    return WM_STATUS_OK;
}
