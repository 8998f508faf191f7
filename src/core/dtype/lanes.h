/* The block encoders are written once, over sixteen lanes of floats. No sum ever crosses lanes, so
 * every tier rounds alike. A tier includes them after it has defined `lanes` and these:
 *
 *     set1, plus, minus, times, divide, square_root, if_greater(a, b, yes, no), get, put
 *     lane_min(a, b), lane_max(a, b)   give b for a NaN
 *     look_up_lanes(table, index)      of sixteen floats, by whole numbers from 0 to 15
 *     load_runs(values, length, x)     lane j of x[i] is values[j * length + i]
 *     store_runs(q, length, bytes)     the reverse, truncating each lane to a byte
 *
 * The layouts are in decode_linear.c and decode_codebook.c. */
#ifndef WM_DTYPE_LANES_H
#define WM_DTYPE_LANES_H

#include <math.h>

#include "dtype/blocks.h"

enum {
    LANES = 16,
    GROUP = 256
};

static inline lanes magnitude(lanes x)
{
    return lane_max(minus(set1(0), x), x);
}

static inline lanes clamped(lanes x, float least, float most)
{
    return lane_min(lane_max(x, set1(least)), set1(most));
}

/* Rounds to nearest even, since adding 1.5 * 2^23 leaves no bits for a fraction. */
static inline lanes nearest(lanes x)
{
    return minus(plus(x, set1(0x1.8p23F)), set1(0x1.8p23F));
}

static inline lanes inverse_or_zero(lanes x)
{
    return if_greater(magnitude(x), set1(0), divide(set1(1), x), set1(0));
}

/* The first value of the greatest magnitude. */
static inline lanes signed_max(const lanes *x, size_t length)
{
    lanes found = set1(0);
    lanes size = set1(0);
    for (size_t i = 0; i < length; i++) {
        found = if_greater(magnitude(x[i]), size, x[i], found);
        size = lane_max(magnitude(x[i]), size);
    }
    return found;
}

static inline void find_range(const lanes *x, size_t length, lanes *least, lanes *most)
{
    *least = x[0];
    *most = x[0];
    for (size_t i = 1; i < length; i++) {
        *least = lane_min(x[i], *least);
        *most = lane_max(x[i], *most);
    }
}

/* No block type reaches 2^30, and the sums in a search would overflow on far larger values. Scaling
 * turns those into infinities, and an infinity times zero is NaN. */
static inline bool all_in_range(const float *values, size_t count)
{
    lanes sums[2] = {set1(0), set1(0)};
    for (size_t at = 0; at < count; at += 2 * (size_t)LANES) {
        for (size_t i = 0; i < 2; i++) {
            lanes scaled = times(get(values + at + i * LANES), set1(0x1p98F));
            sums[i] = plus(sums[i], times(scaled, set1(0)));
        }
    }
    float each[LANES];
    bool are_zero = true;
    put(each, plus(sums[0], sums[1]));
    for (size_t i = 0; i < LANES; i++) {
        are_zero &= each[i] == 0;
    }
    return are_zero;
}

/* Gives the value that was stored. */
static inline float store_half(uint8_t *out, float value, bool *fits)
{
    wm_store_le(out, 2, wm_minifloat_encode(MINIFLOAT_F16, value, fits));
    *fits = *fits && isfinite(value);
    return wm_half_at(out);
}

static inline float store_bf16(uint8_t *out, float value, bool *fits)
{
    uint32_t code = wm_bf16_encode(value, fits);
    wm_store_le(out, 2, code);
    *fits = *fits && isfinite(value);
    return wm_float_from_bits(code << 16);
}

#endif
