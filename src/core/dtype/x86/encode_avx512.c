/* The block encoders' AVX-512 tier: lanes as one register. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include "dtype/x86/avx2.h"

typedef __m512 lanes;

#define set1 _mm512_set1_ps
#define get _mm512_loadu_ps
#define put _mm512_storeu_ps
#define plus _mm512_add_ps
#define minus _mm512_sub_ps
#define times _mm512_mul_ps
#define divide _mm512_div_ps
#define square_root _mm512_sqrt_ps
#define lane_min _mm512_min_ps
#define lane_max _mm512_max_ps

ALWAYS_INLINE lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes);
}

ALWAYS_INLINE lanes look_up_lanes(const float *table, lanes index)
{
    return _mm512_permutexvar_ps(_mm512_cvttps_epi32(index), get(table));
}

/* Transposes the 4 x 4 matrix in each quarter of four registers. */
ALWAYS_INLINE void transpose_quarters(lanes *rows)
{
    lanes front[2] = {_mm512_unpacklo_ps(rows[0], rows[1]), _mm512_unpacklo_ps(rows[2], rows[3])};
    lanes back[2] = {_mm512_unpackhi_ps(rows[0], rows[1]), _mm512_unpackhi_ps(rows[2], rows[3])};
    rows[0] = _mm512_shuffle_ps(front[0], front[1], 0x44);
    rows[1] = _mm512_shuffle_ps(front[0], front[1], 0xEE);
    rows[2] = _mm512_shuffle_ps(back[0], back[1], 0x44);
    rows[3] = _mm512_shuffle_ps(back[0], back[1], 0xEE);
}

ALWAYS_INLINE void load_runs(const float *values, size_t length, lanes *x)
{
    for (size_t at = 0; at < length; at += 4) {
        for (size_t run = 0; run < 4; run++) {
            const float *first = values + run * length + at;
            lanes row = _mm512_broadcast_f32x4(_mm_loadu_ps(first));
            row = _mm512_insertf32x4(row, _mm_loadu_ps(first + 4 * length), 1);
            row = _mm512_insertf32x4(row, _mm_loadu_ps(first + 8 * length), 2);
            x[at + run] = _mm512_insertf32x4(row, _mm_loadu_ps(first + 12 * length), 3);
        }
        transpose_quarters(x + at);
    }
}

ALWAYS_INLINE void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t at = 0; at < length; at += 16) {
        /* Packing four values into each lane first leaves a quarter as much to transpose. */
        lanes words[4];
        for (size_t word = 0; word < 4; word++) {
            __m512i packed = _mm512_setzero_si512();
            for (size_t i = 0; i < 4; i++) {
                packed = _mm512_or_si512(
                    _mm512_srli_epi32(packed, 8),
                    _mm512_slli_epi32(_mm512_cvttps_epi32(q[at + 4 * word + i]), 24));
            }
            words[word] = _mm512_castsi512_ps(packed);
        }
        transpose_quarters(words);
        for (size_t run = 0; run < 4; run++) {
            __m512i four_runs = _mm512_castps_si512(words[run]);
            uint8_t *first = bytes + run * length + at;
            store16(first, _mm512_castsi512_si128(four_runs));
            store16(first + 4 * length, _mm512_extracti32x4_epi32(four_runs, 1));
            store16(first + 8 * length, _mm512_extracti32x4_epi32(four_runs, 2));
            store16(first + 12 * length, _mm512_extracti32x4_epi32(four_runs, 3));
        }
    }
}

#include "dtype/encode_lanes.h"

void wm_install_encoders_avx512(wm_kernels *kernels)
{
    install_encoders(kernels);
}
#endif
