/* A tensor assembled from rectangular shards (boxes), as distributed checkpoints store it. */
#ifndef WM_TENSOR_MOSAIC_H
#define WM_TENSOR_MOSAIC_H

#include "tensor/tensor.h"

typedef struct wm_box {
    const wm_tensor *tensor;
    const int64_t *start; /* along each axis of the whole */
} wm_box;

/* The caller has checked that the boxes fill the shape exactly, and have one dtype whose blocks are
 * single values. There is at least one. They are not copied. */
wm_status wm_make_mosaic(wm_arena *arena, const wm_box *boxes, size_t count, const int64_t *shape,
                         wm_tensor **whole, wm_error *error);

#endif
