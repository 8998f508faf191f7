/* The arithmetic of an estimate. A signal is WM_BATCH tokens' vectors, with each channel's values
 * together. Nothing here depends on the maths library, so an estimate is the same everywhere. */
#ifndef WM_QUANTISE_SIGNAL_H
#define WM_QUANTISE_SIGNAL_H

#include "dtype/kernels.h"
#include "quantise/importance.h"

typedef float wm_channel[WM_BATCH];

typedef struct wm_signal {
    wm_channel *channels; /* NULL if there is no such signal */
    size_t width;
} wm_signal;

typedef enum wm_activation {
    WM_ACTIVATION_SILU,
    WM_ACTIVATION_GELU,
    WM_ACTIVATION_RELU,
    WM_ACTIVATION_SQUARED_RELU,
    WM_ACTIVATION_SIGMOID
} wm_activation;

typedef struct wm_attention {
    wm_signal queries;
    wm_signal keys;
    wm_signal values;
    size_t heads;
    size_t key_heads;
    float scale;
    bool is_causal;
} wm_attention;

/* Zeroed. */
wm_status wm_new_signal(wm_arena *arena, size_t width, wm_signal *signal, wm_error *error);
/* The matrix has as many columns as `in` has channels, and as many rows as `out`. */
wm_status wm_project(wm_arena *arena, const wm_tensor *matrix, wm_signal in, wm_signal out,
                     unsigned threads, wm_error *error);
/* Each run of `size` channels gets a mean square of 1. */
void wm_normalise(wm_signal signal, size_t size, bool centres, float epsilon);
void wm_activate(wm_signal signal, wm_activation activation);
/* With no regard to positions. `out` is zeroed, and has a value's size for each head. */
void wm_attend(const wm_attention *attention, wm_signal out);
/* Turns each token's scores into the shares of its `count` best, and zeros for the rest. */
void wm_route(wm_signal scores, size_t count);

/* ---- What a signal says of the matrices that take it ---- */

typedef enum wm_detail {
    WM_DETAIL_SIZES,
    WM_DETAIL_DIRECTIONS,
    /* One direction is the first token. Heads that find nothing else attend to it, so an error in
     * its value reaches every token. */
    WM_DETAIL_FIRST_TOKEN
} wm_detail;

/* `importance` gets a value for each channel; with directions, WM_DIRECTIONS such rows follow it.
 * All are zero if the signal is not finite. */
void wm_summarise(wm_signal signal, wm_detail detail, float *importance);

#endif
