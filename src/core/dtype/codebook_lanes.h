/* The search for the IQ2 and IQ3 types, which round eight values at once: to a scale, times the
 * levels of one or two entries of a codebook, times signs. It tries every entry. An entry's cost is
 * a sum over its values, so it is the sum of its halves' costs, which are tabulated first. */
#ifndef WM_DTYPE_CODEBOOK_LANES_H
#define WM_DTYPE_CODEBOOK_LANES_H

#include "dtype/grids.h"
#include "dtype/lanes.h"

enum {
    CHAINS = 4 /* of comparisons, which overlap */
};

typedef struct half_costs {
    lanes of[2][256];
    unsigned bits; /* of a half */
} half_costs;

/* Takes the signs off eight values. Where their number must be even and is not, the value that
 * matters least gets the wrong one, and so a negative magnitude. */
static void split_signs(const wm_codebook *book, const float *weights, const lanes *x, lanes *signs,
                        lanes *magnitudes)
{
    lanes product = set1(1);
    lanes least = set1(INFINITY);
    lanes cheapest = set1(0);
    for (size_t i = 0; i < WM_OCTET; i++) {
        lanes cost = times(set1(weights[i]), magnitude(x[i]));
        signs[i] = if_greater(set1(0), x[i], set1(-1), set1(1));
        product = times(product, signs[i]);
        cheapest = if_greater(least, cost, set1((float)i), cheapest);
        least = lane_min(cost, least);
    }
    for (size_t i = 0; i < WM_OCTET; i++) {
        if (book->has_even_signs) {
            lanes distance = magnitude(minus(cheapest, set1((float)i)));
            signs[i] = if_greater(distance, set1(0), signs[i], times(signs[i], product));
        }
        magnitudes[i] = times(x[i], signs[i]);
    }
}

/* The weighted squared errors, less those of zeros. */
static void tabulate_costs(const wm_codebook *book, const float *weights, const lanes *magnitudes,
                           lanes scale, half_costs *costs)
{
    const size_t count = book->dimensions / 2;
    costs->bits = (unsigned)count * book->level_bits;
    for (size_t half = 0; half < 2; half++) {
        lanes *table = costs->of[half];
        table[0] = set1(0);
        for (size_t i = 0; i < count; i++) {
            size_t known = (size_t)1 << (i * book->level_bits);
            lanes wanted = magnitudes[half * count + i];
            for (size_t level = (size_t)1 << book->level_bits; level-- > 0;) {
                lanes value = times(scale, set1(book->levels[level]));
                lanes cost = times(times(value, set1(weights[half * count + i])),
                                   minus(value, plus(wanted, wanted)));
                for (size_t j = 0; j < known; j++) {
                    table[level * known + j] = plus(table[j], cost);
                }
            }
        }
    }
}

static inline lanes cost_of(const half_costs *costs, unsigned entry)
{
    return plus(costs->of[0][entry & ((1U << costs->bits) - 1)],
                costs->of[1][entry >> costs->bits]);
}

static lanes least_cost(const wm_codebook *book, const half_costs *costs)
{
    lanes least[CHAINS] = {set1(INFINITY), set1(INFINITY), set1(INFINITY), set1(INFINITY)};
    for (size_t first = 0; first < book->count; first += CHAINS) {
        for (size_t i = 0; i < CHAINS; i++) {
            least[i] = lane_min(cost_of(costs, book->entries[first + i]), least[i]);
        }
    }
    return lane_min(lane_min(least[0], least[1]), lane_min(least[2], least[3]));
}

static lanes cheapest_entry(const wm_codebook *book, const half_costs *costs)
{
    lanes least[CHAINS] = {set1(INFINITY), set1(INFINITY), set1(INFINITY), set1(INFINITY)};
    lanes found[CHAINS] = {set1(0), set1(0), set1(0), set1(0)};
    lanes index = set1(0);
    for (size_t first = 0; first < book->count; first += CHAINS) {
        for (size_t i = 0; i < CHAINS; i++) {
            lanes cost = cost_of(costs, book->entries[first + i]);
            found[i] = if_greater(least[i], cost, index, found[i]);
            least[i] = lane_min(cost, least[i]);
        }
        index = plus(index, set1(CHAINS));
    }
    for (size_t i = 1; i < CHAINS; i++) {
        found[0] = if_greater(least[0], least[i], plus(found[i], set1((float)i)), found[0]);
        least[0] = lane_min(least[i], least[0]);
    }
    return found[0];
}

/* About the best scale for a run: by its RMS, or by its fourth moment if it has outliers. It
 * ignores importance, since what is clipped from a minor column is fed back into the others. */
static lanes guess_scale(const wm_grid *grid, const lanes *x)
{
    lanes largest = magnitude(signed_max(x, grid->run));
    lanes inverse = inverse_or_zero(lane_max(largest, set1(1e-30F)));
    lanes second = set1(1e-30F);
    lanes fourth = set1(0);
    for (size_t i = 0; i < grid->run; i++) {
        lanes square = times(times(x[i], inverse), times(x[i], inverse));
        second = plus(second, square);
        fourth = plus(fourth, times(square, square));
    }
    lanes variance =
        lane_max(divide(second, set1((float)grid->run)), divide(fourth, times(second, set1(3))));
    return times(square_root(variance), divide(largest, set1(grid->codebook->typical_level)));
}

/* A run's scale is unit * (multiple + 1/2). */
static inline lanes scale_of_multiple(lanes multiple, lanes unit)
{
    return times(unit, plus(multiple, set1(0.5F)));
}

/* Tries the multiples around the guess, and gives the best. */
static lanes choose_multiple(const wm_grid *grid, const float *weights, const lanes *x, lanes unit)
{
    const wm_codebook *book = grid->codebook;
    half_costs costs;
    lanes signs[WM_OCTET];
    lanes magnitudes[32];
    for (size_t at = 0; at < grid->run; at += WM_OCTET) {
        split_signs(book, weights + at, x + at, signs, magnitudes + at);
    }
    lanes guess = times(guess_scale(grid, x), inverse_or_zero(unit));
    lanes first = nearest(clamped(minus(guess, set1((float)grid->trials / 2)), 0,
                                  grid->most_multiple + 1 - (float)grid->trials));
    lanes best = first;
    lanes least = set1(INFINITY);
    for (int trial = 0; trial < grid->trials; trial++) {
        lanes multiple = plus(first, set1((float)trial));
        lanes cost = set1(0);
        for (size_t at = 0; at < grid->run; at += book->dimensions) {
            tabulate_costs(book, weights + at, magnitudes + at, scale_of_multiple(multiple, unit),
                           &costs);
            cost = plus(cost, least_cost(book, &costs));
        }
        best = if_greater(least, cost, multiple, best);
        least = lane_min(cost, least);
    }
    return best;
}

/* Replaces eight values with what they round to, and gives their codes as grids.h describes. */
static void round_octet(const wm_codebook *book, const float *weights, lanes scale, lanes *x,
                        lanes *codes)
{
    half_costs costs;
    lanes signs[WM_OCTET];
    lanes magnitudes[WM_OCTET];
    float levels[WM_OCTET][LANES];
    float bytes[WM_OCTET][LANES] = {0};
    split_signs(book, weights, x, signs, magnitudes);
    for (size_t at = 0; at < WM_OCTET; at += book->dimensions) {
        float found[LANES];
        tabulate_costs(book, weights + at, magnitudes + at, scale, &costs);
        put(found, cheapest_entry(book, &costs));
        for (size_t row = 0; row < LANES; row++) {
            unsigned index = (unsigned)found[row];
            unsigned entry = book->entries[index];
            bytes[WM_OCTET_INDEX + at / 4][row] = (float)(index & 255);
            bytes[WM_OCTET_HIGH_BITS + at / 4][row] = (float)(index >> 8);
            for (size_t i = 0; i < book->dimensions; i++, entry >>= book->level_bits) {
                levels[at + i][row] = book->levels[entry & ((1U << book->level_bits) - 1)];
            }
        }
    }
    lanes negatives = set1(0);
    for (size_t i = 0; i < WM_OCTET; i++) {
        negatives = plus(negatives, if_greater(signs[i], set1(0), set1(0), set1((float)(1 << i))));
        x[i] = times(times(scale, get(levels[i])), signs[i]);
        codes[i] = get(bytes[i]);
    }
    codes[WM_OCTET_SIGNS] = negatives;
}

#endif
