/* Importance-weighted quantisation. */
#ifndef WM_TENSOR_QUANTISED_H
#define WM_TENSOR_QUANTISED_H

#include "tensor/tensor.h"

/* As wm_make_cast(), but where the dtype has a search, it minimises the squared error, weighted by
 * each column's importance. That is F32: [1, columns], or a row for each matrix of a stack. With
 * NULL, or zeros, all columns are alike. */
wm_status wm_make_quantised(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                            const wm_tensor *importance, wm_tensor **result, wm_error *error);
/* Whether that made it, and it has a search. */
bool wm_is_quantiser(const wm_tensor *tensor);

#endif
