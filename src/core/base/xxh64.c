/* Four lanes take 32 bytes a round; the tail is folded in by eights, a four, and ones. */
#include "base/xxh64.h"

#include "base/bytes.h"

#define PRIME_1 UINT64_C(0x9E3779B185EBCA87)
#define PRIME_2 UINT64_C(0xC2B2AE3D27D4EB4F)
#define PRIME_3 UINT64_C(0x165667B19E3779F9)
#define PRIME_4 UINT64_C(0x85EBCA77C2B2AE63)
#define PRIME_5 UINT64_C(0x27D4EB2F165667C5)

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static uint64_t absorb(uint64_t lane, uint64_t input)
{
    return rotate(lane + input * PRIME_2, 31) * PRIME_1;
}

static uint64_t hash_stripes(const uint8_t *bytes, size_t stripes, uint64_t seed)
{
    uint64_t lanes[4] = {seed + PRIME_1 + PRIME_2, seed + PRIME_2, seed, seed - PRIME_1};
    for (; stripes > 0; stripes--) {
        for (size_t i = 0; i < 4; i++, bytes += 8) {
            lanes[i] = absorb(lanes[i], wm_load64(bytes));
        }
    }
    uint64_t hash =
        rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (size_t i = 0; i < 4; i++) {
        hash = (hash ^ absorb(0, lanes[i])) * PRIME_1 + PRIME_4;
    }
    return hash;
}

uint64_t wm_xxh64(const void *data, size_t size, uint64_t seed)
{
    const uint8_t *bytes = data;
    uint64_t hash = (size >= 32 ? hash_stripes(bytes, size / 32, seed) : seed + PRIME_5) + size;
    size_t at = size - size % 32;
    for (; size - at >= 8; at += 8) {
        hash = rotate(hash ^ absorb(0, wm_load64(bytes + at)), 27) * PRIME_1 + PRIME_4;
    }
    if (size - at >= 4) {
        hash = rotate(hash ^ wm_load32(bytes + at) * PRIME_1, 23) * PRIME_2 + PRIME_3;
        at += 4;
    }
    for (; at < size; at++) {
        hash = rotate(hash ^ bytes[at] * PRIME_5, 11) * PRIME_1;
    }
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}
