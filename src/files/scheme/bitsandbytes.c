/* Recognises bitsandbytes' 4-bit weights, NF4 and FP4.
 *
 *     X                 the flattened weight's codes, high nibble first
 *     X.quant_map       the 16 values of the codes
 *     X.absmax          a scale for each block; with double quantisation, a code for one, where
 *                       scale = nested_quant_map[code] nested_absmax[its block] + nested_offset
 *     X.quant_state.bitsandbytes__nf4    JSON with the shape and the block sizes
 */
#include "base/checked.h"
#include "scheme/group.h"
#include "syntax/json.h"

enum {
    LONGEST_STATE = 4096
};

static wm_status read_state(wm_grouping *grouping, const wm_group *group, const wm_tensor *tensor,
                            wm_value *state)
{
    if (tensor->bytes > LONGEST_STATE) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "its quant_state is too long. Download the model again.");
    }
    size_t size = (size_t)tensor->bytes;
    char *text = wm_arena_alloc(grouping->arena, size);
    TRY_ALLOC(text, grouping->error);
    TRY(wm_tensor_read(tensor, text, size, NULL, grouping->error));
    return wm_json_read_text((wm_text){text, size}, tensor->name,
                             &grouping->catalog->settings->limits, grouping->arena, state,
                             grouping->error);
}

/* table[codes] scales + addend, as a vector. */
static wm_status decode(wm_grouping *grouping, const wm_tensor *codes, unsigned bits,
                        uint64_t count, const wm_tensor *table, const wm_tensor *scales,
                        int64_t block, float addend, wm_tensor **result)
{
    wm_tensor *values;
    TRY(wm_make_lookup(grouping->arena, codes, bits, (int64_t)count, table, &values,
                       grouping->error));
    return wm_make_scaled(grouping->arena, values, scales, &block, addend, result, grouping->error);
}

wm_status wm_group_bitsandbytes(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (!wm_group_start(group, tensor, ".quant_state.bitsandbytes__nf4") &&
        !wm_group_start(group, tensor, ".quant_state.bitsandbytes__fp4")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *codes = wm_group_take(grouping, group, "");
    const wm_tensor *table = wm_group_take(grouping, group, ".quant_map");
    const wm_tensor *scales = wm_group_take(grouping, group, ".absmax");
    const wm_tensor *nested_table = wm_group_take(grouping, group, ".nested_quant_map");
    const wm_tensor *nested_scales = wm_group_take(grouping, group, ".nested_absmax");
    wm_value state = {0};
    TRY(read_state(grouping, group, tensor, &state));
    const wm_value *listed = wm_value_find(&state, "shape");
    size_t rank = (size_t)wm_min(wm_value_count(listed), WM_RANK_MAX);
    int64_t shape[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        shape[i] = wm_value_int(wm_value_item(listed, i, NULL));
    }
    bool nested = scales && scales->dtype == WM_DTYPE_U8;
    if (!codes || !table || !scales || (nested && (!nested_table || !nested_scales)) ||
        !wm_shape_count(shape, rank, &group->values) ||
        wm_divide_up(group->values, 2) != codes->bytes) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "a tensor of its group is missing, or its shape does not fit its "
                             "codes. Download the model again.");
    }
    group->suffix = "";
    if (!grouping->result) {
        return WM_STATUS_OK;
    }

    wm_tensor *decoded;
    if (nested) {
        float offset = (float)wm_value_float(wm_value_find(&state, "nested_offset"));
        TRY(decode(grouping, scales, 8, scales->bytes, nested_table, nested_scales,
                   wm_value_int(wm_value_find(&state, "nested_blocksize")), offset, &decoded));
        scales = decoded;
    }
    TRY(decode(grouping, codes, 4, group->values, table, scales,
               wm_value_int(wm_value_find(&state, "blocksize")), 0, &decoded));
    return wm_make_reshape(grouping->arena, decoded, shape, rank, &group->weight, grouping->error);
}
