/* Computes each layer's cache size from the family's formulas. */
#include "family/cache.h"

#include "family/formula.h"

/* llama.cpp uses a sliding window only in the families that have a window pattern. */
#define USUAL_WINDOW                                                \
    "!layer_types ? (@block_count ? 0 : sliding_window) : "         \
    "layer_types[layer] == 'sliding_attention' ? sliding_window : " \
    "layer_types[layer] == 'full_attention' || $has_other_layers ? 0 : 'unknown'"

/* Null counts as none. */
static wm_status count(wm_scope *scope, const char *formula, uint64_t *result)
{
    wm_value value = {0};
    if (formula) {
        TRY(wm_evaluate(scope, formula, &value));
    }
    *result = wm_value_uint(&value);
    if (value.type && (value.type != WM_VALUE_INT || value.as.integer < 0)) {
        return wm_fail_setting(scope, wm_text_of("cache"));
    }
    return WM_STATUS_OK;
}

static wm_status measure(const wm_config *config, wm_cache *cache, wm_error *error)
{
    const wm_family *family = config->family;
    wm_scope scope = {.config = config, .error = error};
    TRY(wm_count_layers(&scope, NULL, &cache->layer_count));
    cache->layers = ARENA_ARRAY(config->arena, wm_layer_cache, cache->layer_count);
    TRY_ALLOC(cache->layers, error);
    for (; scope.layer < cache->layer_count; scope.layer++) {
        wm_layer_cache *layer = &cache->layers[scope.layer];
        TRY(count(&scope, family->cached ? family->cached : WM_DEFAULT_CACHE, &layer->values));
        TRY(count(&scope, family->window ? family->window : USUAL_WINDOW, &layer->window));
        TRY(count(&scope, family->state, &layer->state));
    }
    return WM_STATUS_OK;
}

wm_status wm_measure_layer_caches(const wm_config *config, wm_cache *cache, wm_error *error)
{
    wm_error problem;
    *cache = (wm_cache){0};
    if (!config->family) {
        return WM_STATUS_OK;
    }
    wm_status status = measure(config, cache, &problem);
    if (status == WM_ERR_FORMAT) {
        *cache = (wm_cache){0};
    } else if (status) {
        return FAIL(error, status, "%s", problem.message);
    }
    return WM_STATUS_OK;
}
