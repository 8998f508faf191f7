/* AVX2 decoders for the Q and K types, whose layouts are in decode_linear.c. Each unpacks 32
 * integers into the bytes of a vector, and then widens and scales them. A scale times an integer
 * is exact in these types, so a fused multiply-add rounds just as the scalar code does. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include "dtype/blocks.h"
#include "dtype/x86/avx2.h"

ALWAYS_INLINE __m256 half_at(const uint8_t *bytes)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)wm_load16(bytes)));
}

ALWAYS_INLINE __m256i bytes_of(int value)
{
    return _mm256_set1_epi8((char)value);
}

/* The field of `width` bits at `shift` in each byte. */
ALWAYS_INLINE __m256i field(__m256i bytes, int shift, int width)
{
    return _mm256_and_si256(_mm256_srli_epi16(bytes, shift), bytes_of((1 << width) - 1));
}

/* Puts `high` above the lowest `shift` bits of each byte. */
ALWAYS_INLINE __m256i join(__m256i low, __m256i high, int shift)
{
    return _mm256_or_si256(low, _mm256_slli_epi16(high, shift));
}

/* The low nibbles of 16 bytes, and then their high nibbles. */
ALWAYS_INLINE __m256i nibbles(const uint8_t *bytes)
{
    __m256i twice = _mm256_broadcastsi128_si256(load16(bytes));
    return field(_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)), 0, 4);
}

/* Byte i is all ones if bit i of the u32 is set. */
ALWAYS_INLINE __m256i spread_bits(const uint8_t *word)
{
    __m256i which_byte =
        _mm256_set_epi64x(0x0303030303030303, 0x0202020202020202, 0x0101010101010101, 0);
    __m256i which_bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    __m256i spread = _mm256_shuffle_epi8(splat(wm_load32(word)), which_byte);
    return _mm256_cmpeq_epi8(_mm256_and_si256(spread, which_bit), which_bit);
}

ALWAYS_INLINE __m256 widen(__m128i low_bytes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(low_bytes));
}

/* Sixteen values of d q, or with an offset, of d q + m. */
ALWAYS_INLINE void emit16(__m128i q, __m256 d, const __m256 *m, float *out)
{
    __m256 first = widen(q);
    __m256 second = widen(_mm_unpackhi_epi64(q, q));
    _mm256_storeu_ps(out, m ? _mm256_fmadd_ps(first, d, *m) : _mm256_mul_ps(first, d));
    _mm256_storeu_ps(out + 8, m ? _mm256_fmadd_ps(second, d, *m) : _mm256_mul_ps(second, d));
}

ALWAYS_INLINE void emit32(__m256i q, __m256 d, const __m256 *m, float *out)
{
    emit16(_mm256_castsi256_si128(q), d, m, out);
    emit16(_mm256_extracti128_si256(q, 1), d, m, out + 16);
}

/* Two runs of 16, each with its own scale and perhaps its own offset. */
ALWAYS_INLINE void emit_runs(__m256i q, const float *scales, const float *offsets, float *out)
{
    for (size_t run = 0; run < 2; run++) {
        __m256 m = _mm256_set1_ps(offsets ? offsets[run] : 0);
        emit16(run ? _mm256_extracti128_si256(q, 1) : _mm256_castsi256_si128(q),
               _mm256_set1_ps(scales[run]), offsets ? &m : NULL, out + 16 * run);
    }
}

ALWAYS_INLINE __m256 negated(__m256 value)
{
    return _mm256_xor_ps(value, _mm256_set1_ps(-0.0F));
}

ALWAYS_INLINE void block_Q1_0(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 4; i++) {
        __m256i q = _mm256_sub_epi8(_mm256_and_si256(spread_bits(in + 2 + 4 * i), bytes_of(2)),
                                    bytes_of(1));
        emit32(q, half_at(in), NULL, out + 32 * i);
    }
}

ALWAYS_INLINE void block_Q2_0(const uint8_t *in, float *out)
{
    __m256 d = half_at(in);
    for (size_t i = 0; i < 8; i++) {
        __m256i q = _mm256_srlv_epi32(splat(wm_load16(in + 2 + 2 * i)),
                                      _mm256_set_epi32(14, 12, 10, 8, 6, 4, 2, 0));
        q = _mm256_sub_epi32(_mm256_and_si256(q, splat(3)), splat(1));
        _mm256_storeu_ps(out + 8 * i, _mm256_mul_ps(_mm256_cvtepi32_ps(q), d));
    }
}

ALWAYS_INLINE void block_Q4_0(const uint8_t *in, float *out)
{
    emit32(_mm256_sub_epi8(nibbles(in + 2), bytes_of(8)), half_at(in), NULL, out);
}

ALWAYS_INLINE void block_Q4_1(const uint8_t *in, float *out)
{
    __m256 m = half_at(in + 2);
    emit32(nibbles(in + 4), half_at(in), &m, out);
}

ALWAYS_INLINE void block_Q5_0(const uint8_t *in, float *out)
{
    __m256i q =
        _mm256_or_si256(nibbles(in + 6), _mm256_andnot_si256(spread_bits(in + 2), bytes_of(-16)));
    emit32(q, half_at(in), NULL, out);
}

ALWAYS_INLINE void block_Q5_1(const uint8_t *in, float *out)
{
    __m256 m = half_at(in + 2);
    __m256i q =
        _mm256_or_si256(nibbles(in + 8), _mm256_and_si256(spread_bits(in + 4), bytes_of(16)));
    emit32(q, half_at(in), &m, out);
}

ALWAYS_INLINE void signed_bytes(const uint8_t *q, size_t count, __m256 d, float *out)
{
    for (size_t i = 0; i < count; i += 8) {
        _mm256_storeu_ps(out + i, _mm256_mul_ps(widen(load8(q + i)), d));
    }
}

ALWAYS_INLINE void block_Q8_0(const uint8_t *in, float *out)
{
    signed_bytes(in + 2, 32, half_at(in), out);
}

ALWAYS_INLINE void block_Q8_1(const uint8_t *in, float *out)
{
    signed_bytes(in + 4, 32, half_at(in), out);
}

ALWAYS_INLINE void block_Q8_K(const uint8_t *in, float *out)
{
    signed_bytes(in + 4, 256, _mm256_set1_ps(wm_load_float(in)), out);
}

ALWAYS_INLINE void block_Q2_K(const uint8_t *in, float *out)
{
    float scales[16];
    float offsets[16];
    __m256i both = nibbles(in);
    emit16(_mm256_castsi256_si128(both), half_at(in + 80), NULL, scales);
    emit16(_mm256_extracti128_si256(both, 1), negated(half_at(in + 82)), NULL, offsets);
    for (int i = 0; i < 8; i++) {
        emit_runs(field(load32(in + 16 + i / 4 * 32), i % 4 * 2, 2), scales + 2 * i,
                  offsets + 2 * i, out + 32 * i);
    }
}

ALWAYS_INLINE void block_Q3_K(const uint8_t *in, float *out)
{
    __m128i low = _mm_srlv_epi64(_mm_broadcastq_epi64(load8(in + 96)), _mm_set_epi64x(4, 0));
    __m128i high =
        _mm_srlv_epi32(_mm_set1_epi32((int)wm_load32(in + 104)), _mm_set_epi32(6, 4, 2, 0));
    __m128i stored = _mm_or_si128(_mm_and_si128(low, _mm_set1_epi8(15)),
                                  _mm_slli_epi16(_mm_and_si128(high, _mm_set1_epi8(3)), 4));
    float scales[16];
    emit16(_mm_sub_epi8(stored, _mm_set1_epi8(32)), half_at(in + 108), NULL, scales);
    for (int i = 0; i < 8; i++) {
        __m256i q =
            join(field(load32(in + 32 + i / 4 * 32), i % 4 * 2, 2), field(load32(in), i, 1), 2);
        emit_runs(_mm256_sub_epi8(q, bytes_of(4)), scales + 2 * i, NULL, out + 32 * i);
    }
}

ALWAYS_INLINE void runs_of_32(const uint8_t *in, bool has_fifth_bits, float *out)
{
    uint64_t stored[2];
    wm_unpack_scales_and_minimums(in + 4, &stored[0], &stored[1]);
    float scales[8];
    float offsets[8];
    _mm256_storeu_ps(scales, _mm256_mul_ps(widen(load8(&stored[0])), half_at(in)));
    _mm256_storeu_ps(offsets, _mm256_mul_ps(widen(load8(&stored[1])), negated(half_at(in + 2))));
    for (int i = 0; i < 8; i++) {
        __m256i q = field(load32(in + (has_fifth_bits ? 48 : 16) + i / 2 * 32), i % 2 * 4, 4);
        __m256 m = _mm256_set1_ps(offsets[i]);
        emit32(has_fifth_bits ? join(q, field(load32(in + 16), i, 1), 4) : q,
               _mm256_set1_ps(scales[i]), &m, out + 32 * i);
    }
}

ALWAYS_INLINE void block_Q4_K(const uint8_t *in, float *out)
{
    runs_of_32(in, false, out);
}

ALWAYS_INLINE void block_Q5_K(const uint8_t *in, float *out)
{
    runs_of_32(in, true, out);
}

ALWAYS_INLINE void block_Q6_K(const uint8_t *in, float *out)
{
    float scales[16];
    emit16(load16(in + 192), half_at(in + 208), NULL, scales);
    for (int i = 0; i < 8; i++) {
        __m256i low = field(load32(in + i / 4 * 64 + i % 2 * 32), i / 2 % 2 * 4, 4);
        __m256i q = join(low, field(load32(in + 128 + i / 4 * 32), i % 4 * 2, 2), 4);
        emit_runs(_mm256_sub_epi8(q, bytes_of(32)), scales + 2 * i, NULL, out + 32 * i);
    }
}

VECTOR_TYPES(BLOCK_DECODER)

/* These scales are not exact, so nothing is fused. */
static void scale_codes(const uint8_t *codes, size_t count, const wm_scaling *by, uint8_t *out)
{
    __m256 scale = _mm256_set1_ps(by->scale);
    __m256 zero = _mm256_set1_ps(by->zero);
    __m256 offset = _mm256_set1_ps(by->offset);
    for (size_t i = 0; i < count; i += 8) {
        __m256 q = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(load8(codes + i)));
        __m256 values = _mm256_sub_ps(_mm256_mul_ps(scale, _mm256_sub_ps(q, zero)), offset);
        store32(out + 4 * i, _mm256_castps_si256(values));
    }
}

void wm_install_decoders_avx2(wm_kernels *kernels)
{
    kernels->scale_codes = scale_codes;
    VECTOR_TYPES(INSTALL_BLOCK_DECODER)
}
#endif
