/* The matrix kernel. Activations lie in panels of sixteen tokens, channel after channel, so neither
 * operand is packed, and the result has the layout of the input. */
#ifndef WM_DTYPE_MATMUL_H
#define WM_DTYPE_MATMUL_H

#include <stdbool.h>
#include <stddef.h>

enum {
    WM_PANEL = 16,
    WM_PANEL_GROUP = 4 /* every tier is fastest on a multiple of so many panels */
};

/* One channel of a panel's tokens. */
typedef float wm_lanes[WM_PANEL];

/* out[panel][row] = the sum over k of weights[row][k] * in[panel][k]. Each sum is one chain of
 * fused multiply-adds, from zero and in the order of k, so every tier gives the same bits. */
typedef struct wm_matmul {
    const float *weights;
    size_t weight_stride;
    size_t rows;
    size_t depth; /* at least 1 */
    wm_lanes *in;
    size_t in_stride;
    wm_lanes *out;
    size_t out_stride;
    size_t panels;
    bool accumulates; /* the chains start from `out` instead */
} wm_matmul;

#endif
