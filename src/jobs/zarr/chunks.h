/* How a tensor's bytes are cut into Zarr chunks. */
#ifndef WM_ZARR_CHUNKS_H
#define WM_ZARR_CHUNKS_H

#include "tensor/tensor.h"

/* A chunk is one run of bytes: `length` positions along `axis`, one along the axes before it, and
 * all along those after. */
typedef struct wm_chunking {
    size_t axis;
    uint64_t length;
    uint64_t unit_bytes; /* of one position */
    uint64_t per_line;   /* chunks along the axis */
} wm_chunking;

/* `width` is the size of a value, and `room` the bytes that follow the tensor in its file. */
wm_chunking wm_choose_chunks(const wm_tensor *tensor, uint64_t width, uint64_t target,
                             uint64_t room);

#endif
