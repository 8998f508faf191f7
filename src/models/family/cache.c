/* Computes each layer's cache size from the hyper-parameters. */
#include "family/cache.h"

#include "base/checked.h"

/* False if a size is missing or beyond counting. */
static bool measure_attention(const wm_scope *at, wm_layer_cache *cache)
{
    const wm_hparams *hp = at->hp;
    const wm_layer_hparams *layer = at->layer;
    cache->window = layer->mask == WM_MASK_FULL ? 0 : hp->window;
    if (layer->shares_kv) {
        return true;
    }
    uint64_t indexed = 0;
    if (layer->has_indexer) {
        indexed = hp->indexer.head_dim * (1 + (uint64_t)hp->indexer.extra_cached);
    }
    if (layer->mixer == WM_MIXER_COMPRESSED_ATTENTION) {
        cache->values = layer->head_dim;
        if (layer->compress_ratio) {
            cache->summary_values = wm_divide_up(layer->head_dim + indexed, layer->compress_ratio);
        }
        return layer->head_dim;
    }
    if (layer->mixer == WM_MIXER_LATENT_ATTENTION && !hp->mla.caches_heads) {
        cache->values = (uint64_t)hp->mla.kv_lora_rank + hp->rope.dims + indexed;
        return hp->mla.kv_lora_rank > 0;
    }
    return layer->head_dim &&
           wm_multiply(layer->kv_head_count, (uint64_t)layer->head_dim + layer->value_dim,
                       &cache->values) &&
           wm_add(cache->values, indexed, &cache->values);
}

/* The convolution's last inputs, and the state-space model's state. */
static bool measure_state(const wm_scope *at, wm_layer_cache *cache)
{
    const wm_ssm_hparams *ssm = &at->hp->ssm;
    uint64_t channels =
        at->layer->mixer == WM_MIXER_SHORT_CONV ? at->hp->hidden_size : wm_ssm_channels(ssm);
    return ssm->conv_kernel && channels &&
           wm_multiply(ssm->conv_kernel - 1, channels, &cache->state) &&
           wm_add(cache->state, (uint64_t)ssm->state_size * ssm->inner_size, &cache->state);
}

static bool measure(const wm_scope *at, wm_layer_cache *cache)
{
    if (at->config->family->flags & WM_FAMILY_ENCODER) {
        return true;
    }
    return at->layer->mixer != WM_MIXER_UNKNOWN &&
           (!wm_attends(at) || measure_attention(at, cache)) &&
           (!wm_recurs(at) || measure_state(at, cache)) &&
           wm_add(cache->state, at->layer->extra_state, &cache->state) &&
           cache->state <= UINT64_MAX / sizeof(float);
}

wm_status wm_measure_layer_caches(const wm_config *config, wm_arena *arena, wm_cache *cache,
                                  wm_error *error)
{
    uint32_t count = config->hparams.layer_count;
    *cache = (wm_cache){.layers = ARENA_ARRAY(arena, wm_layer_cache, count)};
    TRY_ALLOC(cache->layers, error);
    bool is_known = config->family && !(config->family->flags & WM_FAMILY_UNKNOWN_CACHE) &&
                    !config->has_unusable_number;
    for (uint32_t i = 0; is_known && i < count; i++) {
        wm_scope at = wm_scope_at(config, i);
        is_known = measure(&at, &cache->layers[i]);
    }
    cache->layer_count = is_known ? count : 0;
    return WM_STATUS_OK;
}
