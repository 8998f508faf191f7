/* Copies between two strided layouts, reduced to the fewest and longest runs. */
#ifndef WM_TENSOR_STRIDED_H
#define WM_TENSOR_STRIDED_H

#include "base/limits.h"

/* One loop of a copy. Strides are in bytes. */
typedef struct wm_copy_loop {
    int64_t count;
    int64_t from;
    int64_t to;
} wm_copy_loop;

/* Nested loops around a copy of `run` bytes. They go through the input in ascending order. */
typedef struct wm_strided_copy {
    int64_t from;
    uint8_t *to;
    int64_t run;
    size_t count;
    wm_copy_loop loops[WM_RANK_MAX];
} wm_strided_copy;

void wm_strided_start(wm_strided_copy *walk, int64_t item_bytes, uint8_t *to);
void wm_strided_add(wm_strided_copy *walk, int64_t count, int64_t from_stride, int64_t to_stride);

/* Merges the loops that are contiguous on both sides. Call it once they are all added. */
void wm_strided_coalesce(wm_strided_copy *walk);

/* The input bytes from the first that the loops touch to the last. */
int64_t wm_strided_span(const wm_copy_loop *loops, size_t count, int64_t run);

void wm_strided_run(const wm_copy_loop *loops, size_t count, int64_t run, const uint8_t *from,
                    uint8_t *to);

#endif
