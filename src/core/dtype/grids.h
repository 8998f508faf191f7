/* Each block type's quantisation grid: its levels, the range of scales to search, and its
 * packing. */
#ifndef WM_DTYPE_GRIDS_H
#define WM_DTYPE_GRIDS_H

#include "dtype/dtype.h"
#include "dtype/pack.h"

typedef enum wm_grid_kind {
    WM_GRID_SYMMETRIC, /* scale q */
    WM_GRID_AFFINE,    /* scale q + offset, with q from 0 */
    WM_GRID_NONLINEAR, /* scale times one of IQ4's levels */
    WM_GRID_FP4,       /* scale times one of E2M1's values */
    WM_GRID_FP8,       /* one of E4M3's values */
    WM_GRID_CODEBOOK   /* scale times the signed levels of a codebook's entries */
} wm_grid_kind;

typedef struct wm_codebook {
    const uint16_t *entries; /* as in codebooks.h */
    size_t count;
    size_t dimensions; /* the values in an entry */
    unsigned level_bits;
    float levels[8];
    float typical_level; /* normally distributed values are best scaled to this RMS */
    bool has_even_signs; /* an even number of an octet's values is negative */
} wm_codebook;

/* A codebook rounds an octet of values at once. These are places among its codes. The first two
 * have a code for each of its entries. */
enum {
    WM_OCTET_INDEX = 0, /* the low eight bits */
    WM_OCTET_HIGH_BITS = 2,
    WM_OCTET_SIGNS = 4, /* a bit for each negative value */
    WM_OCTET = 8
};

enum {
    WM_LONGEST_RUN = 128
};

/* The byte that holds an FP4 run's scale. Codes grow with their values. */
typedef struct wm_scale_byte {
    int first; /* of the codes that are written */
    int last;
    int (*code_near)(float scale);
    float (*value_of)(int code); /* halved, since the levels are doubled */
} wm_scale_byte;

typedef struct wm_grid {
    wm_dtype dtype;
    wm_grid_kind kind;
    size_t run;  /* the size of a sub-block, whose values share a scale */
    float least; /* of q, or of the levels */
    float most;
    /* A run's scale and negated offset are multiples, in this range, of the super-block's F16 d and
     * dmin. Both are zero if the run is the block. */
    float least_multiple;
    float most_multiple;
    size_t half_at; /* the offset of d and dmin in a block */
    /* A trial puts a run's largest value this far beyond the end of the grid. Short of the end, the
     * steps are coarser, but may happen to fit; beyond it, they are finer, and that value is
     * clipped. For FP4 the trials are codes, from `min_overshoot` past the nearest. */
    float min_overshoot;
    float max_overshoot;
    int trials;
    /* Codes and scales count from their least. This packs all but d and dmin. */
    void (*pack)(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                 uint8_t *block);
    const wm_codebook *codebook;     /* or NULL */
    const wm_scale_byte *scale_byte; /* likewise */
} wm_grid;

/* NULL for a dtype that has no search. */
const wm_grid *wm_grid_of(wm_dtype dtype);
/* The same, among those with a codebook. */
const wm_grid *wm_codebook_grid_of(wm_dtype dtype);

#endif
