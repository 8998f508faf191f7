/* Looks for NaN and infinity among little-endian F32 values. */
#ifndef WM_DTYPE_FINITE_H
#define WM_DTYPE_FINITE_H

#include "base/bytes.h"

static inline bool wm_are_finite(const uint8_t *values, size_t count)
{
    /* Only an exponent of all ones carries into the sign. With no branch, the loop vectorises. */
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        carries |= (wm_load32(values + 4 * i) & 0x7F800000) + 0x00800000;
    }
    return !(carries >> 31);
}

#endif
