/* Arithmetic on sizes that come from a file. */
#ifndef WM_BASE_CHECKED_H
#define WM_BASE_CHECKED_H

#include <stdbool.h>
#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* These two fail if the result exceeds INT64_MAX, so it is safe in a signed stride or offset. */
static inline bool wm_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    *sum = a + b;
    return (a | b | *sum) <= INT64_MAX;
}

static inline bool wm_multiply(uint64_t a, uint64_t b, uint64_t *product)
{
    *product = a * b;
    return (a | b) <= INT32_MAX || b == 0 || a <= INT64_MAX / b;
}

/* The upper half of the 128-bit product. */
static inline uint64_t wm_high_product(uint64_t a, uint64_t b)
{
#ifdef __SIZEOF_INT128__
    return (uint64_t)(__extension__(unsigned __int128) a * b >> 64);
#else
    uint64_t first = (a >> 32) * (uint32_t)b + ((uint64_t)(uint32_t)a * (uint32_t)b >> 32);
    uint64_t second = (b >> 32) * (uint32_t)a + (uint32_t)first;
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
#endif
}

/* Whether `size` bytes at `offset` lie within `total`. */
static inline bool wm_within(uint64_t offset, uint64_t size, uint64_t total)
{
    return offset <= total && size <= total - offset;
}

static inline uint64_t wm_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t wm_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t wm_divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t wm_round_up(uint64_t value, uint64_t multiple)
{
    return wm_divide_up(value, multiple) * multiple;
}

#endif
