/* Runs the schemes over a catalog, either to dequantise it or to count its logical parameters. */
#include "scheme/scheme.h"

#include <stdio.h>

#include "base/arguments.h"
#include "model/model.h"
#include "model/sidecar.h"

static const wm_scheme_fn schemes[] = {wm_group_gptq_or_awq, wm_group_fp8, wm_group_mxfp4,
                                       wm_group_bitsandbytes};

/* Tensors that show a scheme which we do not decode, or a group with a member missing. */
static const char *const leftovers[] = {"*.qweight",      "*.qzeros",           "*.weight_packed",
                                        "*.weight_scale", "*.weight_scale_inv", "*.weight_scale_2",
                                        "*.SCB",          "*.q_weight",         "*.trellis",
                                        "*.W_q",          "*_proj.biases",      "*.weight.absmax"};

bool wm_group_start(wm_group *group, const wm_tensor *tensor, const char *suffix)
{
    if (!wm_text_ends(wm_tensor_text(tensor), suffix)) {
        return false;
    }
    group->stem = (wm_text){tensor->name, tensor->name_size - strlen(suffix)};
    return true;
}

static wm_text member_name(wm_grouping *grouping, const wm_group *group, const char *suffix)
{
    grouping->name.count = 0;
    wm_builder_add(&grouping->name, group->stem.data, group->stem.size);
    wm_builder_string(&grouping->name, suffix);
    return grouping->name.failed ? wm_text_of("")
                                 : (wm_text){grouping->name.items, grouping->name.count};
}

const wm_tensor *wm_group_take(wm_grouping *grouping, wm_group *group, const char *suffix)
{
    size_t position = wm_catalog_position(grouping->catalog, member_name(grouping, group, suffix));
    if (position == WM_TABLE_ABSENT || group->member_count == COUNT_OF(group->members)) {
        return NULL;
    }
    group->members[group->member_count++] = position;
    return grouping->catalog->entries.items[position].tensor;
}

static wm_status read_config(wm_grouping *grouping)
{
    static const char *const own_files[] = {"quantize_config.json", "quant_config.json"};
    const wm_settings *settings = grouping->catalog->settings;
    const wm_value *found[1 + COUNT_OF(own_files)];
    TRY(wm_sidecar_settings(settings, grouping->arena, "config.json", &found[0], grouping->error));
    const wm_value *nested =
        wm_value_find(wm_value_find(found[0], "text_config"), "quantization_config");
    found[0] = wm_value_find(found[0], "quantization_config");
    found[0] = wm_value_count(found[0]) ? found[0] : nested;
    for (size_t i = 0; i < COUNT_OF(own_files); i++) {
        TRY(wm_sidecar_settings(settings, grouping->arena, own_files[i], &found[1 + i],
                                grouping->error));
    }

    /* The files may each have only some of the settings. Later members win. */
    wm_members merged = {0};
    for (size_t i = COUNT_OF(found); i-- > 0;) {
        for (size_t j = 0; wm_value_key(found[i], j); j++) {
            TRY_ALLOC(VECTOR_PUSH(grouping->arena, &merged, found[i]->as.members[j]),
                      grouping->error);
        }
    }
    wm_value config = wm_object_value(&merged);
    grouping->config = merged.count ? wm_arena_copy(grouping->arena, &config, sizeof config) : NULL;
    TRY_ALLOC(!merged.count || grouping->config, grouping->error);
    return WM_STATUS_OK;
}

wm_status wm_group_setting(wm_grouping *grouping, const char *key, const wm_value **value)
{
    if (!grouping->config_read) {
        grouping->config_read = true;
        TRY(read_config(grouping));
    }
    *value = wm_value_find(grouping->config, key);
    return WM_STATUS_OK;
}

wm_dtype wm_dtype_of_scales(const wm_tensor *scales)
{
    return scales->dtype == WM_DTYPE_U8 ? WM_DTYPE_F8_E8M0 : scales->dtype;
}

wm_status wm_group_fail(const wm_grouping *grouping, const wm_group *group, wm_status status,
                        const char *format, ...)
{
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    const char *file = wm_tensor_file(grouping->catalog->entries.items[group->members[0]].tensor);
    return FAIL(grouping->error, status, "cannot dequantise %.*s of %s: %s", TEXT_ARGS(group->stem),
                file ? file : grouping->catalog->files.items[0], problem);
}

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
    return WM_STATUS_OK;
}

wm_status wm_dequantize(wm_catalog *catalog, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    wm_grouping grouping = {.catalog = catalog,
                            .arena = arena,
                            .result = catalog,
                            .error = error,
                            .name = {.arena = arena}};
    size_t count = catalog->entries.count;
    wm_tensor **kept = ARENA_ARRAY(arena, wm_tensor *, count);
    TRY_ALLOC(kept, error);
    for (size_t i = 0; i < count; i++) {
        kept[i] = catalog->entries.items[i].tensor;
    }
    for (size_t i = 0; i < count; i++) {
        wm_group group;
        TRY(find_group(&grouping, i, &group));
        if (!group.suffix) {
            continue;
        }
        TRY(wm_tensor_rename(arena, group.weight, member_name(&grouping, &group, group.suffix),
                             error));
        TRY_ALLOC(!grouping.name.failed, error);
        for (size_t j = 0; j < group.member_count; j++) {
            kept[group.members[j]] = NULL;
        }
        kept[i] = group.weight;
    }
    catalog->entries.count = 0;
    catalog->thinned = true;
    for (size_t i = 0; i < count; i++) {
        if (!kept[i]) {
            continue;
        }
        if (wm_any_glob_matches(leftovers, COUNT_OF(leftovers), kept[i]->name)) {
            return FAIL(
                error, WM_ERR_UNSUPPORTED,
                "%s has %.200s, which belongs to no complete group of GPTQ, AWQ, FP8, MXFP4 or "
                "bitsandbytes 4-bit tensors. Leave out --dequantize to see the tensors as stored.",
                catalog->files.items[0], kept[i]->name);
        }
        TRY(wm_catalog_append(catalog, kept[i], error));
    }
    return wm_catalog_index(catalog, error);
}

static uint64_t counted_values(const wm_catalog *catalog, size_t position)
{
    const wm_tensor *tensor = catalog->entries.items[position].tensor;
    return tensor->tied_to ? 0 : wm_tensor_value_count(tensor);
}

wm_status wm_model_count_parameters(const wm_model *model, uint64_t *count, wm_error *error)
{
    REQUIRE(count, "the place for the count", error);
    *count = 0;
    REQUIRE(model, "the model", error);
    const wm_catalog *catalog = &model->catalog;
    wm_arena arena = {0};
    wm_error problem;
    wm_grouping grouping = {
        .catalog = catalog, .arena = &arena, .error = &problem, .name = {.arena = &arena}};
    wm_status status = WM_STATUS_OK;
    for (size_t i = 0; !status && i < catalog->entries.count; i++) {
        wm_group group;
        *count += counted_values(catalog, i);
        status = find_group(&grouping, i, &group);
        if (!status && group.suffix) {
            *count += catalog->entries.items[i].tensor->tied_to ? 0 : group.values;
            for (size_t j = 0; j < group.member_count; j++) {
                *count -= counted_values(catalog, group.members[j]);
            }
        }
        /* A group that cannot be understood counts as the tensors that it is stored in. */
        status = status == WM_ERR_FORMAT || status == WM_ERR_UNSUPPORTED ? WM_STATUS_OK : status;
    }
    wm_arena_free(&arena);
    return status ? FAIL(error, status, "%s", problem.message) : WM_STATUS_OK;
}
