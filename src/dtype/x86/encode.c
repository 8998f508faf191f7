/* The block encoders' AVX2 tier: lanes as one register. */
#include "dtype/kernels.h"
#include "dtype/x86/avx2.h"

typedef __m256 lanes;

#define all _mm256_set1_ps
#define get _mm256_loadu_ps
#define put _mm256_storeu_ps
#define plus _mm256_add_ps
#define minus _mm256_sub_ps
#define times _mm256_mul_ps
#define over _mm256_div_ps
#define root _mm256_sqrt_ps
#define low _mm256_min_ps
#define high _mm256_max_ps

ALWAYS_INLINE lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

ALWAYS_INLINE lanes pick(const float *table, lanes index)
{
    __m256i position = _mm256_cvttps_epi32(index);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(get(table), position),
                            _mm256_permutevar8x32_ps(get(table + 8), position),
                            _mm256_castsi256_ps(_mm256_slli_epi32(position, 28)));
}

/* Transposes the 4 x 4 matrix in each half of four registers. */
ALWAYS_INLINE void transpose_halves(lanes *rows)
{
    lanes front[2] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
    lanes back[2] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    rows[0] = _mm256_shuffle_ps(front[0], front[1], 0x44);
    rows[1] = _mm256_shuffle_ps(front[0], front[1], 0xEE);
    rows[2] = _mm256_shuffle_ps(back[0], back[1], 0x44);
    rows[3] = _mm256_shuffle_ps(back[0], back[1], 0xEE);
}

ALWAYS_INLINE void load_runs(const float *values, size_t length, lanes *x)
{
    for (size_t at = 0; at < length; at += 4) {
        for (size_t run = 0; run < 4; run++) {
            x[at + run] =
                _mm256_loadu2_m128(values + (run + 4) * length + at, values + run * length + at);
        }
        transpose_halves(x + at);
    }
}

ALWAYS_INLINE void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t at = 0; at < length; at += 16) {
        /* Four values go into the bytes of each lane, which leaves a quarter as much to turn. */
        lanes words[4];
        for (size_t word = 0; word < 4; word++) {
            __m256i packed = _mm256_setzero_si256();
            for (size_t i = 0; i < 4; i++) {
                packed = _mm256_or_si256(
                    _mm256_srli_epi32(packed, 8),
                    _mm256_slli_epi32(_mm256_cvttps_epi32(q[at + 4 * word + i]), 24));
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

#include "dtype/encode_lanes.h"

void wm_install_encoders_avx2(wm_kernels *kernels)
{
    install_encoders(kernels);
}
