/* ggml's block types: the fields that the scalar and vector kernels both unpack. The layout of
 * each type stands above its scalar decoder. */
#ifndef WM_DTYPE_BLOCKS_H
#define WM_DTYPE_BLOCKS_H

#include "dtype/kernels.h"
#include "dtype/minifloat.h"

static inline float wm_half_at(const uint8_t *bytes)
{
    return wm_minifloat_decode(MINIFLOAT_F16, wm_load16(bytes));
}

static const float wm_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                        1,    13,   25,  38,  53,  69,  89,  113};

/* Q4_K and Q5_K keep eight 6-bit scales and eight 6-bit minimums in twelve bytes. The first four
 * of each have a byte to themselves, whose top two bits belong to the last four; those have their
 * low nibbles in the last four bytes. This gives each set as the bytes of a word. */
static inline void wm_unpack_scales_and_minimums(const uint8_t *packed, uint64_t *scales,
                                                 uint64_t *minimums)
{
    uint32_t first = wm_load32(packed);
    uint32_t second = wm_load32(packed + 4);
    uint32_t nibbles = wm_load32(packed + 8);
    *scales = (first & 0x3F3F3F3F) | (uint64_t)((nibbles & 0x0F0F0F0F) | (first >> 2 & 0x30303030))
                                         << 32;
    *minimums = (second & 0x3F3F3F3F) |
                (uint64_t)((nibbles >> 4 & 0x0F0F0F0F) | (second >> 2 & 0x30303030)) << 32;
}

/* Q3_K keeps sixteen scales, each 32 too high, in twelve bytes: their nibbles, then their top bits.
 */
static inline int wm_q3_scale(const uint8_t *packed, size_t run)
{
    return ((packed[run % 8] >> (run / 8 * 4) & 15) | (packed[8 + run % 4] >> (run / 4 * 2) & 3)
                                                          << 4) -
           32;
}

/* The types that every vector tier decodes. */
/* clang-format off */
#define VECTOR_TYPES(X) \
    X(Q1_0) X(Q2_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q8_1) \
    X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(Q8_K)
/* clang-format on */
#define INSTALL_BLOCK_DECODER(name) INSTALL_DECODER(name);

/* Defines decode_NAME, which runs block_NAME over a row of blocks. */
#define BLOCK_DECODER(name)                                                 \
    static void decode_##name(const uint8_t *in, float *out, size_t blocks) \
    {                                                                       \
        size_t bytes = wm_dtypes[WM_DTYPE_##name].block_bytes;              \
        size_t values = wm_dtypes[WM_DTYPE_##name].block_values;            \
        for (size_t i = 0; i < blocks; i++) {                               \
            block_##name(in + i * bytes, out + i * values);                 \
        }                                                                   \
    }

#endif
