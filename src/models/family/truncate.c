/* The settings, tensors and GGUF keys that have something for each layer. */
#include "family/truncate.h"

#include "base/checked.h"

/* ---- config.json ---- */

static const char *const layer_counts[] = {
    "*num_*layers", "n_layer", "n_layers", "encoder_layers", "decoder_layers", "depth", NULL};
/* These count the last layers, which truncation drops first. */
static const char *const from_the_end[] = {"num_kv_shared_layers", NULL};
/* A list that is as long as the layers has an item for each, unless it is one of these. */
static const char *const never_by_layer[] = {
    "architectures", "*token*",   "*_mean",    "*_std",       "*_section",   "*_sections",
    "*_pinpoints",   "*_modules", "keys_to_*", "*image_size", "*patch_size", NULL};
/* These have an item for each layer, even where no setting counts the layers. */
static const char *const always_by_layer[] = {"*layer_types", "layers_block_type",
                                              "hybrid_override_pattern", "compress_ratios", NULL};
/* These list the numbers of some layers. */
static const char *const layer_numbers[] = {
    "*_layers",        "*layer*_ids",     "*layer*_idx*",     "*_idxs", "*layer*_indices",
    "*layer*_indexes", "*_block_indexes", "*_visual_indexes", NULL};
/* The same, counting from 1. */
static const char *const layer_ordinals[] = {"ple_layer_ids", NULL};
/* These are objects with a member for some layers, under their numbers. */
static const char *const by_number[] = {"per_layer_config", NULL};
/* These are strings with a letter for each layer. */
static const char *const layer_letters[] = {"hybrid_override_pattern", NULL};

static bool is_layer_count(const wm_value *config, uint64_t number)
{
    for (size_t i = 0; i < config->count; i++) {
        const wm_member *member = &config->as.members[i];
        if (wm_globs_match(layer_counts, member->key) && wm_value_uint(&member->value) == number) {
            return true;
        }
    }
    return false;
}

static void keep_numbers_below(wm_value *list, uint64_t end)
{
    wm_value *items = (wm_value *)list->as.items;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (wm_value_uint(&items[i]) < end) {
            items[kept++] = items[i];
        }
    }
    list->count = kept;
}

static void keep_members_below(wm_value *object, uint64_t end)
{
    wm_member *members = (wm_member *)object->as.members;
    size_t kept = 0;
    for (size_t i = 0; i < object->count; i++) {
        const char *digits = members[i].key;
        uint64_t number;
        if (!wm_parse_digits(&digits, &number) || number < end) {
            members[kept++] = members[i];
        }
    }
    object->count = kept;
}

static void truncate_lists(wm_value *config, uint64_t layers)
{
    for (size_t i = 0; i < config->count; i++) {
        const char *key = config->as.members[i].key;
        wm_value *value = (wm_value *)&config->as.members[i].value;
        bool is_list = value->type == WM_VALUE_ARRAY && !wm_globs_match(never_by_layer, key);
        bool is_letters = value->type == WM_VALUE_STRING && wm_globs_match(layer_letters, key);
        if ((is_list || is_letters) && value->count > layers &&
            (wm_globs_match(always_by_layer, key) || is_layer_count(config, value->count))) {
            value->count = (size_t)layers;
        } else if (is_list && wm_globs_match(layer_numbers, key)) {
            keep_numbers_below(value, layers + wm_globs_match(layer_ordinals, key));
        } else if (value->type == WM_VALUE_OBJECT && wm_globs_match(by_number, key)) {
            keep_members_below(value, layers);
        }
    }
}

void wm_truncate_settings(wm_value *config, uint64_t count)
{
    truncate_lists(config, count);
    uint64_t layers = wm_value_uint(wm_value_find(config, "num_hidden_layers"));
    uint64_t dropped = layers - wm_min(layers, count);
    for (size_t i = 0; i < config->count; i++) {
        wm_member *member = (wm_member *)&config->as.members[i];
        uint64_t stated = wm_value_uint(&member->value);
        if (stated && wm_globs_match(from_the_end, member->key)) {
            member->value = wm_uint_value(stated - wm_min(stated, dropped));
        } else if (wm_globs_match(layer_counts, member->key) && stated > count) {
            member->value = wm_uint_value(count);
        }
    }
}

/* ---- Tensors ---- */

/* These lie outside the layers, but have a slice along `axis` for each layer. */
static const struct {
    const char *const *names;
    size_t axis;
} per_layer_tensors[] = {
    {GLOBS("*embed_tokens_per_layer.weight", "per_layer_token_embd.weight"), 1},
    {GLOBS("*per_layer_model_projection.weight", "per_layer_model_proj.weight"), 0},
};

static wm_status keep_first_slices(const wm_model *model, wm_catalog *draft, uint64_t count,
                                   wm_tensor **tensor, size_t axis, wm_error *error)
{
    wm_config config;
    TRY(wm_config_of(model, draft->arena, &config, error));
    const wm_tensor *whole = *tensor;
    uint64_t layers = config.hparams.layer_count;
    if (whole->rank != 2 || layers < count || (uint64_t)whole->shape[axis] % layers) {
        return wm_catalog_diagnose(draft, WM_CODE_PARTIAL_OUTPUT, error,
                                   "%.200s has a part for each layer, and is kept whole since no "
                                   "config gives a number of layers that fits it",
                                   whole->name);
    }
    wm_slice slices[2] = {{WM_SLICE_RANGE, 0, whole->shape[0], 1},
                          {WM_SLICE_RANGE, 0, whole->shape[1], 1}};
    slices[axis].stop = (int64_t)((uint64_t)whole->shape[axis] / layers * count);
    TRY(wm_make_slice(draft->arena, whole, slices, 2, tensor, error));
    return wm_tensor_rename(draft->arena, *tensor, wm_tensor_text(whole), error);
}

wm_status wm_truncate_tensors(const wm_model *model, wm_catalog *draft, uint64_t count,
                              wm_error *error)
{
    for (size_t i = 0; count && i < draft->entries.count; i++) {
        wm_tensor **tensor = &draft->entries.items[i].tensor;
        for (size_t j = 0; j < COUNT_OF(per_layer_tensors); j++) {
            if (wm_globs_match(per_layer_tensors[j].names, (*tensor)->name)) {
                TRY(keep_first_slices(model, draft, count, tensor, per_layer_tensors[j].axis,
                                      error));
            }
        }
    }
    return WM_STATUS_OK;
}

/* ---- GGUF keys ---- */

/* An array that is as long as the layers has an item for each, unless it is one of these. */
static const char *const keys_never_by_layer[] = {"*.dimension_sections", "*.output_labels",
                                                  "*.image_mean", "*.image_std", NULL};
/* These count the last layers, which truncation drops first. */
static const char *const keys_from_the_end[] = {"*.shared_kv_layers", "*.nextn_predict_layers",
                                                NULL};

wm_status wm_truncate_keys(wm_members *keys, wm_text prefix, uint64_t layers, uint64_t count,
                           wm_error *error)
{
    for (size_t i = 0; i < keys->count; i++) {
        const char *key = keys->items[i].key;
        wm_value *value = &keys->items[i].value;
        if (strncmp(key, prefix.data, prefix.size) != 0) {
            continue;
        }
        /* A list may have no item for an MTP layer. */
        if (value->type == WM_VALUE_ARRAY &&
            (value->count == layers || wm_ends_with(key, ".indexer.types")) &&
            value->count > count && !wm_globs_match(keys_never_by_layer, key)) {
            const wm_value *items;
            TRY(wm_value_items(value, &items, error));
            *value = wm_typed(wm_array_value(items, (size_t)count), value->dtype);
        } else if (wm_ends_with(key, ".decoder_block_count") && wm_value_uint(value) > count) {
            *value = wm_typed(wm_uint_value(count), value->dtype);
        } else if (wm_globs_match(keys_from_the_end, key)) {
            uint64_t stated = wm_value_uint(value);
            *value = wm_typed(wm_uint_value(stated - wm_min(stated, layers - count)), value->dtype);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_remove_mtp_keys(const wm_config *config, wm_members *keys, wm_error *error)
{
    const wm_hparams *hp = &config->hparams;
    const char *prefix = wm_arena_format(config->arena, "%s.", config->name);
    const char *blocks = wm_arena_format(config->arena, "%s.block_count", config->name);
    const char *drafting = wm_arena_format(config->arena, "%s.nextn_predict_layers", config->name);
    TRY_ALLOC(prefix && blocks && drafting, error);
    TRY(wm_truncate_keys(keys, wm_text_of(prefix), wm_block_count(hp), hp->layer_count, error));
    wm_remove_member(keys, drafting);
    return wm_put_member(config->arena, keys, blocks, wm_u32_value(hp->layer_count), error);
}
