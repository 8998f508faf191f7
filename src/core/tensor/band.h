/* The rows of a transposed tensor are columns of its source, and a tile has too few of them for
 * long reads. So the workers fill a band of many rows together, and then take their tiles from it.
 *
 * One band serves all such tensors of a call. A position counts through their bytes in order. */
#ifndef WM_TENSOR_BAND_H
#define WM_TENSOR_BAND_H

#include "tensor/fill.h"

typedef struct wm_band wm_band;

/* What a transposed tensor is best read in. */
uint64_t wm_band_bytes(const wm_tensor *tensor, unsigned threads);

/* No band is larger than `most_bytes`. It lasts as long as the arena. */
wm_band *wm_band_new(wm_arena *arena, wm_monitor *monitor, unsigned threads, size_t most_bytes,
                     size_t tile_bytes);

/* Gives the tile at `offset` of the tensor whose first byte has the position `origin`, and may work
 * or wait for it. Every tile must be held and released, and none is begun before an earlier one. */
wm_status wm_band_hold(wm_band *band, const wm_tensor *tensor, uint64_t origin, uint64_t offset,
                       size_t size, wm_worker *worker, const uint8_t **data);
void wm_band_release(wm_band *band, size_t size);

#endif
