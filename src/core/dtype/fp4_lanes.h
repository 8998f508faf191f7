/* The search for MXFP4 and NVFP4. A run's scale is a float of one byte, so the few codes around the
 * one that its largest value needs are all tried. Levels are doubled, to be whole numbers. */
#ifndef WM_DTYPE_FP4_LANES_H
#define WM_DTYPE_FP4_LANES_H

#include "dtype/grids.h"
#include "dtype/lanes.h"

/* The nearest of 0, 1, 2, 3, 4, 6, 8 and 12, with the value's sign. */
static inline lanes fp4_level(lanes value)
{
    lanes size = magnitude(value);
    lanes step = if_greater(size, set1(8), set1(4), if_greater(size, set1(4), set1(2), set1(1)));
    return times(step, nearest(divide(clamped(value, -12, 12), step)));
}

static inline lanes fp4_code(lanes level)
{
    lanes size = magnitude(level);
    lanes code = lane_min(lane_min(size, plus(times(size, set1(0.5F)), set1(2))), set1(7));
    return if_greater(set1(0), level, plus(code, set1(8)), code);
}

/* Gives each lane's best scale, and sets `codes` to their bytes. */
static lanes choose_fp4_scale(const wm_grid *grid, const float *weights, const lanes *x,
                              float codes[LANES], bool *fits)
{
    const wm_scale_byte *byte = grid->scale_byte;
    float largest[LANES];
    int first[LANES];
    put(largest, magnitude(signed_max(x, grid->run)));
    for (size_t row = 0; row < LANES; row++) {
        first[row] = byte->code_near(largest[row] / 12) + (int)grid->min_overshoot;
        *fits &= largest[row] <= 14 * byte->value_of(byte->last);
    }
    lanes best = set1(0);
    lanes best_code = set1(0);
    lanes least = set1(INFINITY);
    for (int trial = 0; trial < grid->trials; trial++) {
        float scales[LANES];
        for (size_t row = 0; row < LANES; row++) {
            int code = first[row] + trial;
            code = code < byte->first ? byte->first : code > byte->last ? byte->last : code;
            codes[row] = (float)code;
            scales[row] = byte->value_of(code);
        }
        lanes scale = get(scales);
        lanes inverse = divide(set1(1), scale);
        lanes cost = set1(0);
        for (size_t i = 0; i < grid->run; i++) {
            lanes error = minus(times(scale, fp4_level(times(x[i], inverse))), x[i]);
            cost = plus(cost, times(times(error, error), set1(weights[i])));
        }
        best = if_greater(least, cost, scale, best);
        best_code = if_greater(least, cost, get(codes), best_code);
        least = lane_min(cost, least);
    }
    put(codes, best_code);
    return best;
}

#endif
