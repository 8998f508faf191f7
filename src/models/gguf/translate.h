/* Turns a model into the GGUF that llama.cpp expects of its family. */
#ifndef WM_GGUF_TRANSLATE_H
#define WM_GGUF_TRANSLATE_H

#include "family/projector.h"
#include "tokenizer/encoder.h"

typedef struct wm_translation {
    wm_catalog *draft; /* the source's tensors at first, and in the end the GGUF's */
    const wm_value *source_metadata;
    const wm_convert_options *options;
    uint64_t layers;  /* to cut the model to, or 0 */
    bool trusts_ties; /* these two are as in wm_config */
    bool keeps_mtp;
    wm_error *error;
    /* Outputs, which start as zero. */
    wm_config config;
    const wm_projector *projector; /* NULL if the model has none that is known */
    wm_ledger tower;               /* the projector's tensors, which wm_translate leaves out */
} wm_translation;

/* The tensors and the architecture's keys. */
wm_status wm_translate_weights(wm_translation *self);
/* Those, and the card, the sampling defaults and the vocabulary. The caller reports on `tower`. */
wm_status wm_translate(wm_translation *self);

/* For a draft of a merged GGUF: replaces the tokenizer's keys with the adapter's. */
wm_status wm_replace_tokenizer(wm_translation *self);

/* The encoder of an opened model of any format, also a merged one. It lives as long as `arena`. A
 * model with no tokenizer, or with one that cannot be followed, gets an error. */
wm_status wm_model_encoder(const wm_model *model, wm_arena *arena, const wm_encoder **encoder,
                           wm_error *error);

#endif
