/* A weight with LoRA adapters or other models merged in. Its values are sums in F32. A model shows
 * them rounded to the base's dtype, but a cast to another dtype starts from the sums, so it rounds
 * only once. */
#ifndef WM_TENSOR_ADAPTED_H
#define WM_TENSOR_ADAPTED_H

#include "tensor/tensor.h"

/* F32: the same values. Reading a NaN or an infinity is an error. `base` is the weight before any
 * adapter, or NULL. */
wm_status wm_make_adapted(wm_arena *arena, const wm_tensor *values, const wm_tensor *base,
                          wm_tensor **result, wm_error *error);
/* The `base` of such a tensor; NULL for any other. */
const wm_tensor *wm_base_of_adapted(const wm_tensor *tensor);

/* A cast to a float type that wm_before_rounding() can undo. */
wm_status wm_make_rounded(wm_arena *arena, const wm_tensor *sum, wm_dtype dtype, wm_tensor **result,
                          wm_error *error);
/* The sum that such a tensor was rounded from; any other tensor itself. */
const wm_tensor *wm_before_rounding(const wm_tensor *tensor);

#endif
