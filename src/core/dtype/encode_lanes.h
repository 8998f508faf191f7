/* Encoders that match ggml's reference quantisers bit for bit, with the same arithmetic, and for
 * the K types the same candidate scales and error weights. A lane holds a block or a sub-block
 * (run). */
#include "dtype/feedback_lanes.h"
#include "dtype/lanes.h"
#include "dtype/multiply_lanes.h"
#include "dtype/pack.h"
#include "dtype/search_lanes.h"

enum {
    SPAN = 32 * LANES, /* the values that are encoded at once */
    RUNS = GROUP / 32  /* in a block of Q4_K or Q5_K */
};

/* Blocks of 32 values: Q4_0, Q4_1, Q5_0, Q5_1 or Q8_0. */
static inline bool small_blocks(unsigned bits, bool has_offset, const float *in, uint8_t *out)
{
    float top = (float)((1 << bits) - 1);
    float middle = (float)(1 << (bits - 1));
    lanes x[32];
    lanes least = set1(0);
    lanes most;
    lanes d;
    load_runs(in, 32, x);
    if (has_offset) {
        find_range(x, 32, &least, &most);
        d = divide(minus(most, least), set1(top));
    } else {
        d = bits == 8 ? divide(magnitude(signed_max(x, 32)), set1(127))
                      : divide(signed_max(x, 32), set1(-middle));
    }
    lanes inverse = inverse_or_zero(d);
    for (size_t i = 0; i < 32; i++) {
        lanes scaled = times(minus(x[i], least), inverse);
        /* The float just below a half makes truncation round halves away from zero. */
        x[i] = bits == 8 ? clamped(plus(scaled, if_greater(set1(0), scaled, set1(-0x1.FFFFFEp-2F),
                                                           set1(0x1.FFFFFEp-2F))),
                                   -128, 127.5F)
                         : clamped(plus(scaled, set1(has_offset ? 0.5F : middle + 0.5F)), 0, top);
    }
    uint8_t codes[SPAN];
    float scales[LANES];
    float offsets[LANES];
    store_runs(x, 32, codes);
    put(scales, d);
    put(offsets, least);

    bool fits = true;
    for (size_t block = 0; block < LANES; block++) {
        const uint8_t *q = codes + 32 * block;
        store_half(out, scales[block], &fits);
        if (has_offset) {
            store_half(out + 2, offsets[block], &fits);
        }
        out += has_offset ? 4 : 2;
        out = wm_pack_32(bits, q, out);
    }
    return fits;
}

static inline lanes weighted_error(const lanes *x, const lanes *weights, const lanes *q,
                                   lanes scale, lanes offset)
{
    lanes error = set1(0);
    for (size_t i = 0; i < 32; i++) {
        lanes residual = minus(plus(times(scale, q[i]), offset), x[i]);
        error = plus(error, times(weights[i], times(residual, residual)));
    }
    return error;
}

/* As ggml's make_qkx2_quants(): fits scale q + offset, with the offset at most zero, to runs of 32.
 * Each trial rounds to a slightly different grid, and refits by weighted least squares. */
static inline void fit_lines(const lanes *x, float top, float first_trial, int trials,
                             lanes *best_scale, lanes *best_offset)
{
    lanes weights[32];
    lanes q[32];
    lanes squares = set1(0);
    for (size_t i = 0; i < 32; i++) {
        squares = plus(squares, times(x[i], x[i]));
    }
    lanes typical = square_root(divide(squares, set1(32)));
    lanes sum_w = set1(0);
    lanes sum_x = set1(0);
    for (size_t i = 0; i < 32; i++) {
        weights[i] = plus(typical, magnitude(x[i]));
        sum_w = plus(sum_w, weights[i]);
        sum_x = plus(sum_x, times(weights[i], x[i]));
    }
    lanes offset;
    lanes most;
    find_range(x, 32, &offset, &most);
    offset = lane_min(offset, set1(0));
    lanes floor = offset;
    lanes inverse_scale = divide(set1(top), minus(most, offset));
    lanes scale = divide(set1(1), inverse_scale);
    for (size_t i = 0; i < 32; i++) {
        q[i] = nearest(clamped(times(inverse_scale, minus(x[i], offset)), 0, top));
    }
    lanes least_error = weighted_error(x, weights, q, scale, offset);

    for (int trial = 0; trial < trials; trial++) {
        inverse_scale = divide(set1(first_trial + 0.1F * (float)trial + top), minus(most, offset));
        lanes sum_q = set1(0);
        lanes sum_qq = set1(0);
        lanes sum_qx = set1(0);
        for (size_t i = 0; i < 32; i++) {
            q[i] = nearest(clamped(times(inverse_scale, minus(x[i], offset)), 0, top));
            lanes weighted = times(weights[i], q[i]);
            sum_q = plus(sum_q, weighted);
            sum_qq = plus(sum_qq, times(weighted, q[i]));
            sum_qx = plus(sum_qx, times(weighted, x[i]));
        }
        lanes determinant = minus(times(sum_w, sum_qq), times(sum_q, sum_q));
        lanes new_offset = divide(minus(times(sum_qq, sum_x), times(sum_q, sum_qx)), determinant);
        lanes new_scale =
            if_greater(new_offset, set1(0), divide(sum_qx, sum_qq),
                       divide(minus(times(sum_w, sum_qx), times(sum_x, sum_q)), determinant));
        new_offset = if_greater(new_offset, set1(0), set1(0), new_offset);
        lanes error = if_greater(determinant, set1(0),
                                 weighted_error(x, weights, q, new_scale, new_offset), least_error);
        scale = if_greater(least_error, error, new_scale, scale);
        offset = if_greater(least_error, error, new_offset, offset);
        least_error = lane_min(error, least_error);
    }
    *best_scale = if_greater(most, floor, scale, set1(0));
    *best_offset = if_greater(most, floor, offset, floor);
}

/* Stores each super-block's scale as F16, and rounds each value to a 6-bit multiple of it. */
static inline lanes in_six_bits(lanes values, uint8_t *half, size_t block_bytes, uint8_t *multiples,
                                bool *fits)
{
    float each[LANES];
    float inverse_scales[LANES];
    float units[LANES];
    put(each, values);
    for (size_t first = 0; first < LANES; first += RUNS, half += block_bytes) {
        float most = 0;
        for (size_t i = first; i < first + RUNS; i++) {
            most = each[i] > most ? each[i] : most;
        }
        float unit = store_half(half, most / 63, fits);
        for (size_t i = first; i < first + RUNS; i++) {
            inverse_scales[i] = most > 0 ? 63 / most : 0;
            units[i] = unit;
        }
    }
    lanes rounded = nearest(clamped(times(get(inverse_scales), values), 0, 63));
    put(each, rounded);
    for (size_t i = 0; i < LANES; i++) {
        multiples[i] = (uint8_t)each[i];
    }
    return times(get(units), rounded);
}

/* Blocks of Q4_K or Q5_K. */
static inline bool blocks_with_offsets(unsigned bits, const float *in, uint8_t *out)
{
    size_t block_bytes = 16 + GROUP / 8 * (size_t)bits;
    float top = (float)((1 << bits) - 1);
    lanes x[32];
    lanes scale;
    lanes offset;
    load_runs(in, 32, x);
    fit_lines(x, top, bits == 4 ? -1 : -0.5F, bits == 4 ? 21 : 16, &scale, &offset);
    bool fits = true;
    uint8_t scales[LANES];
    uint8_t minimums[LANES];
    scale = in_six_bits(scale, out, block_bytes, scales, &fits);
    lanes minimum = in_six_bits(minus(set1(0), offset), out + 2, block_bytes, minimums, &fits);
    for (size_t i = 0; i < 32; i++) {
        x[i] = nearest(clamped(divide(plus(x[i], minimum), scale), 0, top));
    }
    uint8_t q[SPAN];
    store_runs(x, 32, q);
    for (size_t run = 0; run < LANES; run += RUNS, out += block_bytes) {
        wm_pack_with_offsets(bits, scales + run, minimums + run, q + 32 * run, out);
    }
    return fits;
}

/* As ggml's make_qx_quants(): fits scale q, with q from -32 to 31, to runs of 16. */
static inline lanes fit_scales(const lanes *x)
{
    lanes peak = signed_max(x, 16);
    lanes scale = set1(0);
    lanes merit = set1(0);
    for (int trial = 0; trial < 19; trial++) {
        /* The plain grid comes first, and then those from 0.9 below it to 0.9 above. */
        int nudge = trial == 0 ? 0 : trial < 10 ? trial - 10 : trial - 9;
        lanes inverse_scale = divide(set1(-(32 + 0.1F * (float)nudge)), peak);
        lanes sum_qx = set1(0);
        lanes sum_qq = set1(0);
        for (size_t i = 0; i < 16; i++) {
            lanes q = nearest(clamped(times(inverse_scale, x[i]), -32, 31));
            lanes weight = times(x[i], x[i]);
            sum_qx = plus(sum_qx, times(times(weight, x[i]), q));
            sum_qq = plus(sum_qq, times(times(weight, q), q));
        }
        lanes gain = if_greater(sum_qq, set1(0), trial ? times(sum_qx, sum_qx) : set1(1), set1(0));
        lanes bar = times(merit, sum_qq);
        scale = if_greater(gain, bar, divide(sum_qx, sum_qq), scale);
        merit = if_greater(gain, bar, times(scale, sum_qx), merit);
    }
    return if_greater(set1(1e-15F), magnitude(peak), set1(0), scale);
}

static inline bool block_Q6_K(const float *in, uint8_t *out)
{
    lanes x[16];
    float scales[LANES];
    load_runs(in, 16, x);
    put(scales, fit_scales(x));
    float peak = 0;
    bool fits = true;
    for (size_t i = 0; i < LANES; i++) {
        fits = fits && isfinite(scales[i]);
        peak = fabsf(scales[i]) > fabsf(peak) ? scales[i] : peak;
    }
    if (fabsf(peak) < 1e-15F) {
        memset(out, 0, 210);
        return fits;
    }
    float inverse_scale = -128 / peak;
    float d = store_half(out + 208, 1 / inverse_scale, &fits);
    lanes multiples = nearest(clamped(times(set1(inverse_scale), get(scales)), -128, 127));
    put(scales, multiples);
    for (size_t i = 0; i < LANES; i++) {
        out[192 + i] = (uint8_t)(int8_t)scales[i];
    }
    for (size_t i = 0; i < 16; i++) {
        x[i] = plus(nearest(clamped(divide(x[i], times(set1(d), multiples)), -32, 31)), set1(32));
    }
    uint8_t q[GROUP];
    store_runs(x, 16, q);
    wm_pack_half_of_Q6_K(0, q, out);
    wm_pack_half_of_Q6_K(1, q + 128, out);
    return fits;
}

/* Defines encode_NAME from an expression that encodes a span at `in` to `out`. */
#define SPAN_ENCODER(name, expression)                                                  \
    static bool span_##name(const float *in, uint8_t *out)                              \
    {                                                                                   \
        return all_in_range(in, SPAN) && (expression);                                  \
    }                                                                                   \
    static bool encode_##name(const float *in, uint8_t *out, size_t blocks)             \
    {                                                                                   \
        return encode_spans(span_##name, &wm_dtypes[WM_DTYPE_##name], in, out, blocks); \
    }

static bool encode_spans(bool (*span)(const float *, uint8_t *), const wm_dtype_info *type,
                         const float *in, uint8_t *out, size_t blocks)
{
    size_t per_span = SPAN / type->block_values;
    for (; blocks >= per_span;
         blocks -= per_span, in += SPAN, out += per_span * type->block_bytes) {
        if (!span(in, out)) {
            return false;
        }
    }
    if (!blocks) {
        return true;
    }
    float padded[SPAN] = {0};
    uint8_t encoded[2 * SPAN];
    memcpy(padded, in, blocks * type->block_values * sizeof *in);
    if (!span(padded, encoded)) {
        return false;
    }
    memcpy(out, encoded, blocks * type->block_bytes);
    return true;
}

SPAN_ENCODER(Q4_0, small_blocks(4, false, in, out))
SPAN_ENCODER(Q4_1, small_blocks(4, true, in, out))
SPAN_ENCODER(Q5_0, small_blocks(5, false, in, out))
SPAN_ENCODER(Q5_1, small_blocks(5, true, in, out))
SPAN_ENCODER(Q8_0, small_blocks(8, false, in, out))
SPAN_ENCODER(Q4_K, blocks_with_offsets(4, in, out))
SPAN_ENCODER(Q5_K, blocks_with_offsets(5, in, out))
SPAN_ENCODER(Q6_K, block_Q6_K(in, out) && block_Q6_K(in + GROUP, out + 210))

static void install_encoders(wm_kernels *kernels)
{
    kernels->search_with_feedback = search_with_feedback;
    kernels->add_product = add_product;
    install_searches(kernels);
    INSTALL_ENCODER(Q4_0);
    INSTALL_ENCODER(Q4_1);
    INSTALL_ENCODER(Q5_0);
    INSTALL_ENCODER(Q5_1);
    INSTALL_ENCODER(Q8_0);
    INSTALL_ENCODER(Q4_K);
    INSTALL_ENCODER(Q5_K);
    INSTALL_ENCODER(Q6_K);
}
