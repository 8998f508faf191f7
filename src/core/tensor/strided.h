/* Copies between two strided layouts, reduced to the fewest and longest runs. */
#ifndef WM_TENSOR_STRIDED_H
#define WM_TENSOR_STRIDED_H

#include "base/limits.h"

/* One loop of a copy. Strides are in bytes. */
typedef struct wm_leg {
    int64_t count;
    int64_t from;
    int64_t to;
} wm_leg;

/* Nested loops around a copy of `run` bytes. They go through the input in ascending order. */
typedef struct wm_walk {
    int64_t from;
    uint8_t *to;
    int64_t run;
    size_t count;
    wm_leg legs[WM_RANK_MAX];
} wm_walk;

void wm_walk_start(wm_walk *walk, int64_t item_bytes, uint8_t *to);
void wm_walk_add(wm_walk *walk, int64_t count, int64_t from_stride, int64_t to_stride);

/* Joins the legs that are contiguous on both sides. Call it once they are all added. */
void wm_walk_simplify(wm_walk *walk);

/* The input bytes from the first that the legs touch to the last. */
int64_t wm_walk_span(const wm_leg *legs, size_t count, int64_t run);

void wm_walk_copy(const wm_leg *legs, size_t count, int64_t run, const uint8_t *from, uint8_t *to);

#endif
