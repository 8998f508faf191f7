/* The reader cuts tensors into tiles, each a run of the tensor's bytes, and fills them on several
 * threads within a memory budget. Everything that consumes values is a sink on it. */
#ifndef WM_TENSOR_READER_H
#define WM_TENSOR_READER_H

#include "tensor/tensor.h"

typedef struct wm_tile {
    size_t request;  /* the position of its tensor among the requests */
    uint64_t offset; /* in the tensor's row-major bytes */
    size_t size;
    const uint8_t *data;
    const uint8_t *partner_data;
    unsigned worker;
} wm_tile;

/* Called on any thread, in no order. The data is valid until it returns. */
typedef wm_status (*wm_tile_fn)(void *context, const wm_tile *tile, wm_error *error);

/* Hands every tile to `consume`. The requests' buffers are not used. */
wm_status wm_read_tiles(const wm_read_request *requests, size_t count, wm_tile_fn consume,
                        void *context, const wm_read_options *options, wm_error *error);

/* The largest power of two such that so many values take at most `bytes` in either tensor. A
 * tensor of an unknown dtype counts its bytes as values. `partner` may be NULL. */
uint64_t wm_even_values(const wm_tensor *tensor, const wm_tensor *partner, uint64_t bytes);
/* Tiles here start at multiples of wm_even_values() for 1 MiB, whatever the tensor is made of. With
 * `partners`, each tile comes with the same values of another tensor. Leave the budget unset. */
wm_status wm_read_even_tiles(const wm_read_request *requests, const wm_tensor *const *partners,
                             size_t count, wm_tile_fn consume, void *context,
                             const wm_read_options *options, wm_error *error);

#endif
