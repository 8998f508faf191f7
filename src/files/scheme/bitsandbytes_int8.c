/* Recognises bitsandbytes' 8-bit weights: W = X.weight X.SCB / 127, where SCB is each row's largest
 * magnitude. X.weight_format is 0 for rows; the others were the tiles of some GPU. */
#include "scheme/group.h"

static wm_status check_order(wm_grouping *grouping, const wm_group *group, const wm_tensor *format)
{
    uint8_t number = 1;
    if (format->bytes == 1) {
        TRY(wm_tensor_read(format, &number, 1, NULL, grouping->error));
    }
    if (number) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "its weight_format says that it is in a GPU's tiles, not in rows. %s",
                             wm_undecodable_remedy(grouping->catalog));
    }
    return WM_STATUS_OK;
}

wm_status wm_group_bitsandbytes_int8(wm_grouping *grouping, const wm_tensor *tensor,
                                     wm_group *group)
{
    if (tensor->dtype != WM_DTYPE_I8 || tensor->rank != 2 || !tensor->bytes ||
        !wm_group_start(group, tensor, ".weight")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *largest = wm_group_take(grouping, group, ".SCB");
    const wm_tensor *format = wm_group_take(grouping, group, ".weight_format");
    if (!largest) {
        return WM_STATUS_OK;
    }
    group->suffix = ".weight";
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    if (format) {
        TRY(check_order(grouping, group, format));
    }
    wm_arena *arena = grouping->arena;
    wm_tensor *made;
    TRY(wm_make_reinterpreted(arena, largest, largest->dtype, (int64_t[]){tensor->shape[0], 1}, 2,
                              &made, grouping->error));
    TRY(wm_make_scaled(arena, tensor, made, (int64_t[]){1, tensor->shape[1]}, 0, &made,
                       grouping->error));
    /* In this order, and by the reciprocal, it rounds as bitsandbytes does. */
    return wm_make_mapped(arena, made, (wm_function){WM_FUNCTION_AFFINE, 1.0F / 127, 0},
                          &group->weight, grouping->error);
}
