/* SHA-256 with the SHA extensions, which keep the state as the words ABEF and CDGH. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include <immintrin.h>

static __m128i load(const void *from)
{
    return _mm_loadu_si128((const __m128i *)from);
}

static void compress(uint32_t *state, const uint8_t *blocks, size_t count)
{
    const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i abef = load((uint32_t[]){state[5], state[4], state[1], state[0]});
    __m128i cdgh = load((uint32_t[]){state[7], state[6], state[3], state[2]});
    for (; count; count--, blocks += WM_SHA256_BLOCK) {
        __m128i abef_before = abef;
        __m128i cdgh_before = cdgh;
        /* The next sixteen words of the schedule. */
        __m128i first = _mm_shuffle_epi8(load(blocks), big_endian);
        __m128i second = _mm_shuffle_epi8(load(blocks + 16), big_endian);
        __m128i third = _mm_shuffle_epi8(load(blocks + 32), big_endian);
        __m128i fourth = _mm_shuffle_epi8(load(blocks + 48), big_endian);
        for (size_t round = 0; round < 64; round += 4) {
            __m128i inputs = _mm_add_epi32(first, load(wm_sha256_round_constants + round));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, inputs);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_unpackhi_epi64(inputs, inputs));
            __m128i next = first;
            if (round < 48) {
                next = _mm_add_epi32(_mm_sha256msg1_epu32(first, second),
                                     _mm_alignr_epi8(fourth, third, 4));
                next = _mm_sha256msg2_epu32(next, fourth);
            }
            first = second;
            second = third;
            third = fourth;
            fourth = next;
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((__m128i *)state, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1B));
    _mm_storeu_si128((__m128i *)(state + 4),
                     _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1B));
}

void wm_install_sha256_x86(wm_kernels *kernels)
{
    kernels->compress_sha256 = compress;
}
#endif
