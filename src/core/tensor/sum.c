/* The sum of two tensors, in F32. */
#include "base/bytes.h"
#include "tensor/fill.h"

typedef struct sum {
    const wm_tensor *first;
    const wm_tensor *second;
} sum;

static uint64_t cover_sum(const wm_tensor *tensor, wm_region *region)
{
    return wm_region_bytes(region, tensor->dtype);
}

static wm_status fill_sum(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const sum *self = tensor->detail;
    wm_region second;
    wm_region_copy(&second, region);
    TRY(wm_fill(self->first, region, worker));
    TRY(wm_fill_scratch(self->second, &second, worker));
    size_t bytes = (size_t)wm_region_bytes(region, WM_DTYPE_F32);
    for (size_t at = 0; at < bytes; at += sizeof(float)) {
        wm_store_float(region->out + at,
                       wm_load_float(region->out + at) + wm_load_float(second.out + at));
    }
    return WM_STATUS_OK;
}

wm_status wm_make_sum(wm_arena *arena, const wm_tensor *first, const wm_tensor *second,
                      wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_sum, .cover = cover_sum};
    wm_tensor *terms[2];
    TRY(wm_make_cast(arena, first, WM_DTYPE_F32, 0, &terms[0], error));
    TRY(wm_make_cast(arena, second, WM_DTYPE_F32, 0, &terms[1], error));
    TRY(wm_tensor_derive(arena, terms[0], &kind, WM_DTYPE_F32, first->shape, first->rank, result,
                         error));
    (*result)->detail = wm_arena_copy(arena, &(sum){terms[0], terms[1]}, sizeof(sum));
    TRY_ALLOC((*result)->detail, error);
    wm_tensor_add_input(*result, terms[1]);
    return WM_STATUS_OK;
}
