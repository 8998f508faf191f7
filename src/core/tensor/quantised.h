/* Importance-weighted quantisation, with GPTQ's error feedback. */
#ifndef WM_TENSOR_QUANTISED_H
#define WM_TENSOR_QUANTISED_H

#include "tensor/tensor.h"

/* The Hessian H = D + UU' of a matrix's quantisation error: errors e in a row cost e'He. D's
 * diagonal is `importance`, and U's columns are the rows of `directions`. Both are F32. */
typedef struct wm_guide {
    /* [1, columns], or a row for each matrix of a stack. NULL, or zeros: all columns are alike. */
    const wm_tensor *importance;
    const wm_tensor *directions; /* [WM_DIRECTIONS, columns], or NULL */
} wm_guide;

/* As wm_make_cast(), but where the dtype has a search, it minimises the guide's cost. The guide is
 * not copied, and can be filled in at any time before the result is read. */
wm_status wm_make_quantised(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                            const wm_guide *guide, wm_tensor **result, wm_error *error);

#endif
