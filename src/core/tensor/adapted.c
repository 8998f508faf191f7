/* Checks that a weight with an adapter merged in is finite. */
#include "tensor/adapted.h"

#include "dtype/finite.h"
#include "tensor/fill.h"

typedef struct adapted {
    const wm_tensor *values;
    const wm_tensor *base;
} adapted;

static wm_status fill_adapted(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const adapted *self = tensor->detail;
    TRY(wm_fill(self->values, region, worker));
    if (wm_are_finite(region->out, (size_t)wm_region_values(region))) {
        return WM_STATUS_OK;
    }
    return FAIL(
        worker->error, WM_ERR_RANGE,
        "once merged, %.200s has a NaN or an infinity. Lower any --lora-scale or --weights, and "
        "run 'weightmap verify' on each input; if training diverged, take an earlier checkpoint.",
        tensor->name);
}

/* The values need no scratch, but are traversed twice, so they should fit the cache. */
static uint64_t cover_adapted(const wm_tensor *tensor, wm_region *region)
{
    return wm_region_bytes(region, tensor->dtype) / 2;
}

static const wm_tensor_kind kind = {.fill = fill_adapted, .cover = cover_adapted};

wm_status wm_make_adapted(wm_arena *arena, const wm_tensor *values, const wm_tensor *base,
                          wm_tensor **result, wm_error *error)
{
    wm_tensor *floats;
    TRY(wm_make_cast(arena, values, WM_DTYPE_F32, 0, &floats, error));
    TRY(wm_tensor_derive(arena, floats, &kind, WM_DTYPE_F32, values->shape, values->rank, result,
                         error));
    (*result)->detail = wm_arena_copy(arena, &(adapted){floats, base}, sizeof(adapted));
    TRY_ALLOC((*result)->detail, error);
    (*result)->flags |= WM_TENSOR_COMPUTED;
    return WM_STATUS_OK;
}

const wm_tensor *wm_base_of_adapted(const wm_tensor *tensor)
{
    return tensor->kind == &kind ? ((const adapted *)tensor->detail)->base : NULL;
}
