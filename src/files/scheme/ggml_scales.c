/* Recognises a GGUF's matrix whose result llama.cpp multiplies by a scale, as for NVFP4 and FP8:
 *
 *     W = X.weight X.scale
 *
 * There is one scale, or one for each expert. X.weight can have any type, since llama-quantize
 * keeps the scale as it is. */
#include "scheme/group.h"
#include "scheme/scheme.h"

/* Gemma 4 learns a scale for each expert, under the same name. It is a parameter of the model
 * unless the experts need a scale of their own, into which llama.cpp's converter multiplies it. */
static bool is_parameter(const wm_catalog *catalog, const wm_tensor *weight)
{
    wm_value keys = wm_object_value(wm_source_metadata(catalog));
    return wm_ends_with(weight->name, ".ffn_down_exps.weight") && weight->dtype != WM_DTYPE_NVFP4 &&
           weight->dtype != WM_DTYPE_F8_E4M3 &&
           wm_has_string(&keys, "general.architecture", "gemma4");
}

static bool is_scale_of(const wm_tensor *scale, const wm_tensor *weight)
{
    return scale && scale->dtype == WM_DTYPE_F32 && scale->rank == 1 &&
           (scale->shape[0] == 1 || (weight->rank == 3 && scale->shape[0] == weight->shape[0]));
}

wm_status wm_group_ggml_scale(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (!wm_format_has(grouping->catalog, WM_FORMAT_GGUF_KEYS) || tensor->rank < 2 ||
        !tensor->dtype || !tensor->bytes || wm_is_integer(tensor->dtype) ||
        !wm_group_start(group, tensor, ".weight")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *scale = wm_group_take(grouping, group, ".scale");
    if (!is_scale_of(scale, tensor) || is_parameter(grouping->catalog, tensor)) {
        return WM_STATUS_OK;
    }
    group->suffix = ".weight";
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    int64_t shape[WM_RANK_MAX];
    int64_t block[WM_RANK_MAX];
    for (size_t i = 0; i < tensor->rank; i++) {
        shape[i] = i ? 1 : scale->shape[0];
        block[i] = tensor->shape[i] / shape[i];
    }
    wm_arena *arena = grouping->arena;
    wm_tensor *values;
    wm_tensor *shaped;
    TRY(wm_make_cast(arena, tensor, WM_DTYPE_F32, 0, &values, grouping->error));
    TRY(wm_make_reinterpreted(arena, scale, scale->dtype, shape, tensor->rank, &shaped,
                              grouping->error));
    return wm_make_scaled(arena, values, shaped, block, 0, &group->weight, grouping->error);
}

wm_status wm_has_ggml_scales(const wm_catalog *catalog, wm_arena *arena, bool *has, wm_error *error)
{
    wm_grouping grouping = {
        .catalog = catalog, .arena = arena, .error = error, .name = {.arena = arena}};
    *has = false;
    for (size_t i = 0; !*has && i < catalog->entries.count; i++) {
        wm_group group = {0};
        TRY(wm_group_ggml_scale(&grouping, catalog->entries.items[i].tensor, &group));
        TRY_ALLOC(!grouping.name.failed, error);
        *has = group.suffix != NULL;
    }
    return WM_STATUS_OK;
}
