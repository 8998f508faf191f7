/* What a search needs to know of each block type: the values that it can hold, where good scales
 * are to be found, and how a block is packed. */
#ifndef WM_DTYPE_GRIDS_H
#define WM_DTYPE_GRIDS_H

#include "dtype/dtype.h"
#include "dtype/pack.h"

typedef enum wm_grid_kind {
    WM_GRID_CENTRED, /* scale q */
    WM_GRID_OFFSET,  /* scale q + offset, with q from 0 */
    WM_GRID_CURVED   /* scale times one of IQ4's levels */
} wm_grid_kind;

typedef struct wm_grid {
    wm_dtype dtype;
    wm_grid_kind kind;
    size_t run;  /* the values that share a scale */
    float least; /* of q, or of the levels */
    float most;
    /* A run's scale and its negated offset are these multiples of the block's two halves. Both are
     * zero if the run is the block. */
    float least_multiple;
    float most_multiple;
    size_t half_at; /* where in a block those halves are */
    /* A trial puts a run's extreme this far beyond the end of the grid. Short of the end, the steps
     * are coarser, but may happen to fit; beyond it, they are finer, and the extreme is cut off. */
    float shortest;
    float furthest;
    int trials;
    /* Codes and scales count from their least. This packs all but the halves. */
    void (*pack)(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                 uint8_t *block);
} wm_grid;

/* NULL for a dtype that has no search. */
const wm_grid *wm_grid_of(wm_dtype dtype);

#endif
