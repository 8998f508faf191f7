/* Recognises FP8: X times X_scale or X_scale_inv (both multiply), which has one value, one for each
 * row, or one for each block of the config's weight_block_size. */
#include "base/checked.h"
#include "scheme/scheme.h"

/* Gives the block that one scale covers, and the shape that the scales have at the weight's rank.
 */
static wm_status find_blocks(wm_grouping *grouping, const wm_group *group, const wm_tensor *weight,
                             const wm_tensor *scales, int64_t *block, int64_t *shape)
{
    size_t rank = weight->rank;
    const wm_value *sizes;
    TRY(wm_group_setting(grouping, "weight_block_size", &sizes));
    bool lone = wm_tensor_value_count(scales) == 1;
    bool in_blocks = wm_value_count(sizes) == 2 && rank >= 2 && scales->rank == rank;
    bool by_axes = lone || scales->rank <= rank;
    for (size_t i = 0; i < rank; i++) {
        shape[i] = !lone && i < scales->rank ? scales->shape[i] : 1;
        block[i] = i + 2 < rank ? 1 : wm_value_int(wm_value_item(sizes, i + 2 - rank, NULL));
        in_blocks =
            in_blocks && block[i] > 0 &&
            wm_divide_up((uint64_t)weight->shape[i], (uint64_t)block[i]) == (uint64_t)shape[i];
        by_axes = by_axes && (shape[i] == 1 || shape[i] == weight->shape[i]);
    }
    if (in_blocks) {
        return WM_STATUS_OK;
    }
    /* Edge blocks may be partial, so a scale's shape never reveals its blocks. */
    if (!by_axes ||
        (sizes && wm_value_count(sizes) && !lone && wm_ends_with(scales->name, "_inv"))) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "its shape is %s and its scales' is %s, and %s. Put the model's own "
                             "config.json beside it.",
                             wm_shape_words(weight->shape, rank).text,
                             wm_shape_words(scales->shape, scales->rank).text,
                             sizes ? "the config's weight_block_size does not fit those"
                                   : "no config gives a weight_block_size");
    }
    for (size_t i = 0; i < rank; i++) {
        block[i] = shape[i] == 1 ? weight->shape[i] : 1;
    }
    return WM_STATUS_OK;
}

wm_status wm_group_fp8(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype < WM_DTYPE_F8_E4M3 || tensor->dtype > WM_DTYPE_F8_E5M2FNUZ || !tensor->rank ||
        !tensor->bytes) {
        return WM_STATUS_OK;
    }
    bool is_weight = wm_group_start(group, tensor, ".weight");
    if (!is_weight) {
        wm_group_start(group, tensor, "");
    }
    /* The last two are what DeepSeek's own code and ComfyUI write. */
    static const char *const suffixes[2][4] = {
        {"_scale_inv", "_scale"},
        {".weight_scale_inv", ".weight_scale", ".scale", ".scale_weight"}};
    const wm_tensor *scales = NULL;
    for (size_t i = 0; !scales && i < COUNT_OF(suffixes[0]) && suffixes[is_weight][i]; i++) {
        scales = wm_group_take(grouping, group, suffixes[is_weight][i]);
    }
    if (!scales) {
        return WM_STATUS_OK;
    }
    /* This one scales activations, and means nothing beside a plain weight. */
    wm_group_take(grouping, group, ".input_scale");
    group->suffix = is_weight ? ".weight" : "";
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }

    int64_t block[WM_RANK_MAX];
    int64_t shape[WM_RANK_MAX];
    wm_tensor *shaped;
    TRY(find_blocks(grouping, group, tensor, scales, block, shape));
    TRY(wm_make_reinterpreted(grouping->arena, scales, wm_dtype_of_scales(scales), shape,
                              tensor->rank, &shaped, grouping->error));
    return wm_make_scaled(grouping->arena, tensor, shaped, block, 0, &group->weight,
                          grouping->error);
}
