/* Second moments of a dense Hessian's inputs x with some channels y: the sum over the tokens of
 * u(x) u(y)', where u() scales a token and adds the mean as hessian.h describes. */
#ifndef WM_QUANTISE_MOMENTS_H
#define WM_QUANTISE_MOMENTS_H

#include "quantise/hessian.h"

enum {
    WM_MOMENT_CHANNELS = 512 /* of y, at once */
};

typedef struct wm_moments {
    const wm_hessian *hessian;
    const wm_network *network;
    wm_activations x;
    /* In these two a lane is a channel of y. The first has a channel for each token, and is the
     * caller's to fill. The second has one for each column, in the Hessian's order. */
    wm_activations y;
    wm_activations result;
    float *tiles; /* of x, for each worker */
} wm_moments;

wm_status wm_prepare_moments(wm_moments *self, const wm_hessian *hessian, const wm_network *network,
                             wm_activations x, wm_arena *arena, wm_error *error);
/* What that allocates. */
uint64_t wm_moments_bytes(uint64_t tokens, uint64_t columns, unsigned threads);

/* Gives WM_PANEL tokens, from `panel`, of a channel of y. */
typedef void (*wm_channel_fn)(const void *context, size_t channel, size_t panel, float *values);

/* Fills the result for `count` channels of y from `first` on, and for the first `columns`. */
wm_status wm_find_moments(wm_moments *self, wm_channel_fn get, const void *context, size_t first,
                          size_t count, size_t columns, wm_error *error);

#endif
