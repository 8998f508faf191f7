/* The operations of the probe's forward pass. A batch is the activations of WM_BATCH tokens, stored
 * by channel. Nothing uses libm's approximations, so results are the same everywhere. */
#ifndef WM_QUANTISE_SIGNAL_H
#define WM_QUANTISE_SIGNAL_H

#include "dtype/kernels.h"
#include "quantise/importance.h"

typedef float wm_channel[WM_BATCH];

typedef struct wm_batch {
    wm_channel *channels; /* NULL if empty */
    size_t width;
} wm_batch;

typedef enum wm_activation_kind {
    WM_ACTIVATION_SILU,
    WM_ACTIVATION_GELU,
    WM_ACTIVATION_RELU,
    WM_ACTIVATION_SQUARED_RELU,
    WM_ACTIVATION_SIGMOID
} wm_activation_kind;

typedef struct wm_attention {
    wm_batch queries;
    wm_batch keys;
    wm_batch values;
    size_t heads;
    size_t kv_heads;
    float scale;
    bool is_causal;
} wm_attention;

/* Zeroed. */
wm_status wm_new_batch(wm_arena *arena, size_t width, wm_batch *batch, wm_error *error);
/* The matrix has as many columns as `in` has channels, and as many rows as `out`. */
wm_status wm_project(wm_arena *arena, const wm_tensor *matrix, wm_batch in, wm_batch out,
                     unsigned threads, wm_error *error);
/* RMSNorm or LayerNorm, without weights, over each group of `size` channels. */
void wm_normalise_batch(wm_batch batch, size_t size, bool subtracts_mean, float epsilon);
void wm_activate_batch(wm_batch batch, wm_activation_kind activation);
/* Attention without positional encoding. `out` is zeroed, and is heads x head size wide. */
void wm_attend(const wm_attention *attention, wm_batch out);
/* MoE routing: a softmax over each token's top `count` scores, and zeros for the rest. */
void wm_route_top_k(wm_batch scores, size_t count);

/* ---- Statistics of a matrix's inputs ---- */

typedef enum wm_detail {
    WM_DETAIL_DIAGONAL,
    WM_DETAIL_DIRECTIONS,
    /* One direction is the first token. It is the attention sink, so an error in its value vector
     * reaches every token. */
    WM_DETAIL_FIRST_TOKEN
} wm_detail;

/* `importance` gets a value for each channel; with directions, WM_DIRECTIONS such rows follow it.
 * All are zero if an activation is not finite. */
void wm_summarise_inputs(wm_batch batch, wm_detail detail, float *importance);

#endif
