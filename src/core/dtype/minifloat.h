/* Floats narrower than F32, described by their fields: a sign, an exponent, a mantissa.
 *
 * With a constant description these functions compile down to the code for that one type. */
#ifndef WM_DTYPE_MINIFLOAT_H
#define WM_DTYPE_MINIFLOAT_H

#include <stdbool.h>

#include "base/bytes.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7F800000U
#define F32_QUIET_NAN 0x7FC00000U

typedef enum wm_specials {
    WM_SPECIALS_IEEE, /* the code after the largest is infinity, and NaNs follow it */
    WM_SPECIALS_FN,   /* the code after the largest is NaN */
    WM_SPECIALS_FNUZ, /* the code of negative zero is NaN */
    WM_SPECIALS_NONE
} wm_specials;

typedef struct wm_minifloat {
    uint32_t bits;
    uint32_t mantissa_bits;
    uint32_t bias;
    uint32_t largest; /* the code of the largest finite value */
    wm_specials specials;
} wm_minifloat;

#define MINIFLOAT_F16 ((wm_minifloat){16, 10, 15, 0x7BFF, WM_SPECIALS_IEEE})
#define MINIFLOAT_F8_E4M3 ((wm_minifloat){8, 3, 7, 0x7E, WM_SPECIALS_FN})
#define MINIFLOAT_F8_E5M2 ((wm_minifloat){8, 2, 15, 0x7B, WM_SPECIALS_IEEE})
#define MINIFLOAT_F8_E4M3FNUZ ((wm_minifloat){8, 3, 8, 0x7F, WM_SPECIALS_FNUZ})
#define MINIFLOAT_F8_E5M2FNUZ ((wm_minifloat){8, 2, 16, 0x7F, WM_SPECIALS_FNUZ})
#define MINIFLOAT_F6_E2M3 ((wm_minifloat){6, 3, 1, 0x1F, WM_SPECIALS_NONE})
#define MINIFLOAT_F6_E3M2 ((wm_minifloat){6, 2, 3, 0x1F, WM_SPECIALS_NONE})
#define MINIFLOAT_F4 ((wm_minifloat){4, 1, 1, 0x7, WM_SPECIALS_NONE})

/* 2 to the power of `exponent`, for exponents of normal floats. */
static inline float wm_power_of_two(int exponent)
{
    return wm_float_from_bits((uint32_t)(127 + exponent) << 23);
}

/* The exponent of the step between subnormal values. */
static inline int wm_minifloat_step(wm_minifloat type)
{
    return 1 - (int)type.bias - (int)type.mantissa_bits;
}

/* Exact. A NaN comes out quiet, with its payload if the type has payloads. */
static inline float wm_minifloat_decode(wm_minifloat type, uint32_t code)
{
    uint32_t sign_bit = 1U << (type.bits - 1);
    uint32_t magnitude = code & (sign_bit - 1);
    uint32_t fields = magnitude << (23 - type.mantissa_bits);
    uint32_t bits = fields + ((127 - type.bias) << 23);
    if (magnitude >> type.mantissa_bits == 0) {
        bits = wm_float_bits((float)magnitude * wm_power_of_two(wm_minifloat_step(type)));
    }
    if (type.specials == WM_SPECIALS_IEEE && magnitude > type.largest) {
        bits = magnitude == type.largest + 1 ? F32_INFINITY : fields | F32_QUIET_NAN;
    } else if (magnitude > type.largest ||
               (type.specials == WM_SPECIALS_FNUZ && code == sign_bit)) {
        bits = F32_QUIET_NAN;
    }
    return wm_float_from_bits(bits | (code & sign_bit ? F32_SIGN : 0));
}

/* Rounds to nearest even, and clears *fits if the type has nothing to round to. */
static inline uint32_t wm_minifloat_encode(wm_minifloat type, float value, bool *fits)
{
    uint32_t sign_bit = 1U << (type.bits - 1);
    uint32_t sign = wm_float_bits(value) & F32_SIGN ? sign_bit : 0;
    uint32_t bits = wm_float_bits(value) & ~F32_SIGN;
    uint32_t dropped = 23 - type.mantissa_bits;
    if (bits >= F32_INFINITY && type.specials == WM_SPECIALS_IEEE) {
        return sign |
               ((bits > F32_INFINITY ? bits | F32_QUIET_NAN : bits) >> dropped & (sign_bit - 1));
    }
    if (bits > F32_INFINITY && type.specials != WM_SPECIALS_NONE) {
        return type.specials == WM_SPECIALS_FN ? sign | (sign_bit - 1) : sign_bit;
    }

    uint32_t code;
    if (bits >> 23 > 127 - type.bias) {
        uint32_t rounded = bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
        code = (rounded >> dropped) - ((127 - type.bias) << type.mantissa_bits);
    } else {
        /* In this sum the last place is one subnormal step, so the addition does the rounding. */
        float anchor = wm_power_of_two(23 + wm_minifloat_step(type));
        code = wm_float_bits(wm_float_from_bits(bits) + anchor) - wm_float_bits(anchor);
    }
    if (code > type.largest) {
        *fits = false;
        code = type.largest + (type.specials == WM_SPECIALS_IEEE);
    }
    return code == 0 && type.specials == WM_SPECIALS_FNUZ ? 0 : sign | code;
}

/* BF16 is the upper half of an F32. */
static inline uint32_t wm_bf16_encode(float value, bool *fits)
{
    uint32_t bits = wm_float_bits(value);
    if ((bits & ~F32_SIGN) > F32_INFINITY) {
        return (bits | F32_QUIET_NAN) >> 16;
    }
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    if ((rounded & F32_INFINITY) == F32_INFINITY && (bits & ~F32_SIGN) != F32_INFINITY) {
        *fits = false;
    }
    return rounded >> 16;
}

/* E8M0 is an exponent alone: 2^(code - 127), with 255 for NaN. */
static inline float wm_e8m0_decode(uint32_t code)
{
    return wm_float_from_bits(code == 0 ? 1U << 22 : code == 255 ? F32_QUIET_NAN : code << 23);
}

#endif
