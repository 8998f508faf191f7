/* Low-rank products, as of adapters. A lane holds a column of the result, so each sum is made in
 * order. */
#include "dtype/lanes.h"

static void add_product(const wm_addend *addend, float *values)
{
    const size_t columns = addend->columns;
    const float *left[WM_PRODUCT_ROWS];
    for (size_t row = 0; row < WM_PRODUCT_ROWS; row++) {
        left[row] = addend->left + (row < addend->rows ? row * addend->rank : 0);
    }
    size_t at = 0;
    for (; at + LANES <= columns; at += LANES) {
        lanes sums[WM_PRODUCT_ROWS] = {set1(0), set1(0), set1(0), set1(0)};
        for (size_t k = 0; k < addend->rank; k++) {
            lanes right = get(addend->right + k * addend->stride + at);
            for (size_t row = 0; row < WM_PRODUCT_ROWS; row++) {
                sums[row] = plus(sums[row], times(set1(left[row][k]), right));
            }
        }
        for (size_t row = 0; row < WM_PRODUCT_ROWS; row++) {
            float *place = values + row * columns + at;
            put(place, plus(get(place), times(set1(addend->scale), sums[row])));
        }
    }
    for (; at < columns; at++) {
        for (size_t row = 0; row < addend->rows; row++) {
            float sum = 0;
            for (size_t k = 0; k < addend->rank; k++) {
                sum += left[row][k] * addend->right[k * addend->stride + at];
            }
            values[row * columns + at] += addend->scale * sum;
        }
    }
}
