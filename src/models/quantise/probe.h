/* A probe estimates importance without calibration data: it runs a few tokens through an
 * approximate forward pass, and records each matrix's inputs. It finds tensors by llama.cpp's
 * names, so it serves every family. It omits RoPE, and skips blocks of unknown shape. */
#ifndef WM_QUANTISE_PROBE_H
#define WM_QUANTISE_PROBE_H

#include "family/config.h"
#include "quantise/signal.h"

typedef struct wm_probe {
    const wm_catalog *catalog;
    wm_guide *guides;
    wm_error *error;
    wm_read_options options;
    wm_config config;
    wm_activation_kind activation;
    bool subtracts_mean; /* LayerNorm rather than RMSNorm */
    float epsilon;
    wm_batch residual; /* the residual stream */
    /* After a skipped block, the channels' magnitudes are still useful, but not their
     * correlations. */
    bool skipped_block;
    wm_text prefix;   /* of the current layer: "blk.7." */
    wm_arena scratch; /* freed after each block */
} wm_probe;

/* The prefix, a module and "weight" or "bias". NULL if there is no such tensor. */
const wm_tensor *wm_probe_find(const wm_probe *self, const char *module, const char *kind);
/* A number among the GGUF's keys, or `fallback`. */
float wm_probe_key(const wm_probe *self, const char *key, float fallback);
/* Applies that norm in place, if there is one. */
wm_status wm_probe_norm(wm_probe *self, const char *module, wm_batch batch);
/* Sets the guide of each listed module whose input width fits `in`. The list ends with NULL. */
wm_status wm_probe_record_inputs(wm_probe *self, const char *const *modules, wm_batch in,
                                 wm_detail detail);
/* Leaves `out` empty if there is no such matrix, or if its width does not fit `in`. */
wm_status wm_probe_linear(wm_probe *self, const char *module, wm_batch in, wm_batch *out);
wm_status wm_probe_copy(wm_probe *self, wm_batch batch, wm_batch *copy);

/* These give what a block adds to the residual, or leave `out` empty. */
wm_status wm_probe_attention(wm_probe *self, wm_batch in, wm_batch *out);
wm_status wm_probe_feed_forward(wm_probe *self, wm_batch in, wm_batch *out);

/* Starts the residual stream with the embeddings of sample tokens. */
wm_status wm_probe_embed(wm_probe *self);

enum {
    WM_MAX_CHANNELS = 1 << 17
};

#endif
