/* Whether two tensors have the same bytes. */
#ifndef WM_TENSOR_EQUAL_H
#define WM_TENSOR_EQUAL_H

#include "tensor/tensor.h"

/* Reads both, in constant memory. */
wm_status wm_have_same_bytes(const wm_tensor *a, const wm_tensor *b, bool *are_same,
                             wm_error *error);

#endif
