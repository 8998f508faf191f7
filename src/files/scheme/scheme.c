/* Runs the schemes over a catalog, either to dequantise it or to count its logical parameters. */
#include "scheme/scheme.h"

#include "base/arguments.h"
#include "catalog/pipeline.h"
#include "scheme/group.h"

static const wm_scheme_fn schemes[] = {
    wm_group_ggml_scale,    wm_group_torchao,      wm_group_gptq_or_awq,       wm_group_fp8,
    wm_group_mxfp4,         wm_group_bitsandbytes, wm_group_packed_integers,   wm_group_int8,
    wm_group_modelopt_int4, wm_group_fp4,          wm_group_bitsandbytes_int8, wm_group_mlx,
};

/* Scales for activation quantisation, and ComfyUI's marker tensors. */
static const char *const *const for_activations =
    GLOBS("*.input_scale", "*.input_scale_ub", "*.input_global_scale", "*.input_zero_point",
          "*.scale_input", "*.qscale_act", "*[._]activation_scale", "*_proj_input_scale",
          "*_proj.output_scale", "*_proj.output_zero_point", "*.k_proj.k_bias", "*.v_proj.v_bias",
          "*.comfy_quant", "*scaled_fp8");
/* The same for the KV cache and for attention. */
static const char *const *const for_attention = GLOBS(
    "*.[qkv]_scale", "*.[qkv]_zero_point", "*.[qkv]_global_scale", "*.kv_scale", "*.prob_scale");

/* Leaves group->suffix NULL if no scheme claims the tensor. */
static wm_status find_group(wm_grouping *grouping, size_t position, wm_group *group)
{
    group->suffix = NULL;
    for (size_t i = 0; i < COUNT_OF(schemes) && !group->suffix; i++) {
        group->members[0] = position;
        group->member_count = 1;
        wm_status status =
            schemes[i](grouping, grouping->catalog->entries.items[position].tensor, group);
        TRY_ALLOC(!grouping->name.failed, grouping->error);
        TRY(status);
    }
    if (!group->suffix) {
        return WM_STATUS_OK;
    }
    wm_status status = wm_fold_smoothing(grouping, group);
    TRY_ALLOC(!grouping->name.failed, grouping->error);
    return status;
}

/* `tensors` is by position. A group's weight takes the place of its main tensor, and its other
 * members become NULL. */
static wm_status replace_groups(wm_grouping *grouping, wm_tensor **tensors, bool *found_any)
{
    *found_any = false;
    for (size_t i = 0; i < grouping->catalog->entries.count; i++) {
        wm_group group;
        TRY(find_group(grouping, i, &group));
        if (!group.suffix) {
            continue;
        }
        TRY(wm_tensor_rename(grouping->arena, group.weight,
                             wm_group_name(grouping, &group, group.suffix), grouping->error));
        TRY_ALLOC(!grouping->name.failed, grouping->error);
        group.weight->flags |= WM_TENSOR_DEQUANTISED;
        /* ggml's 4-bit blocks take less than five bits for each value, with their scales. */
        if (grouping->catalog->entries.items[i].tensor->bytes / 5 < group.values / 8) {
            group.weight->flags |= WM_TENSOR_LOW_BIT;
        }
        for (size_t j = 0; j < group.member_count; j++) {
            tensors[group.members[j]] = NULL;
        }
        tensors[i] = group.weight;
        *found_any = true;
    }
    return WM_STATUS_OK;
}

static bool is_for_runtime(const wm_tensor *tensor)
{
    if (wm_globs_match(for_activations, tensor->name)) {
        return true;
    }
    /* A KV cache has one scale, or [heads, 1, 1]. Some models learn a vector of that name. */
    return wm_globs_match(for_attention, tensor->name) &&
           (!tensor->rank || tensor->shape[tensor->rank - 1] == 1);
}

static wm_grouping grouping_of(wm_catalog *catalog, wm_error *error)
{
    return (wm_grouping){.catalog = catalog,
                         .arena = catalog->arena,
                         .result = catalog,
                         .error = error,
                         .name = {.arena = catalog->arena}};
}

static wm_status dequantise(wm_catalog *catalog, wm_error *error)
{
    wm_grouping grouping = grouping_of(catalog, error);
    size_t count = catalog->entries.count;
    wm_tensor **tensors = ARENA_ARRAY(catalog->arena, wm_tensor *, count);
    TRY_ALLOC(tensors, error);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = catalog->entries.items[i].tensor;
    }
    bool is_quantised;
    TRY(wm_refuse_foreign_scheme(&grouping));
    TRY(replace_groups(&grouping, tensors, &is_quantised));
    if (!is_quantised) {
        TRY(wm_config_declares_scheme(&grouping, &is_quantised));
    }
    /* A config beside a GGUF describes the model that it was made from, and llama.cpp needs no
     * scale for a matrix of FP8 or FP4. */
    bool has_config = is_quantised && !wm_format_has(catalog, WM_FORMAT_GGUF_KEYS);
    if (has_config) {
        TRY(wm_check_quantisation_config(&grouping));
    }

    catalog->entries.count = 0;
    catalog->thinned = true;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i] && !(is_quantised && is_for_runtime(tensors[i]))) {
            TRY(wm_catalog_append(catalog, tensors[i], error));
        }
    }
    TRY(wm_catalog_index(catalog, error));
    return wm_check_leftovers(&grouping, has_config);
}

static bool may_be_packed(const wm_tensor *tensor)
{
    return wm_ends_with(tensor->name, ".weight_packed") ||
           ((tensor->dtype == WM_DTYPE_U8 || tensor->dtype == WM_DTYPE_U32) &&
            wm_ends_with(tensor->name, ".weight"));
}

/* Packed codes that cannot be understood are counted as stored, which is far too few. Only the
 * first such layer is checked, so that opening a model stays quick. */
static wm_status note_uncounted(wm_catalog *catalog, wm_error *error)
{
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (!may_be_packed(tensor)) {
            continue;
        }
        wm_error problem;
        wm_group group;
        wm_grouping grouping = grouping_of(catalog, &problem);
        grouping.result = NULL;
        wm_status status = find_group(&grouping, i, &group);
        if (status == WM_ERR_FORMAT || status == WM_ERR_UNSUPPORTED) {
            return wm_catalog_diagnose(catalog, WM_CODE_NOT_DECODED, error,
                                       "weights are listed and counted as stored, so the model has "
                                       "more parameters than are shown: %s",
                                       problem.message);
        }
        return wm_pass_on(status, &problem, error);
    }
    return WM_STATUS_OK;
}

static bool has_dtype(const wm_catalog *catalog, bool (*is_wanted)(wm_dtype dtype))
{
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (is_wanted(catalog->entries.items[i].tensor->dtype)) {
            return true;
        }
    }
    return false;
}

wm_status wm_fold_ggml_scales(wm_catalog *catalog, bool *has_folded, wm_error *error)
{
    TRY(wm_has_ggml_scales(catalog, catalog->arena, has_folded, error));
    if (*has_folded) {
        return dequantise(catalog, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_resolve_schemes(wm_catalog *catalog, wm_error *error)
{
    if (wm_catalog_has_flag(catalog, WM_OPEN_DEQUANTIZE)) {
        TRY(wm_require_unrotated(catalog, error));
        TRY(dequantise(catalog, error));
        wm_value metadata = wm_object_value(&catalog->metadata);
        return wm_check_mlx_changes(catalog, &metadata, false, error);
    }
    if (wm_catalog_has_flag(catalog, WM_OPEN_STANDARD) &&
        wm_format_has(catalog, WM_FORMAT_GGUF_KEYS)) {
        TRY(wm_require_unrotated(catalog, error));
        return wm_fold_ggml_scales(catalog, &(bool){false}, error);
    }
    TRY(wm_note_rotation(catalog, error));
    /* Packed weights are stored as integers. */
    if (!has_dtype(catalog, wm_is_integer)) {
        return WM_STATUS_OK;
    }
    wm_grouping grouping = grouping_of(catalog, error);
    TRY(wm_note_foreign_scheme(&grouping));
    return note_uncounted(catalog, error);
}

wm_status wm_dequantize(wm_catalog *draft, wm_error *error)
{
    if (wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        return wm_catalog_index(draft, error);
    }
    return dequantise(draft, error);
}

wm_status wm_require_usual_tensors(wm_catalog *draft, const wm_value *metadata, wm_error *error)
{
    if (!wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        TRY(wm_require_unrotated(draft, error));
    }
    return wm_check_mlx_changes(draft, metadata, true, error);
}

wm_status wm_check_float_codes(const wm_catalog *catalog, wm_arena *arena, wm_error *error)
{
    if (!has_dtype(catalog, wm_is_narrow_float)) {
        return WM_STATUS_OK;
    }
    wm_catalog view = wm_catalog_draft(catalog, arena);
    view.entries = catalog->entries;
    wm_grouping grouping = grouping_of(&view, error);
    return wm_check_leftovers(&grouping, false);
}

static uint64_t counted_values(const wm_catalog *catalog, size_t position)
{
    const wm_tensor *tensor = catalog->entries.items[position].tensor;
    return tensor->tied_to ? 0 : wm_tensor_value_count(tensor);
}

static bool is_buffer(const wm_tensor *tensor)
{
    static const char *const names[] = {
        "masked_bias", "position_ids",        "inv_freq",          "running_mean",
        "running_var", "num_batches_tracked", "final_logits_bias", "relative_position_index"};
    const char *last = wm_last_segment(tensor->name);
    bool is_named = false;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        is_named = is_named || (*last == *names[i] && strcmp(last, names[i]) == 0);
    }
    /* GPT-2 and related models call their causal mask a bias. */
    return is_named || strcmp(tensor->name, "rope_freqs.weight") == 0 ||
           (tensor->rank == 4 &&
            wm_globs_match(GLOBS("*attn.bias", "*attention.bias"), tensor->name));
}

uint64_t wm_model_count_buffers(const wm_model *model)
{
    uint64_t count = 0;
    for (size_t i = 0; model && i < model->catalog.entries.count; i++) {
        if (is_buffer(model->catalog.entries.items[i].tensor)) {
            count += counted_values(&model->catalog, i);
        }
    }
    return count;
}

static wm_status count_parameters(wm_grouping *grouping, uint64_t *count)
{
    const wm_catalog *catalog = grouping->catalog;
    bool is_quantised = false;
    *count = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        wm_group group;
        *count += counted_values(catalog, i);
        wm_status status = find_group(grouping, i, &group);
        /* A group that cannot be understood counts as the tensors that it is stored in. */
        if (status == WM_ERR_FORMAT || status == WM_ERR_UNSUPPORTED) {
            continue;
        }
        TRY(status);
        if (!group.suffix) {
            continue;
        }
        is_quantised = true;
        if (!catalog->entries.items[i].tensor->tied_to) {
            *count += group.values;
        }
        for (size_t j = 0; j < group.member_count; j++) {
            *count -= counted_values(catalog, group.members[j]);
        }
    }
    for (size_t i = 0; is_quantised && i < catalog->entries.count; i++) {
        if (is_for_runtime(catalog->entries.items[i].tensor)) {
            *count -= counted_values(catalog, i);
        }
    }
    return WM_STATUS_OK;
}

/* Each has its own config. */
static wm_status count_components(const wm_pipeline *pipeline, uint64_t *count, wm_error *error)
{
    *count = 0;
    for (size_t i = 0; i < pipeline->components.count; i++) {
        const wm_component *component = pipeline->components.items[i];
        uint64_t own = 0;
        if (component->kind == WM_COMPONENT_WEIGHTS) {
            TRY(wm_model_count_parameters(&component->model, &own, error));
        }
        *count += own;
    }
    return WM_STATUS_OK;
}

wm_status wm_model_count_parameters(const wm_model *model, uint64_t *count, wm_error *error)
{
    REQUIRE(model, "the model", error);
    REQUIRE(count, "the place for the count", error);
    if (model->catalog.pipeline) {
        return count_components(model->catalog.pipeline, count, error);
    }
    wm_arena arena = {0};
    wm_error problem;
    wm_grouping grouping = {
        .catalog = &model->catalog, .arena = &arena, .error = &problem, .name = {.arena = &arena}};
    wm_status status = count_parameters(&grouping, count);
    wm_arena_free(&arena);
    *count -= wm_model_count_buffers(model);
    return wm_reword_error(wm_pass_on(status, &problem, error), error, model->owner.wording);
}
