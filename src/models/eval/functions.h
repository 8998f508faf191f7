/* Functions of one value, in plain arithmetic: they vectorise, and give the same bits with every C
 * library. */
#ifndef WM_EVAL_FUNCTIONS_H
#define WM_EVAL_FUNCTIONS_H

#include <math.h>

#include "base/bytes.h"

/* Below -80 it is zero, so that a masked score has no weight and no product is subnormal. */
static inline float wm_exp(float x)
{
    const float rounder = 0x1.8p23F;
    float bounded = x < -80 ? -80 : x;
    bounded = bounded > 88 ? 88 : bounded;
    /* e^x = 2^n e^r, with log 2 in two parts so that r is exact. */
    float shifted = bounded * 1.44269504F + rounder;
    float n = shifted - rounder;
    float r = bounded - n * 0.693359375F + n * 2.12194440e-4F;
    float tail = 1 / 24.F + r * (1 / 120.F + r * (1 / 720.F + r * (1 / 5040.F)));
    float series = 1 + r * (1 + r * (1 / 2.F + r * (1 / 6.F + r * tail)));
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23 & -(uint32_t) !(x < -80);
    return series * wm_float_from_bits(bits);
}

static inline float wm_sigmoid(float x)
{
    return 1 / (1 + wm_exp(-x));
}

static inline float wm_tanh(float x)
{
    float square = x * x;
    float tail = 2 / 15.F - square * (17 / 315.F - square * (62 / 2835.F));
    float near_zero = x * (1 - square * (1 / 3.F - square * tail));
    float beyond = 1 - 2 / (wm_exp(2 * x) + 1);
    return square < 0.0625F ? near_zero : beyond;
}

static inline float wm_softplus(float x)
{
    return x > 20 ? x : (float)log1p(exp((double)x));
}

#endif
