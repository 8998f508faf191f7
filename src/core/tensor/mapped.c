/* An elementwise function. The result is F32. */
#include <math.h>

#include "base/bytes.h"
#include "tensor/fill.h"

typedef struct mapped {
    const wm_tensor *values;
    wm_function function;
} mapped;

static float evaluate(wm_function function, float value)
{
    switch (function.kind) {
    case WM_FUNCTION_NEGATIVE_EXP:
        return (float)-exp((double)value);
    case WM_FUNCTION_LOG_OF_NEGATIVE:
        return (float)log(-(double)value);
    default:
        return value * function.factor + function.addend;
    }
}

/* The values need no scratch, but are traversed twice, so they should fit the cache. */
static uint64_t cover_mapped(const wm_tensor *tensor, wm_region *region)
{
    return wm_region_bytes(region, tensor->dtype) / 2;
}

static wm_status fill_mapped(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const mapped *self = tensor->detail;
    TRY(wm_fill(self->values, region, worker));
    const uint8_t *end = region->out + wm_region_bytes(region, WM_DTYPE_F32);
    for (uint8_t *at = region->out; at < end; at += sizeof(float)) {
        wm_store_float(at, evaluate(self->function, wm_load_float(at)));
    }
    return WM_STATUS_OK;
}

wm_status wm_make_mapped(wm_arena *arena, const wm_tensor *base, wm_function function,
                         wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_mapped, .cover = cover_mapped};
    wm_tensor *values;
    TRY(wm_make_cast(arena, base, WM_DTYPE_F32, 0, &values, error));
    TRY(wm_tensor_derive(arena, values, &kind, WM_DTYPE_F32, base->shape, base->rank, result,
                         error));
    (*result)->detail = wm_arena_copy(arena, &(mapped){values, function}, sizeof(mapped));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}
