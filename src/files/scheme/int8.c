/* Recognises the integers that compressed-tensors and ModelOpt store one to a byte, as in W8A8:
 *
 *     W = (X.weight - X.weight_zero_point) X.weight_scale
 *
 * The zero points are optional. Others put two codes in a byte under the same names, so the config
 * must name one of these two. */
#include "scheme/grid.h"

/* Whether every set of integer weights in the config has zero points. */
static bool needs_zero_points(const wm_value *sets)
{
    bool has_any = false;
    for (size_t i = 0; wm_value_key(sets, i); i++) {
        const wm_value *weights = wm_value_find(wm_value_item(sets, i, NULL), "weights");
        if (!wm_has_string(weights, "type", "int")) {
            continue;
        }
        if (wm_find_flag(weights, "symmetric", true)) {
            return false;
        }
        has_any = true;
    }
    return has_any;
}

static wm_status make_weight(wm_grouping *grouping, wm_group *group, const wm_tensor *codes,
                             const wm_tensor *scales, const wm_tensor *zeros)
{
    wm_arena *arena = grouping->arena;
    wm_error *error = grouping->error;
    wm_scale_layout grid;
    wm_tensor *made;
    TRY(wm_find_scale_layout(grouping, group, codes, scales, &grid));
    if (zeros) {
        TRY(wm_make_reinterpreted(arena, zeros, zeros->dtype, grid.shape, codes->rank, &made,
                                  error));
        TRY(wm_make_shifted(arena, codes, made, grid.block, &made, error));
        codes = made;
    }
    TRY(wm_make_reinterpreted(arena, scales, scales->dtype, grid.shape, codes->rank, &made, error));
    return wm_make_scaled(arena, codes, made, grid.block, 0, &group->weight, error);
}

wm_status wm_group_int8(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype != WM_DTYPE_I8 || tensor->rank < 2 || !tensor->bytes ||
        !wm_group_start(group, tensor, ".weight")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *scales = wm_group_take(grouping, group, ".weight_scale");
    const wm_tensor *zeros = wm_group_take(grouping, group, ".weight_zero_point");
    if (!scales) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    const wm_value *sets = wm_group_setting(grouping, "config_groups");
    if ((!sets && !wm_is_by_modelopt(grouping)) || !wm_is_float(scales->dtype)) {
        return wm_group_fail(
            grouping, group, WM_ERR_UNSUPPORTED,
            "its bytes are decoded only with scales of floats, and a config by "
            "compressed-tensors or ModelOpt. Put the model's own config.json beside "
            "it, or start from the unquantised model.");
    }
    if (!zeros && needs_zero_points(sets)) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "it has no weight_zero_point, and the config says that it is not "
                             "symmetric." WRONG_CONFIG);
    }
    group->suffix = ".weight";
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    return make_weight(grouping, group, tensor, scales, zeros);
}
