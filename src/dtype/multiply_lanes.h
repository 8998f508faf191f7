/* A matrix times a batch of vectors. A lane holds a vector, so each sum is made in order. */
#include "base/checked.h"
#include "dtype/lanes.h"

static void multiply(const uint8_t *matrix, size_t rows, size_t columns, const float *in,
                     float *out)
{
    enum {
        PARTS = WM_BATCH / LANES,
        STRIP = 64 /* so much of the input stays in the first-level cache */
    };
    memset(out, 0, rows * WM_BATCH * sizeof *out);
    for (size_t first = 0; first < columns; first += STRIP) {
        size_t end = (size_t)wm_min(first + STRIP, columns);
        for (size_t row = 0; row < rows; row++) {
            lanes sums[PARTS];
            for (size_t part = 0; part < PARTS; part++) {
                sums[part] = get(out + row * WM_BATCH + part * LANES);
            }
            for (size_t column = first; column < end; column++) {
                lanes weight = all(wm_load_float(matrix + 4 * (row * columns + column)));
                for (size_t part = 0; part < PARTS; part++) {
                    sums[part] =
                        plus(sums[part], times(weight, get(in + column * WM_BATCH + part * LANES)));
                }
            }
            for (size_t part = 0; part < PARTS; part++) {
                put(out + row * WM_BATCH + part * LANES, sums[part]);
            }
        }
    }
}
