/* Checks a model that is truncated to its first layers, and updates its GGUF keys. */
#include "convert/passes.h"
#include "family/config.h"
#include "family/truncate.h"

#define BLOCK_COUNT ".block_count"

wm_status wm_check_last_layer(const wm_request *request, const wm_catalog *draft, wm_error *error)
{
    if (!request->first_layers) {
        return WM_STATUS_OK;
    }
    wm_config config;
    TRY(wm_config_of(request->model, draft->arena, &config, error));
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

/* For keys that were copied. A translation reports these when it checks the config. */
static wm_status check_kept_layers(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    wm_config config;
    TRY(wm_config_of_keys(draft, &config, error));
    uint32_t count = config.hparams.layer_count;
    uint32_t full = wm_first_layer(&config, wm_has_full_attention);
    uint32_t attending = wm_first_layer(&config, wm_attends);
    if (attending >= request->first_layers && attending < count) {
        return wm_catalog_diagnose(draft, WM_CODE_WILL_NOT_LOAD, error,
                                   "no layer that is kept has attention, and llama.cpp cannot run "
                                   "such a model; --layers 0-%u keeps one that has",
                                   attending);
    }
    if (full >= request->first_layers && full < count &&
        wm_scope_at(&config, 0).layer->mask == WM_MASK_SLIDING && config.hparams.is_causal) {
        return wm_catalog_diagnose(draft, WM_CODE_NEWER_RUNTIME, error,
                                   "only sliding layers are kept, which takes a llama.cpp newer "
                                   "than b9222; --layers 0-%u keeps a full one",
                                   full);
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
    if (request->route != WM_ROUTE_TO_GGUF && request->container == WM_CONTAINER_GGUF) {
        TRY(check_kept_layers(request, draft, error));
    }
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
            TRY(wm_truncate_keys(&draft->metadata, prefix, layers, request->first_layers, error));
        }
    }
    return WM_STATUS_OK;
}
