/* The block encoders' AVX2 tier: lanes as two registers, whose sums can overlap. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include "dtype/x86/avx2.h"

typedef struct lanes {
    __m256 part[2];
} lanes;

#define BOTH(operation, a, b) \
    ((lanes){{operation((a).part[0], (b).part[0]), operation((a).part[1], (b).part[1])}})

ALWAYS_INLINE lanes set1(float value)
{
    return (lanes){{_mm256_set1_ps(value), _mm256_set1_ps(value)}};
}

ALWAYS_INLINE lanes get(const float *values)
{
    return (lanes){{_mm256_loadu_ps(values), _mm256_loadu_ps(values + 8)}};
}

ALWAYS_INLINE void put(float *values, lanes x)
{
    _mm256_storeu_ps(values, x.part[0]);
    _mm256_storeu_ps(values + 8, x.part[1]);
}

ALWAYS_INLINE lanes plus(lanes a, lanes b)
{
    return BOTH(_mm256_add_ps, a, b);
}

ALWAYS_INLINE lanes minus(lanes a, lanes b)
{
    return BOTH(_mm256_sub_ps, a, b);
}

ALWAYS_INLINE lanes times(lanes a, lanes b)
{
    return BOTH(_mm256_mul_ps, a, b);
}

ALWAYS_INLINE lanes divide(lanes a, lanes b)
{
    return BOTH(_mm256_div_ps, a, b);
}

ALWAYS_INLINE lanes lane_min(lanes a, lanes b)
{
    return BOTH(_mm256_min_ps, a, b);
}

ALWAYS_INLINE lanes lane_max(lanes a, lanes b)
{
    return BOTH(_mm256_max_ps, a, b);
}

ALWAYS_INLINE lanes square_root(lanes a)
{
    return (lanes){{_mm256_sqrt_ps(a.part[0]), _mm256_sqrt_ps(a.part[1])}};
}

ALWAYS_INLINE __m256 if_greater_8(__m256 a, __m256 b, __m256 yes, __m256 no)
{
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

ALWAYS_INLINE lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    return (lanes){{if_greater_8(a.part[0], b.part[0], yes.part[0], no.part[0]),
                    if_greater_8(a.part[1], b.part[1], yes.part[1], no.part[1])}};
}

ALWAYS_INLINE __m256 pick_8(const float *table, __m256 index)
{
    __m256i position = _mm256_cvttps_epi32(index);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), position),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), position),
                            _mm256_castsi256_ps(_mm256_slli_epi32(position, 28)));
}

ALWAYS_INLINE lanes look_up_lanes(const float *table, lanes index)
{
    return (lanes){{pick_8(table, index.part[0]), pick_8(table, index.part[1])}};
}

/* Transposes the 4 x 4 matrix in each half of four registers. */
ALWAYS_INLINE void transpose_halves(__m256 *rows)
{
    __m256 front[2] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
    __m256 back[2] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    rows[0] = _mm256_shuffle_ps(front[0], front[1], 0x44);
    rows[1] = _mm256_shuffle_ps(front[0], front[1], 0xEE);
    rows[2] = _mm256_shuffle_ps(back[0], back[1], 0x44);
    rows[3] = _mm256_shuffle_ps(back[0], back[1], 0xEE);
}

ALWAYS_INLINE void load_runs(const float *values, size_t length, lanes *x)
{
    for (size_t part = 0; part < 2; part++, values += 8 * length) {
        for (size_t at = 0; at < length; at += 4) {
            __m256 rows[4];
            for (size_t run = 0; run < 4; run++) {
                rows[run] = _mm256_loadu2_m128(values + (run + 4) * length + at,
                                               values + run * length + at);
            }
            transpose_halves(rows);
            for (size_t i = 0; i < 4; i++) {
                x[at + i].part[part] = rows[i];
            }
        }
    }
}

ALWAYS_INLINE void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t part = 0; part < 2; part++, bytes += 8 * length) {
        for (size_t at = 0; at < length; at += 16) {
            /* Packing four values into each lane first leaves a quarter as much to transpose. */
            __m256 words[4];
            for (size_t word = 0; word < 4; word++) {
                __m256i packed = _mm256_setzero_si256();
                for (size_t i = 0; i < 4; i++) {
                    packed = _mm256_or_si256(
                        _mm256_srli_epi32(packed, 8),
                        _mm256_slli_epi32(_mm256_cvttps_epi32(q[at + 4 * word + i].part[part]),
                                          24));
                }
                words[word] = _mm256_castsi256_ps(packed);
            }
            transpose_halves(words);
            for (size_t run = 0; run < 4; run++) {
                __m256i two_runs = _mm256_castps_si256(words[run]);
                store16(bytes + run * length + at, _mm256_castsi256_si128(two_runs));
                store16(bytes + (run + 4) * length + at, _mm256_extracti128_si256(two_runs, 1));
            }
        }
    }
}

#include "dtype/encode_lanes.h"

void wm_install_encoders_avx2(wm_kernels *kernels)
{
    install_encoders(kernels);
}
#endif
