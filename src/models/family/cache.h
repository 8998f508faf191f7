/* The size of each layer's KV cache and recurrent state. */
#ifndef WM_FAMILY_CACHE_H
#define WM_FAMILY_CACHE_H

#include "family/config.h"

typedef struct wm_layer_cache {
    uint64_t values;         /* for each token */
    uint64_t summary_values; /* the same, also beyond the window */
    uint64_t window;         /* the sliding window in tokens, or 0 for full attention */
    uint64_t state;          /* F32 values, whatever the number of tokens */
} wm_layer_cache;

typedef struct wm_cache {
    uint64_t layer_count; /* 0 if the cache is unknown */
    wm_layer_cache *layers;
} wm_cache;

/* Follows llama.cpp for a GGUF, and transformers for anything else. */
wm_status wm_measure_layer_caches(const wm_config *config, wm_arena *arena, wm_cache *cache,
                                  wm_error *error);

#endif
