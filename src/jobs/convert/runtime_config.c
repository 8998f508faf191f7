/* What a runtime needs in config.json. */
#include <stdio.h>

#include "convert/runtime.h"
#include "family/conventions.h"
#include "family/runtimes.h"
#include "syntax/json.h"

static wm_status read_settings(const wm_staging *staging, wm_arena *arena, wm_members *settings,
                               wm_error *error)
{
    char size[16];
    wm_value object;
    snprintf(size, sizeof size, "%u", wm_dtypes[staging->dtype].block_values);
    wm_text text = wm_text_replacing(arena, wm_text_of(staging->quant->settings), "GROUP", size);
    TRY_ALLOC(text.data, error);
    TRY(wm_json_read_table(text.data, arena, &object, error));
    *settings = wm_members_of(&object);
    return WM_STATUS_OK;
}

/* transformers moves a tower's modules as it loads them, so a pattern stands for all of those. NULL
 * when memory runs out. */
static const char *name_module(const wm_family *family, wm_arena *arena, const wm_tensor *matrix)
{
    const char *tower =
        matrix->name + (wm_starts_with(matrix->name, "model.") ? strlen("model.") : 0);
    size_t size = strspn(tower, "abcdefghijklmnopqrstuvwxyz_");
    if (wm_globs_match(family->left_out, matrix->name) && tower[size] == '.' &&
        !wm_starts_with(tower, "layers.") && !wm_starts_with(tower, "language_model.")) {
        return wm_arena_format(arena, "re:(.*\\.)?%.*s(\\..*)?$", (int)size, tower);
    }
    return wm_arena_copy(arena, matrix->name, matrix->name_size - strlen(".weight"));
}

/* compressed-tensors takes every other linear layer to be quantised. */
static wm_status list_ignored(const wm_staging *staging, wm_arena *arena, wm_members *settings,
                              wm_error *error)
{
    VECTOR(wm_value) modules = {0};
    wm_name_set seen = {0};
    TRY_ALLOC(wm_name_set_put(&seen, arena, wm_text_of(WM_USUAL_HEAD)), error);
    for (size_t i = 0; i < staging->as_named.entries.count; i++) {
        const wm_tensor *tensor = staging->as_named.entries.items[i].tensor;
        if (tensor->rank == 2 && !wm_is_group_dtype(tensor->dtype) &&
            wm_ends_with(tensor->name, ".weight")) {
            const char *module = name_module(staging->config->family, arena, tensor);
            TRY_ALLOC(module && wm_name_set_put(&seen, arena, wm_text_of(module)), error);
        }
    }
    for (size_t i = 0; i < seen.count; i++) {
        TRY_ALLOC(VECTOR_PUSH(arena, &modules, wm_string_value(seen.items[i])), error);
    }
    return wm_put_member(arena, settings, "ignore", wm_array_value(modules.items, modules.count),
                         error);
}

wm_status wm_add_runtime_settings(const wm_request *request, wm_output *output, wm_value *config,
                                  wm_error *error)
{
    wm_arena *arena = output->catalog.arena;
    wm_members settings;
    TRY(read_settings(output->staging, arena, &settings, error));
    wm_remove_quantisation(config);
    if (request->runtime->is_mlx) {
        TRY(wm_spell_out_settings(output->staging->config, config, error));
    } else {
        TRY(list_ignored(output->staging, arena, &settings, error));
    }
    wm_members members = wm_members_of(config);
    if (request->runtime->is_mlx) {
        TRY(wm_put_member(arena, &members, "quantization", wm_object_value(&settings), error));
    }
    TRY(wm_put_member(arena, &members, "quantization_config", wm_object_value(&settings), error));
    *config = wm_object_value(&members);
    return WM_STATUS_OK;
}
