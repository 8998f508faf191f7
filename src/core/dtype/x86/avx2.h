/* Short names for the vector operations that the AVX2 kernels share. */
#ifndef WM_DTYPE_X86_AVX2_H
#define WM_DTYPE_X86_AVX2_H

#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>

ALWAYS_INLINE __m256i splat(uint32_t value)
{
    return _mm256_set1_epi32((int)value);
}

ALWAYS_INLINE __m128i load8(const void *bytes)
{
    return _mm_loadl_epi64((const __m128i *)bytes);
}

ALWAYS_INLINE __m128i load16(const void *bytes)
{
    return _mm_loadu_si128((const __m128i *)bytes);
}

ALWAYS_INLINE __m256i load32(const void *bytes)
{
    return _mm256_loadu_si256((const __m256i *)bytes);
}

ALWAYS_INLINE void store16(void *bytes, __m128i value)
{
    _mm_storeu_si128((__m128i *)bytes, value);
}

ALWAYS_INLINE void store32(void *bytes, __m256i value)
{
    _mm256_storeu_si256((__m256i *)bytes, value);
}

/* Lanes of `yes` where the mask is set, and of `no` elsewhere. */
ALWAYS_INLINE __m256i choose(__m256i mask, __m256i yes, __m256i no)
{
    return _mm256_blendv_epi8(no, yes, mask);
}

/* Eight 32-bit lanes, each below 65536, as 16-bit ones. */
ALWAYS_INLINE __m128i narrow(__m256i lanes)
{
    return _mm_packus_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
}

ALWAYS_INLINE bool none_set(__m256i mask)
{
    return _mm256_testz_si256(mask, mask);
}

#endif
