/* What it takes to turn a model into the GGUF that llama.cpp expects of its architecture. An
 * architecture is a row in table.c. */
#ifndef WM_ARCH_ARCHITECTURE_H
#define WM_ARCH_ARCHITECTURE_H

#include "model/catalog.h"

enum {
    WM_RULE_OPTIONAL = 1 << 0,
    WM_RULE_BIAS = 1 << 1,        /* llama.cpp loads a bias too, if there is one */
    WM_RULE_ROTARY = 1 << 2,      /* rows go into the rotary order */
    WM_RULE_TRANSPOSE = 1 << 3,   /* the weight is stored [in, out] */
    WM_RULE_ADD_ONE = 1 << 4,     /* the weight is stored less one */
    WM_RULE_QUERY_SCALE = 1 << 5, /* it also takes up the config's own scale of attention */
    WM_RULE_FIRST_HALF = 1 << 6,  /* of axis 1 */
    WM_RULE_SECOND_HALF = 1 << 7
};

/* Names have no ".weight" or ".bias". '#' is the layer and '@' an expert; experts are stacked. */
typedef struct wm_tensor_rule {
    const char *source;
    const char *target;
    unsigned flags;
} wm_tensor_rule;

/* A GGUF key, after the architecture's name, and the setting of the config that gives it. */
typedef struct wm_key_rule {
    const char *key;
    const char *setting;
    wm_dtype dtype;
    bool optional;
} wm_key_rule;

/* Lists end with an empty row. */
typedef struct wm_architecture {
    const char *model_types[3]; /* as config.json has it */
    const char *name;           /* as llama.cpp has it */
    const wm_tensor_rule *tensors[4];
    const wm_key_rule *keys[3];
    const char *defaults; /* JSON: what transformers assumes where the config is silent */
    const char *fixed;    /* JSON: what llama.cpp assumes whatever the config says */
} wm_architecture;

const wm_architecture *wm_find_architecture(const char *model_type);
const char *wm_known_architectures(wm_arena *arena);
/* LLaMA under Meta's names, which legacy GGML files have too. */
extern const wm_architecture wm_meta_llama;

/* The state of one translation. */
typedef struct wm_translation {
    wm_catalog *draft; /* the source's tensors at first, and in the end the GGUF's */
    const wm_value *source_metadata;
    const wm_convert_options *options;
    wm_error *error;
    const wm_architecture *architecture;
    wm_members settings; /* under transformers' names; a later member overrides an earlier */
    wm_value config;     /* the same, as an object */
} wm_translation;

/* Makes the draft a GGUF that runs. `layers` cuts the model to so many, unless it is 0. */
wm_status wm_translate(wm_catalog *draft, const wm_value *source_metadata,
                       const wm_convert_options *options, uint64_t layers, wm_error *error);

/* ---- Its steps ---- */

/* All but the vocabulary. */
wm_status wm_translate_weights(wm_translation *self, uint64_t layers);

wm_status wm_read_settings(wm_translation *self);
wm_status wm_set_setting(wm_translation *self, const char *name, wm_value value);
/* NULL if it is absent or null. */
const wm_value *wm_setting(const wm_translation *self, const char *name);
wm_status wm_translate_tensors(wm_translation *translation);
wm_status wm_translate_keys(wm_translation *self);

#endif
