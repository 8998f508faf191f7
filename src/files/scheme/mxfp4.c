/* Recognises MXFP4: X.blocks, U8 [..., K / 32, 16] of F4 pairs, times X.scales, [..., K / 32]
 * exponents. Hugging Face writes X_blocks and X_scales, and its X has the last two axes swapped.
 * DeepSeek writes X.weight, I8 [N, K / 2], and X.scale. */
#include "scheme/group.h"

static wm_status group_rows(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    const wm_tensor *scales =
        wm_group_start(group, tensor, ".weight") ? wm_group_take(grouping, group, ".scale") : NULL;
    /* With scales of another shape, the weights would be integers. */
    if (!wm_is_matrix(scales) || wm_dtype_of_scales(scales) != WM_DTYPE_F8_E8M0 ||
        scales->shape[0] != tensor->shape[0] || scales->shape[1] * 16 != tensor->shape[1]) {
        return WM_STATUS_OK;
    }
    group->suffix = ".weight";
    group->values = 2 * tensor->bytes;
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    wm_arena *arena = grouping->arena;
    wm_tensor *values;
    wm_tensor *exponents;
    const int64_t shape[] = {tensor->shape[0], 2 * tensor->shape[1]};
    TRY(wm_make_reinterpreted(arena, tensor, WM_DTYPE_F4, shape, 2, &values, grouping->error));
    TRY(wm_make_reinterpreted(arena, scales, WM_DTYPE_F8_E8M0, scales->shape, 2, &exponents,
                              grouping->error));
    return wm_make_scaled(arena, values, exponents, (const int64_t[]){1, 32}, 0, &group->weight,
                          grouping->error);
}

wm_status wm_group_mxfp4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype == WM_DTYPE_I8 && wm_is_matrix(tensor)) {
        return group_rows(grouping, tensor, group);
    }
    if (tensor->dtype != WM_DTYPE_U8 || tensor->rank < 2 || tensor->shape[tensor->rank - 1] != 16 ||
        !tensor->bytes) {
        return WM_STATUS_OK;
    }
    bool swapped = wm_group_start(group, tensor, "_blocks");
    const wm_tensor *scales = swapped || wm_group_start(group, tensor, ".blocks")
                                  ? wm_group_take(grouping, group, swapped ? "_scales" : ".scales")
                                  : NULL;
    if (!scales) {
        return WM_STATUS_OK;
    }
    group->suffix = "";
    group->values = 2 * tensor->bytes;
    if (!grouping->result) {
        return WM_STATUS_OK;
    }

    size_t rank = tensor->rank - 1U;
    int64_t shape[WM_RANK_MAX];
    int64_t block[WM_RANK_MAX];
    uint8_t order[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        block[i] = i + 1 == rank ? 32 : 1;
        shape[i] = tensor->shape[i] * block[i];
        order[i] = (uint8_t)(swapped && rank >= 2 && i + 2 >= rank ? 2 * rank - 3 - i : i);
    }
    wm_arena *arena = grouping->arena;
    wm_tensor *values;
    wm_tensor *exponents;
    TRY(wm_make_reinterpreted(arena, tensor, WM_DTYPE_F4, shape, rank, &values, grouping->error));
    TRY(wm_make_reinterpreted(arena, scales, wm_dtype_of_scales(scales), scales->shape,
                              scales->rank, &exponents, grouping->error));
    TRY(wm_make_scaled(arena, values, exponents, block, 0, &group->weight, grouping->error));
    if (!swapped) {
        return WM_STATUS_OK;
    }
    TRY(wm_make_transpose(arena, group->weight, order, &group->weight, grouping->error));
    if (exponents->dtype != WM_DTYPE_F8_E8M0) {
        return WM_STATUS_OK;
    }
    wm_tensor *blocks;
    TRY(wm_make_mxfp4(arena, tensor, exponents, &blocks, grouping->error));
    return wm_offer_transposed_blocks(arena, group->weight, blocks, &group->weight,
                                      grouping->error);
}
