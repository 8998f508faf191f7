/* AVX2 and F16C kernels between F32 and the 8- and 16-bit floats, eight values at a time. Each
 * follows its scalar version in minifloat.h, which also takes the last few values. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include "dtype/minifloat.h"
#include "dtype/x86/avx2.h"

ALWAYS_INLINE __m256i magnitude_of(__m256i bits)
{
    return _mm256_and_si256(bits, splat(~F32_SIGN));
}

/* The lanes that are finite, but at least `least`. */
ALWAYS_INLINE __m256i too_large(__m256i bits, uint32_t least)
{
    __m256i magnitude = magnitude_of(bits);
    return _mm256_and_si256(_mm256_cmpgt_epi32(magnitude, splat(least - 1)),
                            _mm256_cmpgt_epi32(splat(F32_INFINITY), magnitude));
}

/* Shifts right, rounding to nearest even. */
ALWAYS_INLINE __m256i round_off(__m256i bits, uint32_t dropped)
{
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, (int)dropped), splat(1));
    __m256i sum = _mm256_add_epi32(_mm256_add_epi32(bits, splat((1U << (dropped - 1)) - 1)), odd);
    return _mm256_srli_epi32(sum, (int)dropped);
}

static void decode_F16(const uint8_t *in, float *out, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(load16(in + 2 * i)));
    }
    for (; i < count; i++) {
        out[i] = wm_minifloat_decode(MINIFLOAT_F16, wm_load16(in + 2 * i));
    }
}

static bool encode_F16(const float *in, uint8_t *out, size_t count)
{
    __m256i unfit = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        unfit = _mm256_or_si256(unfit, too_large(load32(in + i), wm_float_bits(65520.0F)));
        store16(out + 2 * i, _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
    }
    bool fits = none_set(unfit);
    for (; i < count; i++) {
        wm_store_le(out + 2 * i, 2, wm_minifloat_encode(MINIFLOAT_F16, in[i], &fits));
    }
    return fits;
}

static void decode_BF16(const uint8_t *in, float *out, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        store32(out + i, _mm256_slli_epi32(_mm256_cvtepu16_epi32(load16(in + 2 * i)), 16));
    }
    for (; i < count; i++) {
        out[i] = wm_float_from_bits((uint32_t)wm_load16(in + 2 * i) << 16);
    }
}

static bool encode_BF16(const float *in, uint8_t *out, size_t count)
{
    __m256i unfit = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i bits = load32(in + i);
        __m256i is_nan = _mm256_cmpgt_epi32(magnitude_of(bits), splat(F32_INFINITY));
        __m256i quiet = _mm256_srli_epi32(_mm256_or_si256(bits, splat(F32_QUIET_NAN)), 16);
        unfit = _mm256_or_si256(unfit, too_large(bits, F32_INFINITY - 0x8000));
        store16(out + 2 * i, narrow(choose(is_nan, quiet, round_off(bits, 16))));
    }
    bool fits = none_set(unfit);
    for (; i < count; i++) {
        wm_store_le(out + 2 * i, 2, wm_bf16_encode(in[i], &fits));
    }
    return fits;
}

/* An FP8 code, moved into the fields of an F16, is its value times a power of two. */
ALWAYS_INLINE __m256i decode_lanes(wm_minifloat type, __m128i bytes)
{
    __m128i codes = _mm_cvtepu8_epi16(bytes);
    if (type.specials == WM_SPECIALS_IEEE) {
        return _mm256_castps_si256(_mm256_cvtph_ps(_mm_slli_epi16(codes, 8)));
    }
    if (type.specials == WM_SPECIALS_FN) {
        /* E4M3. Widening repeats the sign, and the shift leaves one copy too many. */
        __m128i half =
            _mm_andnot_si128(_mm_set1_epi16(0x4000), _mm_slli_epi16(_mm_cvtepi8_epi16(bytes), 7));
        __m128i is_nan = _mm_cmpeq_epi16(_mm_slli_epi16(half, 1), _mm_set1_epi16(0x3F80 << 1));
        half = _mm_xor_si128(half, _mm_and_si128(is_nan, _mm_set1_epi16(0x3F80 ^ 0x7E00)));
        return _mm256_castps_si256(_mm256_mul_ps(_mm256_cvtph_ps(half), _mm256_set1_ps(256)));
    }
    /* With five exponent bits the top exponent would read as NaN, so it is taken one lower. */
    __m128i magnitude = _mm_and_si128(codes, _mm_set1_epi16(0x7F));
    __m128i half = _mm_slli_epi16(magnitude, 10 - (int)type.mantissa_bits);
    __m128i at_top = _mm_cmpgt_epi16(half, _mm_set1_epi16(0x7BFF));
    half = _mm_sub_epi16(half, _mm_and_si128(at_top, _mm_set1_epi16(0x400)));
    __m256 scaled =
        _mm256_mul_ps(_mm256_cvtph_ps(half), _mm256_set1_ps(wm_power_of_two(15 - (int)type.bias)));
    __m256i bits =
        _mm256_add_epi32(_mm256_castps_si256(scaled),
                         _mm256_and_si256(_mm256_cvtepi16_epi32(at_top), splat(1U << 23)));
    __m128i is_nan = _mm_cmpeq_epi16(codes, _mm_set1_epi16(0x80));
    __m256i sign = _mm256_and_si256(_mm256_cvtepi8_epi32(bytes), splat(F32_SIGN));
    return _mm256_or_si256(choose(_mm256_cvtepi16_epi32(is_nan), splat(F32_QUIET_NAN), bits), sign);
}

ALWAYS_INLINE void decode_eight(wm_minifloat type, const uint8_t *in, float *out)
{
    store32(out, decode_lanes(type, load8(in)));
}

ALWAYS_INLINE bool encode_eight(wm_minifloat type, const float *in, uint8_t *out)
{
    __m256i bits = magnitude_of(load32(in));
    __m256i normal = _mm256_sub_epi32(round_off(bits, 23 - type.mantissa_bits),
                                      splat((127 - type.bias) << type.mantissa_bits));
    __m256 anchor = _mm256_set1_ps(wm_power_of_two(23 + wm_minifloat_step(type)));
    __m256i subnormal =
        _mm256_sub_epi32(_mm256_castps_si256(_mm256_add_ps(_mm256_castsi256_ps(bits), anchor)),
                         _mm256_castps_si256(anchor));
    __m256i code =
        choose(_mm256_cmpgt_epi32(splat((128 - type.bias) << 23), bits), subnormal, normal);
    if (!none_set(_mm256_cmpgt_epi32(code, splat(type.largest)))) {
        return false;
    }
    __m256i sign = _mm256_and_si256(_mm256_srli_epi32(load32(in), 24), splat(0x80));
    if (type.specials == WM_SPECIALS_FNUZ) {
        sign = _mm256_and_si256(sign, _mm256_cmpgt_epi32(code, _mm256_setzero_si256()));
    }
    __m128i words = narrow(_mm256_or_si256(code, sign));
    _mm_storel_epi64((__m128i *)out, _mm_packus_epi16(words, words));
    return true;
}

#include "dtype/fp8_eights.h"

void wm_install_floats_avx2(wm_kernels *kernels)
{
    INSTALL(F16);
    INSTALL(BF16);
    install_fp8(kernels);
}
#endif
