/* GPTQ, AWQ and similar weights: small integers packed into 32-bit words, with a scale and a zero
 * point for each output and each group of inputs. With N outputs, K inputs and G groups:
 *
 *     W[n, k] = scales[g, n] (q[k, n] - zeros[g, n]), where g is the group of k
 */
#ifndef WM_TENSOR_PACKED_H
#define WM_TENSOR_PACKED_H

#include "tensor/tensor.h"

typedef enum wm_packing {
    /* Each column of `words` [K bits / 32, N] and each row of `zeros` [G, N bits / 32] is one
     * stream of bits, least significant first. Version 1 stores each zero point minus one. */
    WM_PACKING_GPTQ_V1,
    WM_PACKING_GPTQ_V2,
    /* `zeros` is floats, shaped as the scales: W = scales q - zeros. */
    WM_PACKING_GPTQ_EARLY,
    /* The same, with W = scales q + zeros. */
    WM_PACKING_MLX,
    /* A word of `words` [K, N / 8] or of `zeros` [G, N / 8] holds outputs 0 2 4 6 1 3 5 7. */
    WM_PACKING_AWQ,
    /* A byte of `words`, U8 [K, N / 2], holds two outputs' signed codes. There are no `zeros`. */
    WM_PACKING_PAIRS
} wm_packing;

/* The caller has checked the shapes against each other. */
typedef struct wm_packed {
    wm_packing packing;
    unsigned bits;
    int64_t inputs;
    int64_t group_size;     /* used if there is no `groups` */
    const wm_tensor *words; /* I32, or U8 for pairs */
    /* `words`, `zeros` and `scales` are stored with their axes swapped: outputs first. */
    bool by_rows;
    const wm_tensor *zeros; /* NULL if each is the middle code, 2^(bits - 1) */
    /* NULL, or three numbers that are added in turn to the words of each row of `zeros`. */
    const uint32_t *zero_addends;
    const wm_tensor *scales; /* [G, N] */
    const wm_tensor *groups; /* I32 or I64 [K], or NULL */
} wm_packed;

/* F32 [N, K]. */
wm_status wm_make_unpacked(wm_arena *arena, const wm_packed *packed, wm_tensor **weight,
                           wm_error *error);

#endif
