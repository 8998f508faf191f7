/* What a model's attention keeps for each token, from its config or its GGUF metadata. */
#ifndef WM_PLAN_ATTENTION_H
#define WM_PLAN_ATTENTION_H

#include "model/model.h"

typedef struct wm_attention {
    const char *architecture; /* as the model names it, or NULL */
    bool is_known;            /* if not, nothing below counts */
    uint64_t layers;
    uint64_t heads;                 /* of keys and values */
    const wm_value *heads_by_layer; /* instead, or NULL */
    uint64_t head_values;           /* in one head's key and value together */
    bool is_latent;
    uint64_t window; /* 0 if no layer slides */
    uint64_t period; /* every so many layers, one does not slide; 0: all do */
    uint64_t first_sliding;
    const wm_value *layer_types; /* instead of those two, or NULL */
} wm_attention;

/* `config` is the model's config.json, or NULL. */
wm_status wm_read_attention(wm_arena *arena, const wm_model *model, const wm_value *config,
                            wm_attention *attention, wm_error *error);
/* The values that a layer caches at a context length. False if that is beyond counting. */
bool wm_cached_values(const wm_attention *attention, uint64_t layer, uint64_t context,
                      uint64_t *values);

#endif
