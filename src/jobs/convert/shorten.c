/* Updates the tensors and GGUF keys of a model that is truncated to its first layers. */
#include "base/checked.h"
#include "convert/passes.h"
#include "family/config.h"

#define BLOCK_COUNT ".block_count"

/* An array that is as long as the layers has an item for each, unless it is one of these. */
static const char *const never_by_layer[] = {"*.dimension_sections", "*.output_labels",
                                             "*.image_mean", "*.image_std", NULL};
/* These count the last layers, which truncation drops first. */
static const char *const from_the_end[] = {"*.shared_kv_layers", "*.nextn_predict_layers", NULL};

/* These lie outside the layers, but have a slice along `axis` for each layer. */
static const struct {
    const char *const *names;
    size_t axis;
} per_layer_tensors[] = {
    {GLOBS("*embed_tokens_per_layer.weight", "per_layer_token_embd.weight"), 1},
    {GLOBS("*per_layer_model_projection.weight", "per_layer_model_proj.weight"), 0},
};

static wm_status read_source_config(const wm_request *request, const wm_catalog *draft,
                                    wm_config *config, wm_error *error)
{
    *config = (wm_config){.arena = draft->arena,
                          .catalog = &request->model->catalog,
                          .metadata = &request->model->metadata};
    return wm_read_config(config, error);
}

static wm_status keep_first_slices(const wm_request *request, wm_catalog *draft, wm_tensor **tensor,
                                   size_t axis, wm_error *error)
{
    wm_config config;
    TRY(read_source_config(request, draft, &config, error));
    const wm_tensor *whole = *tensor;
    uint64_t layers = config.hparams.layer_count;
    if (whole->rank != 2 || layers < request->first_layers ||
        (uint64_t)whole->shape[axis] % layers) {
        return wm_catalog_diagnose(draft, WM_CODE_PARTIAL_OUTPUT, error,
                                   "%.200s has a part for each layer, and is kept whole since no "
                                   "config gives a number of layers that fits it",
                                   whole->name);
    }
    wm_slice slices[2] = {{WM_SLICE_RANGE, 0, whole->shape[0], 1},
                          {WM_SLICE_RANGE, 0, whole->shape[1], 1}};
    slices[axis].stop = (int64_t)((uint64_t)whole->shape[axis] / layers * request->first_layers);
    TRY(wm_make_slice(draft->arena, whole, slices, 2, tensor, error));
    return wm_tensor_rename(draft->arena, *tensor, wm_tensor_text(whole), error);
}

wm_status wm_shorten_tensors(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    for (size_t i = 0; request->first_layers && i < draft->entries.count; i++) {
        wm_tensor **tensor = &draft->entries.items[i].tensor;
        for (size_t j = 0; j < COUNT_OF(per_layer_tensors); j++) {
            if (wm_globs_match(per_layer_tensors[j].names, (*tensor)->name)) {
                TRY(keep_first_slices(request, draft, tensor, per_layer_tensors[j].axis, error));
            }
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_check_last_layer(const wm_request *request, const wm_catalog *draft, wm_error *error)
{
    if (!request->first_layers) {
        return WM_STATUS_OK;
    }
    wm_config config;
    TRY(read_source_config(request, draft, &config, error));
    if (!config.family || !(config.family->flags & WM_FAMILY_ENDS_UNWINDOWED)) {
        return WM_STATUS_OK;
    }
    uint64_t last = request->first_layers - 1;
    while (wm_scope_at(&config, last).layer->mask == WM_MASK_SLIDING) {
        last++;
    }
    if (last < request->first_layers) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "layer %" PRIu64 " has a sliding window, and transformers runs the last layer of "
                "%s without one. Give --layers 0-%" PRIu64 ".",
                request->first_layers - 1, config.family->model_type, last);
}

static wm_status note_sliding_layers(const wm_request *request, wm_catalog *draft, uint64_t sliding,
                                     wm_error *error)
{
    /* A translation has already reported this, when it checked the config. */
    if (request->first_layers > sliding || request->container != WM_CONTAINER_GGUF ||
        request->route == WM_ROUTE_TO_GGUF) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(draft, WM_CODE_NEWER_RUNTIME, error,
                               "only sliding layers are kept, which takes a llama.cpp newer than "
                               "b9222; --layers 0-%" PRIu64 " keeps a full one",
                               sliding);
}

/* The number of layers before the first with full attention; 0 if there is none. */
static wm_status count_sliding_layers(const wm_catalog *draft, uint64_t *sliding, wm_error *error)
{
    wm_value metadata = wm_object_value(&draft->metadata);
    const char *architecture = wm_value_string(wm_value_find(&metadata, "general.architecture"));
    *sliding = 0;
    if (!architecture) {
        return WM_STATUS_OK;
    }
    const char *key =
        wm_arena_format(draft->arena, "%s.attention.sliding_window_pattern", architecture);
    TRY_ALLOC(key, error);
    const wm_value *pattern = wm_value_find(&metadata, key);
    if (wm_value_type_of(pattern) == WM_VALUE_ARRAY) {
        const wm_value *slides;
        TRY(wm_value_items(pattern, &slides, error));
        size_t count = 0;
        while (count < pattern->count &&
               (wm_value_bool(&slides[count]) || wm_value_int(&slides[count]))) {
            count++;
        }
        *sliding = count < pattern->count ? count : 0;
        return WM_STATUS_OK;
    }
    wm_config config = {
        .arena = draft->arena, .catalog = draft, .metadata = &metadata, .is_gguf = true};
    TRY(wm_read_config(&config, error));
    if (config.family && config.family->flags & WM_FAMILY_ENCODER) {
        return WM_STATUS_OK;
    }
    /* The last layer of each period has full attention. */
    uint64_t period = pattern                          ? wm_value_uint(pattern)
                      : config.hparams.ssm.conv_kernel ? 0
                                                       : config.hparams.layer_period;
    *sliding = period ? period - 1 : 0;
    return WM_STATUS_OK;
}

/* A translation has already reported this, when it checked the config. */
static wm_status note_recurrent_layers(const wm_request *request, wm_catalog *draft,
                                       wm_error *error)
{
    wm_value metadata = wm_object_value(&draft->metadata);
    wm_config config = {
        .arena = draft->arena, .catalog = draft, .metadata = &metadata, .is_gguf = true};
    if (request->route == WM_ROUTE_TO_GGUF || request->container != WM_CONTAINER_GGUF) {
        return WM_STATUS_OK;
    }
    TRY(wm_read_config(&config, error));
    size_t first = wm_first_layer(&config, wm_attends);
    if (first < request->first_layers || first == config.hparams.layer_count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        draft, WM_CODE_WILL_NOT_LOAD, error,
        "no layer that is kept has attention, and llama.cpp cannot run such a "
        "model; --layers 0-%zu keeps one that has",
        first);
}

/* `prefix` begins the keys of a stack of layers, whose count was `layers`. */
static wm_status shorten_stack(const wm_request *request, wm_catalog *draft, wm_text prefix,
                               uint64_t layers, wm_error *error)
{
    for (size_t i = 0; i < draft->metadata.count; i++) {
        const char *key = draft->metadata.items[i].key;
        wm_value *value = &draft->metadata.items[i].value;
        if (strncmp(key, prefix.data, prefix.size) != 0) {
            continue;
        }
        if (value->type == WM_VALUE_ARRAY && value->count == layers &&
            !wm_globs_match(never_by_layer, key)) {
            const wm_value *items;
            TRY(wm_value_items(value, &items, error));
            *value = wm_typed(wm_array_value(items, (size_t)request->first_layers), value->dtype);
        } else if (wm_ends_with(key, ".decoder_block_count") &&
                   wm_value_uint(value) > request->first_layers) {
            *value = wm_typed(wm_uint_value(request->first_layers), value->dtype);
        } else if (wm_globs_match(from_the_end, key)) {
            uint64_t count = wm_value_uint(value);
            count -= wm_min(count, layers - request->first_layers);
            *value = wm_typed(wm_uint_value(count), value->dtype);
        }
    }
    return WM_STATUS_OK;
}

static bool is_set(const wm_request *request, const char *key)
{
    for (size_t i = 0; i < request->options.metadata_count; i++) {
        if (strcmp(request->options.metadata[i].key, key) == 0) {
            return true;
        }
    }
    return false;
}

wm_status wm_shorten_metadata(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    enum {
        MAX_STACKS = 16
    };
    if (!request->first_layers) {
        return WM_STATUS_OK;
    }
    uint64_t sliding;
    TRY(count_sliding_layers(draft, &sliding, error));
    TRY(note_sliding_layers(request, draft, sliding, error));
    TRY(note_recurrent_layers(request, draft, error));
    size_t stacks = 0;
    for (size_t i = 0; i < draft->metadata.count; i++) {
        wm_member *member = &draft->metadata.items[i];
        if (!wm_ends_with(member->key, BLOCK_COUNT)) {
            continue;
        }
        if (++stacks > MAX_STACKS) {
            return FAIL(
                error, WM_ERR_UNSUPPORTED,
                "%s has more than %d keys that count layers. Leave out --layers, and choose "
                "the tensors with --only.",
                draft->files.items[0], MAX_STACKS);
        }
        uint64_t layers = wm_value_uint(&member->value);
        if (!layers && !is_set(request, member->key)) {
            TRY(wm_catalog_diagnose(
                draft, WM_CODE_WILL_NOT_LOAD, error,
                "%.200s in %s is no number of layers, so it and the keys with an "
                "item for each layer are not shortened; --set can correct them",
                member->key, draft->files.items[0]));
        } else if (layers > request->first_layers) {
            member->value = wm_typed(wm_uint_value(request->first_layers), member->value.dtype);
            wm_text prefix = {member->key, strlen(member->key) - strlen(BLOCK_COUNT) + 1};
            TRY(shorten_stack(request, draft, prefix, layers, error));
        }
    }
    return WM_STATUS_OK;
}
