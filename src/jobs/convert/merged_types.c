/* An adapter changes a weight by far less than the step between two 4-bit levels. Rounding keeps
 * such a change on average only if the base's values are spread evenly between the output's levels.
 * The values of a quantised base are not: they lie on quantisation levels, and the sums round back
 * to those. */
#include "catalog/title.h"
#include "convert/passes.h"
#include "scheme/group.h"
#include "tensor/adapted.h"

wm_status wm_skip_rounding(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    bool saturates = wm_cast_flags(request) && request->route != WM_ROUTE_TO_TRANSFORMERS;
    if (!(request->quantises || request->route == WM_ROUTE_TO_GGUF || request->dtype ||
          saturates)) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_entry *entry = &draft->entries.items[i];
        const wm_tensor *rounded = entry->tensor;
        const wm_tensor *sum = wm_before_rounding(rounded);
        if (sum != rounded) {
            TRY(wm_make_copy(draft->arena, sum, &entry->tensor, error));
            entry->tensor->name = rounded->name;
            entry->tensor->name_size = rounded->name_size;
            entry->tensor->tied_to = rounded->tied_to;
        }
    }
    return WM_STATUS_OK;
}

static bool is_more_typical(const wm_tensor *base, const wm_tensor *other)
{
    if (wm_is_quantised(base) != wm_is_quantised(other)) {
        return wm_is_quantised(base);
    }
    return wm_tensor_value_count(base) > wm_tensor_value_count(other);
}

/* Translation rearranges tensors, which loses their links to their bases. One base then represents
 * all: the largest that is quantised, or else the largest. */
static const wm_tensor *typical_base(const wm_request *request)
{
    const wm_catalog *model = &request->model->catalog;
    const wm_tensor *typical = NULL;
    for (size_t i = 0; request->route == WM_ROUTE_TO_GGUF && i < model->entries.count; i++) {
        const wm_tensor *base =
            wm_base_of_adapted(wm_before_rounding(model->entries.items[i].tensor));
        if (base && (!typical || is_more_typical(base, typical))) {
            typical = base;
        }
    }
    return typical;
}

/* NULL for a tensor that no adapter changed. */
static const wm_tensor *base_of(const wm_tensor *tensor, const wm_tensor *typical)
{
    const wm_tensor *base = wm_base_of_adapted(wm_before_rounding(tensor));
    return base || !(tensor->flags & WM_TENSOR_ADAPTED) ? base : typical;
}

void wm_default_merged_types(const wm_request *request, const wm_catalog *draft, wm_dtype *dtypes)
{
    const wm_tensor *typical = typical_base(request);
    for (size_t i = 0; !request->dtype && i < draft->entries.count; i++) {
        const wm_tensor *tensor = draft->entries.items[i].tensor;
        const wm_tensor *base = base_of(tensor, typical);
        if (!base || (request->route == WM_ROUTE_TO_GGUF && !wm_may_quantise(tensor))) {
            continue;
        }
        if (!wm_is_quantised(base)) {
            dtypes[i] = wm_is_narrow_float(base->dtype) ? WM_DTYPE_BF16 : base->dtype;
        } else if (request->container == WM_CONTAINER_GGUF && wm_may_quantise(tensor)) {
            dtypes[i] = WM_DTYPE_F16;
        }
    }
}

/* Whether at least 70% of a small change survives requantising. Other pairs of types keep as little
 * as 1%, or make the change several times larger. */
static bool keeps_change(const wm_tensor *base, wm_dtype output)
{
    /* The 4-bit groups of GPTQ, AWQ, MLX and bitsandbytes fare as those of Q4_K do. */
    wm_dtype levels = base->flags & WM_TENSOR_LOW_BIT ? WM_DTYPE_Q4_K : base->dtype;
    if (!wm_is_blocks(levels) || !wm_is_blocks(output)) {
        return true;
    }
    switch (levels) {
    case WM_DTYPE_Q8_0:
    case WM_DTYPE_Q6_K:
        return output != levels;
    case WM_DTYPE_Q4_1:
    case WM_DTYPE_Q4_K:
    case WM_DTYPE_Q5_1:
    case WM_DTYPE_Q5_K:
        return output == WM_DTYPE_Q8_0 || output == WM_DTYPE_Q6_K;
    default:
        return output == WM_DTYPE_Q8_0;
    }
}

wm_status wm_check_merged_types(const wm_request *request, wm_catalog *draft,
                                const wm_dtype *dtypes, bool *is_widened, wm_error *error)
{
    const wm_tensor *typical = typical_base(request);
    size_t lossy = SIZE_MAX;
    bool suits_q8_0 = true;
    *is_widened = false;
    for (size_t i = 0; request->container == WM_CONTAINER_GGUF && i < draft->entries.count; i++) {
        const wm_tensor *base = base_of(draft->entries.items[i].tensor, typical);
        if (!base) {
            continue;
        }
        suits_q8_0 &= keeps_change(base, WM_DTYPE_Q8_0);
        *is_widened |= wm_is_blocks(base->dtype) && !wm_is_blocks(dtypes[i]);
        if (lossy == SIZE_MAX && !keeps_change(base, dtypes[i])) {
            lossy = i;
        }
    }
    if (!request->path) {
        return WM_STATUS_OK;
    }
    if (lossy != SIZE_MAX) {
        return wm_catalog_diagnose(
            draft, WM_CODE_ADAPTER_LOST, error,
            "%s has %.200s quantised already, and in %s the merged values would fall back to its "
            "levels, which loses the adapter. Merge into the 16-bit base instead, or pass --quant "
            "%s",
            wm_catalog_title(draft), draft->entries.items[lossy].tensor->name,
            wm_dtypes[dtypes[lossy]].name, suits_q8_0 ? "q8_0" : "f16");
    }
    if (!*is_widened || request->quantises) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_MERGED_TYPE, error,
        "merged tensors are F16, since the base's types would lose the adapter%s",
        suits_q8_0 ? "; --quant q8_0 keeps it too" : "");
}
