/* Recognises NVFP4 and MXFP4 that are stored by rows: U8 [..., K / 2] of F4 pairs, low nibble
 * first, and X.weight_scale with a scale for each group.
 *
 *                            codes            group  scales
 *     compressed-tensors     X.weight_packed  16     E4M3, divided by X.weight_global_scale
 *     and AutoRound          X.weight_packed  32     exponents
 *     ModelOpt               X.weight         16, 32 E4M3, times X.weight_scale_2
 *                            X.weight         32     exponents
 *
 * Other codes and other orders have the same names and shapes, so the config must agree. */
#include "scheme/grid.h"

enum {
    SHORT_GROUP = 16,
    LONG_GROUP = 32
};

/* AutoRound has a data_type for the model, and may have another for a layer. */
static bool is_float_type(const wm_value *settings, bool otherwise)
{
    const char *type = wm_find_string(settings, "data_type");
    return type ? wm_starts_with(type, "mx_fp") || wm_starts_with(type, "nv_fp") : otherwise;
}

static bool is_packed_fp4(const wm_grouping *grouping, const wm_group *group)
{
    const wm_value *sets = wm_group_setting(grouping, "config_groups");
    const wm_value *layers = wm_group_setting(grouping, "extra_config");
    bool is_fp4 = false;
    for (size_t i = 0; wm_value_key(sets, i); i++) {
        const wm_value *weights = wm_value_find(wm_value_item(sets, i, NULL), "weights");
        is_fp4 |= wm_has_string(weights, "type", "float") &&
                  wm_value_int(wm_value_find(weights, "num_bits")) == 4;
    }
    is_fp4 = is_float_type(grouping->config, is_fp4);
    /* A key may be a regular expression, so any layer of integers could be this one. */
    for (size_t i = 0; wm_value_key(layers, i); i++) {
        const char *type = wm_find_string(wm_value_item(layers, i, NULL), "data_type");
        is_fp4 &= !type || !wm_starts_with(type, "mx_int");
    }
    return is_float_type(wm_layer_setting(layers, group), is_fp4);
}

/* For ComfyUI, ModelOpt may reorder the scales. It does not record that, but only such an export
 * has the config in its header. */
static bool is_modelopt_fp4(const wm_grouping *grouping)
{
    wm_value header = wm_object_value(wm_source_metadata(grouping->catalog));
    return wm_is_by_modelopt(grouping) && !wm_value_find(&header, "quantization_config") &&
           !wm_value_find(&header, "_quantization_metadata");
}

/* The global scale has one value, or one for each matrix of a stack, such as experts. */
static wm_status apply_global_scale(wm_grouping *grouping, const wm_tensor *global_scale,
                                    bool divides, wm_tensor **scales)
{
    size_t rank = (*scales)->rank;
    int64_t shape[WM_RANK_MAX];
    int64_t block[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        bool is_own = i + 2 < rank && wm_tensor_value_count(global_scale) > 1;
        shape[i] = is_own ? (*scales)->shape[i] : 1;
        block[i] = (*scales)->shape[i] / shape[i];
    }
    wm_tensor *shaped;
    TRY(wm_make_reinterpreted(grouping->arena, global_scale, global_scale->dtype, shape, rank,
                              &shaped, grouping->error));
    if (divides) {
        return wm_make_divided(grouping->arena, *scales, shaped, block, scales, grouping->error);
    }
    return wm_make_scaled(grouping->arena, *scales, shaped, block, 0, scales, grouping->error);
}

wm_status wm_group_fp4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    bool is_packed = wm_group_start(group, tensor, ".weight_packed");
    if (tensor->dtype != WM_DTYPE_U8 || tensor->rank < 2 || !tensor->bytes ||
        !(is_packed || wm_group_start(group, tensor, ".weight"))) {
        return WM_STATUS_OK;
    }
    const wm_tensor *scales = wm_group_take(grouping, group, ".weight_scale");
    const wm_tensor *global_scale =
        wm_group_take(grouping, group, is_packed ? ".weight_global_scale" : ".weight_scale_2");
    if (!is_packed && !global_scale && !(scales && scales->dtype == WM_DTYPE_U8)) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    bool is_fp4 = is_packed ? is_packed_fp4(grouping, group) : is_modelopt_fp4(grouping);
    bool has_long_groups = !global_scale || (!is_packed && scales &&
                                             wm_has_row_groups(tensor, scales, LONG_GROUP / 2));
    int64_t size = has_long_groups ? LONG_GROUP : SHORT_GROUP;
    if (!is_fp4 || !scales || scales->dtype != (global_scale ? WM_DTYPE_F8_E4M3 : WM_DTYPE_U8) ||
        !wm_has_row_groups(tensor, scales, size / 2)) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "its tensors and its config do not show NVFP4 or MXFP4 in the order "
                             "that compressed-tensors and ModelOpt save them in. %s",
                             wm_undecodable_remedy(grouping->catalog));
    }
    group->suffix = ".weight";
    group->values = 2 * tensor->bytes;
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    wm_tensor *factors;
    TRY(wm_make_reinterpreted(grouping->arena, scales, wm_dtype_of_scales(scales), scales->shape,
                              scales->rank, &factors, grouping->error));
    if (global_scale) {
        TRY(apply_global_scale(grouping, global_scale, is_packed, &factors));
    }
    return wm_scale_row_groups(grouping, group, tensor, WM_DTYPE_F4, factors, size);
}
