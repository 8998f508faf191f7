/* Packs a block's codes, which come one to a byte. The layouts are in decode_linear.c. */
#ifndef WM_DTYPE_PACK_H
#define WM_DTYPE_PACK_H

#include "base/bytes.h"

/* The low four bits of `count` codes, and above them those of the next `count`. */
static inline void wm_pack_nibbles(const uint8_t *restrict q, size_t count, uint8_t *restrict out)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = (uint8_t)((q[i] & 15) | q[count + i] << 4);
    }
}

/* Two bits, from bit `first` on, of each of 128 codes. */
static inline void wm_pack_pairs(const uint8_t *restrict q, unsigned first, uint8_t *restrict out)
{
    for (size_t i = 0; i < 32; i++) {
        out[i] = (uint8_t)((q[i] >> first & 3) | (q[32 + i] >> first & 3) << 2 |
                           (q[64 + i] >> first & 3) << 4 | (q[96 + i] >> first & 3) << 6);
    }
}

/* One bit of each of 256 codes. */
static inline void wm_pack_bits(const uint8_t *restrict q, unsigned bit, uint8_t *restrict out)
{
    memset(out, 0, 32);
    for (size_t run = 0; run < 8; run++) {
        for (size_t i = 0; i < 32; i++) {
            out[i] |= (uint8_t)((q[32 * run + i] >> bit & 1) << run);
        }
    }
}

/* As a little-endian stream of bits. The count is a multiple of 8. */
static inline void wm_pack_stream(unsigned bits, const uint8_t *q, size_t count, uint8_t *out)
{
    for (size_t at = 0; at < count; at += 8, out += bits) {
        uint64_t codes = 0;
        for (unsigned i = 0; i < 8; i++) {
            codes |= (uint64_t)q[at + i] << (i * bits);
        }
        wm_store_le(out, bits, codes);
    }
}

/* A block of 32 codes with 4, 5 or 8 bits, after its scales. Gives the end. */
static inline uint8_t *wm_pack_32(unsigned bits, const uint8_t *q, uint8_t *out)
{
    if (bits == 8) {
        memcpy(out, q, 32);
        return out + 32;
    }
    /* The product gathers one bit of each of eight bytes into the top byte. */
    for (size_t i = 0; bits == 5 && i < 4; i++) {
        *out++ =
            (uint8_t)((wm_load64(q + 8 * i) >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56);
    }
    wm_pack_nibbles(q, 16, out);
    return out + 16;
}

/* A block of Q4_K or Q5_K, except for d and dmin. */
static inline void wm_pack_with_offsets(unsigned bits, const uint8_t *scales,
                                        const uint8_t *minimums, const uint8_t *q, uint8_t *block)
{
    for (size_t i = 0; i < 4; i++) {
        block[4 + i] = (uint8_t)(scales[i] | scales[4 + i] >> 4 << 6);
        block[8 + i] = (uint8_t)(minimums[i] | minimums[4 + i] >> 4 << 6);
        block[12 + i] = (uint8_t)((scales[4 + i] & 15) | minimums[4 + i] << 4);
    }
    if (bits == 5) {
        wm_pack_bits(q, 4, block + 16);
    }
    for (size_t pair = 0; pair < 4; pair++) {
        wm_pack_nibbles(q + 64 * pair, 32, block + (bits == 5 ? 48 : 16) + 32 * pair);
    }
}

/* `q` has the 128 codes of that half. */
static inline void wm_pack_half_of_Q6_K(size_t half, const uint8_t *q, uint8_t *block)
{
    wm_pack_nibbles(q, 64, block + 64 * half);
    wm_pack_pairs(q, 4, block + 128 + 32 * half);
}

#endif
