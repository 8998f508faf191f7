/* The bytes of each layer's cache. */
#include <stdio.h>

#include "base/checked.h"
#include "plan/plan.h"

/* llama.cpp caches F16, and transformers the model's own dtype. */
static wm_dtype cache_dtype(const wm_plan *plan)
{
    if (plan->options.kv_dtype) {
        return plan->options.kv_dtype;
    }
    if (wm_plans_gguf(&plan->options) ||
        wm_format_has(&plan->model->catalog, WM_FORMAT_OWN_SETTINGS)) {
        return WM_DTYPE_F16;
    }
    const wm_value *named =
        wm_value_find(plan->config, wm_value_find(plan->config, "dtype") ? "dtype" : "torch_dtype");
    const char *name = wm_value_string(named);
    if (name) {
        return strcmp(name, "float32") == 0    ? WM_DTYPE_F32
               : strcmp(name, "bfloat16") == 0 ? WM_DTYPE_BF16
                                               : WM_DTYPE_F16;
    }
    const wm_tensor *embedding = plan->embedding;
    return embedding && (embedding->dtype == WM_DTYPE_F32 || embedding->dtype == WM_DTYPE_BF16)
               ? embedding->dtype
               : WM_DTYPE_F16;
}

uint64_t wm_trained_context(const wm_plan *plan)
{
    uint64_t tokens = plan->settings.hparams.trained_context;
    return tokens ? wm_min(tokens, INT32_MAX) : INT32_MAX;
}

bool wm_count_cache(const wm_plan *plan, const wm_layer_cache *layer, uint64_t tokens,
                    uint64_t context, uint64_t *bytes)
{
    const wm_dtype_info *type = &wm_dtypes[cache_dtype(plan)];
    uint64_t values;
    uint64_t summaries;
    return wm_multiply(layer->values, tokens, &values) &&
           wm_multiply(layer->summary_values, context, &summaries) &&
           wm_add(values, summaries, &values) &&
           wm_multiply(wm_divide_up(values, type->block_values), type->block_bytes, bytes) &&
           wm_add(*bytes, layer->state * sizeof(float), bytes);
}

/* A layer with no keys and values of its own reads those of the last one with its mask. */
static void join_readers(wm_plan *plan)
{
    size_t holders[WM_MASK_CHUNKED + 1] = {0};
    for (size_t i = 1; i <= plan->layer_count; i++) {
        if (!plan->groups[i].cache) {
            continue;
        }
        uint32_t number = (uint32_t)wm_layer_number(plan->groups[i].layer);
        const wm_layer_hparams *layer = wm_scope_at(&plan->settings, number).layer;
        if (!layer->shares_kv) {
            holders[layer->mask] = i;
        }
        for (size_t j = i; holders[layer->mask] && j > holders[layer->mask]; j--) {
            plan->is_joined[j] = true;
        }
    }
}

static wm_status find_caches(wm_plan *plan)
{
    wm_cache cache;
    const char *stack = wm_main_stack(plan->layers);
    TRY(wm_measure_layer_caches(&plan->settings, plan->arena, &cache, plan->error));
    plan->cache_is_known = cache.layer_count && plan->layer_count;
    for (size_t i = 1; i <= plan->layer_count; i++) {
        wm_plan_group *group = &plan->groups[i];
        uint64_t number = (uint64_t)wm_layer_number(group->layer);
        if (wm_layer_stack(group->layer) == stack && number < cache.layer_count) {
            group->cache = &cache.layers[number];
        }
    }
    plan->cache_before = ARENA_ARRAY(plan->arena, uint64_t, (uint64_t)plan->layer_count + 3);
    plan->is_joined = ARENA_ARRAY(plan->arena, bool, (uint64_t)plan->layer_count + 2);
    TRY_ALLOC(plan->cache_before && plan->is_joined, plan->error);
    join_readers(plan);
    return WM_STATUS_OK;
}

wm_status wm_measure_caches(wm_plan *plan)
{
    uint64_t context = plan->options.context;
    if (!plan->cache_before) {
        TRY(find_caches(plan));
    }
    for (size_t i = 0; i < plan->layer_count + 2; i++) {
        const wm_layer_cache *cache = context ? plan->groups[i].cache : NULL;
        uint64_t tokens = cache && cache->window ? wm_min(context, cache->window) : context;
        uint64_t bytes = 0;
        if ((cache && !wm_count_cache(plan, cache, tokens, context, &bytes)) ||
            !wm_add(plan->cache_before[i], bytes, &plan->cache_before[i + 1])) {
            return FAIL(plan->error, WM_ERR_ARGUMENT,
                        "the KV cache for %" PRIu64 " tokens is beyond counting. Check --context.",
                        context);
        }
    }
    return WM_STATUS_OK;
}

static void describe_shared_caches(wm_plan *plan)
{
    for (size_t first = 1, last = 1; first <= plan->layer_count; first = ++last) {
        while (plan->is_joined[last + 1]) {
            last++;
        }
        if (last > first && plan->options.node_count > 1) {
            WM_ASSUME(plan, "%s to %s stay on one node, since they share KV caches",
                      plan->groups[first].name, plan->groups[last].name);
        }
    }
}

void wm_describe_caches(wm_plan *plan)
{
    const wm_config *config = &plan->settings;
    describe_shared_caches(plan);
    if (!plan->options.context) {
        WM_ASSUME(plan, "there is no KV cache; --context adds one");
        return;
    }
    if (!plan->cache_is_known) {
        wm_report_diagnose(
            plan->report, WM_CODE_UNKNOWN_CACHE,
            "the KV cache is unknown for the architecture '%s' of %s, so the plan is "
            "for the weights alone; allow for the cache with --reserve",
            config->name ? config->name : "(none given)", config->file);
        WM_ASSUME(plan, "the KV cache is unknown, and is not counted");
        return;
    }
    uint64_t window = 0;
    bool has_state = false;
    for (size_t i = 1; i <= plan->layer_count; i++) {
        const wm_layer_cache *cache = plan->groups[i].cache;
        if (cache) {
            window = wm_max(window, cache->window);
            has_state = has_state || cache->state;
        }
    }
    char sliding[80] = "";
    if (window) {
        snprintf(sliding, sizeof sliding, ", and at most %" PRIu64 " tokens in a sliding layer",
                 window);
    }
    bool is_latent = config->hparams.usual.mixer == WM_MIXER_LATENT_ATTENTION;
    WM_ASSUME(plan, "the KV cache is for one sequence of %" PRIu64 " tokens in %s, in %s: %s%s%s",
              plan->options.context, wm_dtypes[cache_dtype(plan)].name, wm_main_stack(plan->layers),
              is_latent ? "the latent form" : "a key and a value for each KV head", sliding,
              has_state ? "; a recurrent layer keeps its state in F32" : "");
}
