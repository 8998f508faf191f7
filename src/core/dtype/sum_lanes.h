/* The kernels that sum F32 values, in eight lanes that compilers turn into vectors. Each tier
 * includes this file, so all add in the same order and give the same bits. */
#include <math.h>

#include "base/bytes.h"
#include "dtype/kernels.h"

enum {
    SUM_LANES = 8
};

static double across(const double *lane)
{
    return ((lane[0] + lane[4]) + (lane[2] + lane[6])) +
           ((lane[1] + lane[5]) + (lane[3] + lane[7]));
}

static void sum_moments(const float *values, size_t count, double origin, wm_sums *sums)
{
    double first[SUM_LANES] = {0};
    double second[SUM_LANES] = {0};
    for (size_t at = 0; at < count; at += SUM_LANES) {
        WM_VECTOR_LOOP
        for (size_t i = 0; i < SUM_LANES; i++) {
            double away = values[at + i] - origin;
            first[i] += away;
            second[i] += away * away;
        }
    }
    /* As integers, floats are in order once the negative ones are turned round. */
    int32_t least = INT32_MAX;
    int32_t most = INT32_MIN;
    uint32_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)wm_float_bits(values[i]);
        int32_t rank = bits < 0 ? bits ^ INT32_MAX : bits;
        least = rank < least ? rank : least;
        most = rank > most ? rank : most;
        zeros += (bits & INT32_MAX) == 0;
    }
    *sums = (wm_sums){across(first), across(second),
                      wm_float_from_bits((uint32_t)(least < 0 ? least ^ INT32_MAX : least)),
                      wm_float_from_bits((uint32_t)(most < 0 ? most ^ INT32_MAX : most)), zeros};
}

static void sum_gaps(const float *a, const float *b, size_t count, wm_gaps *gaps)
{
    double a_squares[SUM_LANES] = {0};
    double b_squares[SUM_LANES] = {0};
    double squares[SUM_LANES] = {0};
    double largest[SUM_LANES] = {0};
    for (size_t at = 0; at < count; at += SUM_LANES) {
        WM_VECTOR_LOOP
        for (size_t i = 0; i < SUM_LANES; i++) {
            double x = a[at + i];
            double y = b[at + i];
            double gap = fabs(x - y);
            a_squares[i] += x * x;
            b_squares[i] += y * y;
            squares[i] += gap * gap;
            largest[i] = gap > largest[i] ? gap : largest[i];
        }
    }
    *gaps = (wm_gaps){across(a_squares), across(b_squares), across(squares), 0};
    for (size_t i = 0; i < SUM_LANES; i++) {
        gaps->largest = largest[i] > gaps->largest ? largest[i] : gaps->largest;
    }
}
