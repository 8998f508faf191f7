/* A tensor converted to another dtype. Dequantising and quantising are casts too. */
#include "base/checked.h"
#include "dtype/convert.h"
#include "tensor/adapted.h"
#include "tensor/fill.h"

typedef struct cast_detail {
    const wm_tensor *base;
    wm_conversion conversion;
    bool can_be_undone;
} cast_detail;

static uint64_t cover_cast(const wm_tensor *tensor, wm_region *region)
{
    const cast_detail *cast = tensor->detail;
    int64_t block = wm_dtypes[cast->base->dtype].block_values;
    if (block > 1) {
        wm_axis_align(&region->axes[tensor->rank - 1], block, tensor->shape[tensor->rank - 1]);
    }
    return wm_region_bytes(region, cast->base->dtype);
}

static wm_status fill_cast(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const cast_detail *cast = tensor->detail;
    wm_region input;
    wm_region_copy(&input, region);
    TRY(wm_fill_scratch(cast->base, &input, worker));
    if (wm_convert(worker->kernels, cast->conversion, input.out, region->out,
                   (size_t)wm_region_values(region))) {
        return WM_STATUS_OK;
    }
    if (wm_is_blocks(tensor->dtype)) {
        return FAIL(worker->error, WM_ERR_RANGE,
                    "%s has a NaN, an infinity or a value too large for %s. Check the model, or "
                    "choose F32.",
                    tensor->name, wm_dtypes[tensor->dtype].name);
    }
    return FAIL(worker->error, WM_ERR_RANGE,
                "%s has a value that does not fit in %s. Choose a wider dtype%s.", tensor->name,
                wm_dtypes[tensor->dtype].name,
                cast->conversion.saturate ? "" : ", or pass --saturate to clamp it");
}

static const wm_tensor *input_of_cast(const wm_tensor *tensor)
{
    return ((const cast_detail *)tensor->detail)->base;
}

const wm_tensor *wm_before_encoding(const wm_tensor *tensor)
{
    return tensor->kind->input ? wm_before_encoding(tensor->kind->input(tensor)) : tensor;
}

const wm_tensor *wm_before_rounding(const wm_tensor *tensor)
{
    const cast_detail *cast = tensor->detail;
    return tensor->kind->fill == fill_cast && cast->can_be_undone ? cast->base : tensor;
}

/* Where blocks cross the ends of rows, the tensor is cast as one flat row. */
static wm_status cast_ragged(wm_arena *arena, const wm_tensor *base, wm_dtype dtype, uint32_t flags,
                             wm_tensor **cast, wm_error *error)
{
    int64_t length = (int64_t)wm_tensor_value_count(base);
    wm_tensor *row;
    wm_tensor *cast_row;
    TRY(wm_make_reinterpreted(arena, base, base->dtype, &length, 1, &row, error));
    TRY(wm_make_cast(arena, row, dtype, flags, &cast_row, error));
    return wm_make_reshape(arena, cast_row, base->shape, base->rank, cast, error);
}

wm_status wm_make_cast(wm_arena *arena, const wm_tensor *base, wm_dtype dtype, uint32_t flags,
                       wm_tensor **cast, wm_error *error)
{
    static const wm_tensor_kind kind = {
        .fill = fill_cast, .cover = cover_cast, .input = input_of_cast};
    if (dtype == base->dtype) {
        return wm_make_copy(arena, base, cast, error);
    }
    const wm_dtype_info *to = &wm_dtypes[dtype];
    if (!wm_can_convert(base->dtype, dtype)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "cannot cast %s from %s to %s. Its bytes can be had as they are, with --raw.",
                    base->name, wm_tensor_dtype_name(base), to->name);
    }
    if (to->block_values > 1 && (!base->rank || base->shape[base->rank - 1] % to->block_values ||
                                 wm_tensor_is_ragged(base))) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has shape %s, and %s needs rows of whole blocks of %u values. Choose "
                    "another dtype.",
                    base->name, wm_format_shape(base->shape, base->rank).text, to->name,
                    to->block_values);
    }
    if (wm_tensor_is_ragged(base)) {
        return cast_ragged(arena, base, dtype, flags, cast, error);
    }

    cast_detail *detail = ARENA_NEW(arena, cast_detail);
    TRY_ALLOC(detail, error);
    *detail = (cast_detail){base, {base->dtype, dtype, flags & WM_CAST_SATURATE}, false};
    TRY(wm_tensor_derive(arena, base, &kind, dtype, base->shape, base->rank, cast, error));
    (*cast)->detail = detail;
    (*cast)->flags |= WM_TENSOR_COMPUTED;
    return WM_STATUS_OK;
}

wm_status wm_make_rounded(wm_arena *arena, const wm_tensor *sum, wm_dtype dtype, wm_tensor **result,
                          wm_error *error)
{
    TRY(wm_make_cast(arena, sum, dtype, 0, result, error));
    if (dtype != sum->dtype) {
        ((cast_detail *)(*result)->detail)->can_be_undone = true;
    }
    return WM_STATUS_OK;
}
