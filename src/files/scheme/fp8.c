/* Recognises FP8: X and a tensor of scales, such as X_scale or X_scale_inv, which has one value,
 * one for each row, or one for each block. Whatever their name, the scales multiply, except in
 * GPTQModel's files. */
#include "scheme/grid.h"

static wm_status make_weight(wm_grouping *grouping, wm_group *group, const wm_tensor *codes,
                             const wm_tensor *scales)
{
    wm_scale_layout found;
    wm_tensor *shaped;
    TRY(wm_find_scale_layout(grouping, group, codes, scales, &found));
    TRY(wm_make_reinterpreted(grouping->arena, scales, wm_dtype_of_scales(scales), found.shape,
                              codes->rank, &shaped, grouping->error));
    TRY(wm_group_read_config(grouping));
    const char *meaning = wm_value_string(wm_group_setting(grouping, "weight_scale_semantics"));
    if (!meaning) {
        return wm_make_scaled(grouping->arena, codes, shaped, found.block, 0, &group->weight,
                              grouping->error);
    }
    if (!wm_equal_ignoring_case(meaning, "inverse")) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "the config gives the unknown weight_scale_semantics '%.40s'. %s",
                             meaning, wm_undecodable_remedy(grouping->catalog));
    }
    return wm_make_divided(grouping->arena, codes, shaped, found.block, &group->weight,
                           grouping->error);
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
    /* The last three are what DeepSeek's own code, ComfyUI and Mistral write. */
    static const char *const suffixes[2][5] = {
        {"_scale_inv", "_scale"},
        {".weight_scale_inv", ".weight_scale", ".scale", ".scale_weight", ".qscale_weight"}};
    const wm_tensor *scales = NULL;
    for (size_t i = 0; !scales && i < COUNT_OF(suffixes[0]) && suffixes[is_weight][i]; i++) {
        scales = wm_group_take(grouping, group, suffixes[is_weight][i]);
    }
    if (!scales) {
        return WM_STATUS_OK;
    }
    group->suffix = is_weight ? ".weight" : "";
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    return make_weight(grouping, group, tensor, scales);
}
