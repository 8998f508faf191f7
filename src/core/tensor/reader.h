/* The reader cuts tensors into tiles, each a run of the tensor's bytes, and fills them on several
 * threads within a memory budget. Everything that consumes values is a sink on it. */
#ifndef WM_TENSOR_READER_H
#define WM_TENSOR_READER_H

#include "tensor/tensor.h"

typedef struct wm_tile {
    const wm_tensor *tensor;
    size_t request;  /* the position of that among the requests */
    uint64_t offset; /* in the tensor's row-major bytes */
    size_t size;
    const uint8_t *data;
    const uint8_t *partner_data;
    unsigned worker;
    struct wm_worker *scratch; /* that worker's state */
} wm_tile;

/* Called on any thread, in no order. The data is valid until it returns. */
typedef wm_status (*wm_tile_fn)(void *context, const wm_tile *tile, wm_error *error);

/* What to read, and where it goes. With none of `consume`, `ring` and `receive`, it goes to the
 * requests' buffers, which are otherwise not used. */
typedef struct wm_reading {
    const wm_read_request *requests;
    size_t count;
    /* Tiles start at multiples of wm_even_values() for 1 MiB, whatever the tensor is made of. Leave
     * the budget unset. */
    bool is_even;
    /* Only with `is_even`: each tile comes with the same range of values of a second tensor. */
    const wm_tensor *const *partners;
    bool encodes_tiles; /* `consume` calls wm_encode_tile() */
    wm_tile_fn consume;
    void *context;
    /* At most one of these two. They get a tile after `consume`, on the calling thread. Tensors
     * come in order, except that small remote ones that follow each other in a file stay together.
     */
    const wm_ring *ring;
    wm_stream_fn receive;
    void *receiver;
} wm_reading;

wm_status wm_read(const wm_reading *reading, const wm_read_options *options, wm_error *error);

static inline wm_status wm_read_tiles(const wm_read_request *requests, size_t count,
                                      wm_tile_fn consume, void *context,
                                      const wm_read_options *options, wm_error *error)
{
    wm_reading reading = {
        .requests = requests, .count = count, .consume = consume, .context = context};
    return wm_read(&reading, options, error);
}

/* Passes the tile's part of `encoding`, a cast or a quantisation of its tensor, to `consume` in one
 * or more tiles. They are computed from the tile, so the source is not read again. */
wm_status wm_encode_tile(const wm_tile *tile, const wm_tensor *encoding, wm_tile_fn consume,
                         void *context);

/* The largest power of two such that so many values take at most `bytes` in either tensor. A
 * tensor of an unknown dtype counts its bytes as values. `partner` may be NULL. */
uint64_t wm_even_values(const wm_tensor *tensor, const wm_tensor *partner, uint64_t bytes);

#endif
