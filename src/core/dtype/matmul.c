/* The matrix kernel in plain C. */
#include <math.h>

#include "base/bytes.h"

/* Without the instruction, fmaf() is slow, and mingw-w64's rounds wrongly. In a double the product
 * is exact. Rounding the sum twice goes wrong only if the first rounding makes a tie, and then it
 * is moved back towards the exact sum. */
static inline float fused(float a, float b, float c)
{
#ifdef FP_FAST_FMAF
    return fmaf(a, b, c);
#else
    double product = (double)a * (double)b;
    double sum = product + (double)c;
    uint64_t bits = wm_double_bits(sum);
    if (!(bits & 0xFFFFFFF)) {
        double added = sum - product;
        double lost = (product - (sum - added)) + ((double)c - added);
        if (lost > 0 || lost < 0) {
            bits = (lost > 0) == (sum > 0) ? bits + 1 : bits - 1;
            memcpy(&sum, &bits, sizeof sum);
        }
    }
    return (float)sum;
#endif
}

typedef float vector;

#define VECTOR_FLOATS 1
#define TILE_PANELS 1
#define load(floats) (*(floats))
#define store(floats, v) (*(floats) = (v))
#define broadcast(x) (x)

#include "dtype/matmul_tiles.h"

void wm_install_matmul(wm_kernels *kernels)
{
    kernels->matmul = matmul;
}
