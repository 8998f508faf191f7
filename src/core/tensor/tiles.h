/* Cutting a tensor's row-major bytes into tiles, and filling any run of them. */
#ifndef WM_TENSOR_TILES_H
#define WM_TENSOR_TILES_H

#include "tensor/fill.h"

/* The bytes are lines of `extent` units. A tile is `per_tile` units, or what is left of a line. */
typedef struct wm_tiling {
    uint64_t extent;
    uint64_t unit_bytes;
    uint64_t per_tile;
    uint64_t per_line; /* tiles in a line */
    uint64_t count;
} wm_tiling;

/* Tiles of at most `tile_bytes` that are the cheapest to fill: each is one region. */
wm_tiling wm_tile_by_rows(const wm_tensor *tensor, uint64_t tile_bytes);
/* Tiles of `values` values, whatever the shape. */
wm_tiling wm_tile_evenly(const wm_tensor *tensor, uint64_t values);

/* Where a tile starts in the tensor's bytes, and the size of the tile that starts there. */
uint64_t wm_tile_offset(wm_tiling tiling, uint64_t number);
size_t wm_tile_size(wm_tiling tiling, uint64_t offset);

/* Sets the largest region that starts at `offset` and is within `size`, and gives its bytes. */
uint64_t wm_region_at(const wm_tensor *tensor, uint64_t offset, uint64_t size, wm_region *region);
/* The run is whole blocks. */
wm_status wm_fill_bytes(const wm_tensor *tensor, uint64_t offset, size_t size, uint8_t *out,
                        wm_worker *worker);

#endif
