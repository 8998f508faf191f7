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
