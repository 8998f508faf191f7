/* Every conversion passes through F32, in chunks that stay in the first-level cache. F64 and the
 * integers can hold more than F32 does; they get there by rounding to odd, which keeps enough for
 * a second rounding to give what a direct one would. */
#include "dtype/convert.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "dtype/minifloat.h"

enum {
    CHUNK = WM_SEARCH_ROWS * WM_SEARCH_COLUMNS
};

static bool is_wide(wm_dtype dtype)
{
    return dtype == WM_DTYPE_F64 || wm_is_integer(dtype);
}

bool wm_can_convert(wm_dtype from, wm_dtype to)
{
    wm_dtype_class class = wm_dtypes[from].class;
    if (class == WM_CLASS_OPAQUE || class == WM_CLASS_COMPLEX) {
        return false;
    }
    if (wm_dtypes[to].class == WM_CLASS_SIGNED) {
        return from == WM_DTYPE_BOOL ||
               (is_wide(from) && wm_dtypes[from].block_bytes < wm_dtypes[to].block_bytes);
    }
    wm_kernels kernels;
    if (!wm_is_blocks(to)) {
        return wm_is_float(to);
    }
    wm_kernels_init(&kernels, WM_TIER_SCALAR);
    return kernels.encode[to] != NULL;
}

static double load_wide(wm_dtype dtype, const uint8_t *in, bool to_odd)
{
    if (dtype == WM_DTYPE_F64) {
        return wm_double_from_bits(wm_load64(in));
    }
    size_t width = wm_dtypes[dtype].block_bytes;
    uint64_t magnitude = dtype == WM_DTYPE_BOOL ? *in != 0 : wm_load_le(in, width);
    bool negative =
        wm_dtypes[dtype].class == WM_CLASS_SIGNED && wm_sign_extend(magnitude, width) < 0;
    if (negative) {
        magnitude = 0 - (uint64_t)wm_sign_extend(magnitude, width);
    }
    if (to_odd && magnitude >> 53 && (magnitude & 0x7FF)) {
        magnitude = (magnitude & ~(uint64_t)0x7FF) | 0x800;
    }
    return negative ? -(double)magnitude : (double)magnitude;
}

static float round_to_odd(double value)
{
    float nearest = (float)value;
    if (nearest == value || isnan(nearest)) {
        return nearest;
    }
    uint32_t toward_zero = wm_float_bits(nearest) - (fabs((double)nearest) > fabs(value));
    return wm_float_from_bits(toward_zero | 1);
}

static bool load_floats(const wm_kernels *kernels, wm_conversion conversion, const uint8_t *in,
                        float *out, size_t count)
{
    const wm_dtype_info *from = &wm_dtypes[conversion.from];
    if (!is_wide(conversion.from)) {
        kernels->decode[conversion.from](in, out, count / from->block_values);
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        double value = load_wide(conversion.from, in + i * from->block_bytes, true);
        out[i] = conversion.to == WM_DTYPE_F32 ? (float)value : round_to_odd(value);
        if (isinf(out[i]) && fabs(value) <= DBL_MAX) {
            if (!conversion.saturate) {
                return false;
            }
            out[i] = value < 0 ? -FLT_MAX : FLT_MAX;
        }
    }
    return true;
}

/* Brings values into the finite range of a type. An infinity stays if the type has one. */
static void clamp(wm_dtype dtype, float *values, size_t count)
{
    static const struct {
        float largest;
        bool has_infinity;
    } ranges[WM_DTYPE_COUNT] = {
        [WM_DTYPE_F16] = {65504, true},         [WM_DTYPE_BF16] = {0x1.FEp127F, true},
        [WM_DTYPE_F8_E4M3] = {448, false},      [WM_DTYPE_F8_E5M2] = {57344, true},
        [WM_DTYPE_F8_E4M3FNUZ] = {240, false},  [WM_DTYPE_F8_E5M2FNUZ] = {57344, false},
        [WM_DTYPE_F8_E8M0] = {0x1p127F, false}, [WM_DTYPE_F6_E2M3] = {7.5F, false},
        [WM_DTYPE_F6_E3M2] = {28, false},       [WM_DTYPE_F4] = {6, false},
    };
    float high = ranges[dtype].largest;
    float low = dtype == WM_DTYPE_F8_E8M0 ? 0x1p-127F : -high;
    for (size_t i = 0; i < count; i++) {
        if (!(isinf(values[i]) && ranges[dtype].has_infinity)) {
            values[i] = values[i] > high ? high : values[i] < low ? low : values[i];
        }
    }
}

static bool store_floats(const wm_kernels *kernels, wm_conversion conversion, float *in,
                         uint8_t *out, size_t count)
{
    if (conversion.to == WM_DTYPE_F64) {
        for (size_t i = 0; i < count; i++) {
            wm_store_le(out + 8 * i, 8, wm_double_bits(in[i]));
        }
        return true;
    }
    wm_encode_fn encode = kernels->encode[conversion.to];
    size_t blocks = count / wm_dtypes[conversion.to].block_values;
    if (encode(in, out, blocks)) {
        return true;
    }
    if (!conversion.saturate || wm_is_blocks(conversion.to)) {
        return false;
    }
    clamp(conversion.to, in, count);
    return encode(in, out, blocks);
}

bool wm_convert(const wm_kernels *kernels, wm_conversion conversion, const uint8_t *in,
                uint8_t *out, size_t count)
{
    const wm_dtype_info *from = &wm_dtypes[conversion.from];
    const wm_dtype_info *to = &wm_dtypes[conversion.to];
    if (conversion.to == wm_successor_of(conversion.from)) {
        return wm_repack(conversion.from, in, out, count / from->block_values);
    }
    if (is_wide(conversion.to) && is_wide(conversion.from)) {
        /* An integer that is widened has at most 32 bits, which a double holds. */
        for (size_t i = 0; i < count; i++) {
            double value = load_wide(conversion.from, in + i * from->block_bytes, false);
            wm_store_le(out + i * to->block_bytes, to->block_bytes,
                        conversion.to == WM_DTYPE_F64 ? wm_double_bits(value)
                                                      : (uint64_t)(int64_t)value);
        }
        return true;
    }
    if (conversion.to == WM_DTYPE_F32 && WM_HOST_IS_LITTLE && (uintptr_t)out % sizeof(float) == 0) {
        return load_floats(kernels, conversion, in, (float *)(void *)out, count);
    }
    _Alignas(32) float floats[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t size = (size_t)wm_min(CHUNK, count - done);
        if (!load_floats(kernels, conversion, in + done / from->block_values * from->block_bytes,
                         floats, size) ||
            !store_floats(kernels, conversion, floats,
                          out + done / to->block_values * to->block_bytes, size)) {
            return false;
        }
    }
    return true;
}
