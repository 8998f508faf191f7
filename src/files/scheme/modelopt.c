/* What only ModelOpt writes. Its INT4, with N outputs, K inputs and G groups, is
 *
 *     X.weight          U8 [N / 2, K]; a byte has the signed codes of two outputs, low nibble first
 *     X.weight_scale    [N, G]
 *     X.weight_scale_2  in W4A8, for a runtime that takes the weights on to FP8
 *
 * With AWQ or SmoothQuant, a layer of any of its types may have X.pre_quant_scale [K], which
 * multiplies the inputs. That is the same as multiplying the weight's columns. */
#include "base/checked.h"
#include "scheme/group.h"

/* Zero unless the config says that this layer is INT4 without zero points. */
static int64_t read_group_size(const wm_grouping *grouping, const wm_group *group)
{
    const wm_value *settings =
        wm_layer_setting(wm_group_setting(grouping, "quantized_layers"), group);
    if (!settings) {
        settings = grouping->config;
    }
    bool is_int4 = wm_has_string(settings, "quant_algo", "W4A16_AWQ") ||
                   wm_has_string(settings, "quant_algo", "W4A8_AWQ");
    bool has_zeros = wm_value_bool(wm_value_find(settings, "has_zero_point"));
    return is_int4 && !has_zeros ? wm_value_int(wm_value_find(settings, "group_size")) : 0;
}

wm_status wm_group_modelopt_int4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype != WM_DTYPE_U8 || !wm_is_matrix(tensor) ||
        !wm_group_start(group, tensor, ".weight")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *scales = wm_group_take(grouping, group, ".weight_scale");
    if (!wm_is_float_matrix(scales) || scales->shape[0] != 2 * tensor->shape[0]) {
        return WM_STATUS_OK;
    }
    wm_group_take(grouping, group, ".weight_scale_2");
    wm_packed packed = {.packing = WM_PACKING_PAIRS,
                        .bits = 4,
                        .inputs = tensor->shape[1],
                        .words = tensor,
                        .by_rows = true,
                        .scales = scales};
    TRY(wm_group_read_config(grouping));
    packed.group_size = read_group_size(grouping, group);
    if (packed.group_size <= 0 ||
        wm_divide_up((uint64_t)packed.inputs, (uint64_t)packed.group_size) !=
            (uint64_t)scales->shape[1]) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "it is in the layout of ModelOpt's INT4, and no config gives a "
                             "quant_algo and a group_size that fit it. Put the model's own "
                             "hf_quant_config.json beside it.");
    }
    group->suffix = ".weight";
    group->values = 2 * tensor->bytes;
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    return wm_make_unpacked(grouping->arena, &packed, &group->weight, grouping->error);
}

wm_status wm_fold_smoothing(wm_grouping *grouping, wm_group *group)
{
    const wm_tensor *factors = wm_group_take(grouping, group, ".pre_quant_scale");
    if (!factors || !grouping->result) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    if (!wm_is_by_modelopt(grouping)) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "its pre_quant_scale is applied only with a config by ModelOpt. %s",
                             wm_undecodable_remedy(grouping->catalog));
    }
    return wm_scale_columns(grouping, group, factors);
}
