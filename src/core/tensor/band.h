/* A band is a shared buffer of a transposed tensor's rows. Those are columns of the source, and a
 * tile has too few of them for long reads, so the workers fill a band together and take their tiles
 * from it. One band serves all such tensors of a call. A position is an offset in all their
 * bytes. */
#ifndef WM_TENSOR_BAND_H
#define WM_TENSOR_BAND_H

#include "tensor/fill.h"

typedef struct wm_band wm_band;

/* The preferred band size for a transposed tensor. */
uint64_t wm_band_bytes(const wm_tensor *tensor, unsigned threads);

/* No band is larger than `max_bytes`. It lasts as long as the arena. */
wm_band *wm_band_new(wm_arena *arena, wm_monitor *monitor, unsigned threads, size_t max_bytes,
                     size_t tile_bytes);

/* Gives the tile at `offset` of the tensor that starts at position `origin`, and may help fill the
 * band or wait. Every tile must be acquired and released, and none started before an earlier
 * one. */
wm_status wm_band_acquire(wm_band *band, const wm_tensor *tensor, uint64_t origin, uint64_t offset,
                          size_t size, wm_worker *worker, const uint8_t **data);
void wm_band_release(wm_band *band, size_t size);

#endif
