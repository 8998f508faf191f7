/* The matrix kernel, written once. A tier includes it after it has defined `vector`, its
 * VECTOR_FLOATS, the TILE_PANELS that its registers hold, and these:
 *
 *     load(floats)   store(floats, v)   broadcast(x)   fused(a, b, sum) */
#include "base/checked.h"
#include "dtype/kernels.h"

enum {
    TILE_ROWS = 6,
    PANEL_VECTORS = WM_PANEL / VECTOR_FLOATS,
    /* So much of a tile's input stays in the second-level cache while the weights stream by. */
    DEPTH_BLOCK = 1024
};

/* `panels` is a constant where this is inlined, so the sums stay in registers. Beyond the last row
 * it repeats that row. */
ALWAYS_INLINE void multiply_tile(const wm_matmul *job, size_t panel, size_t panels, size_t row,
                                 size_t first, size_t end)
{
    const float *weights[TILE_ROWS];
    float *out[TILE_ROWS][TILE_PANELS * PANEL_VECTORS];
    vector sums[TILE_ROWS][TILE_PANELS * PANEL_VECTORS];
    for (size_t r = 0; r < TILE_ROWS; r++) {
        size_t own = (size_t)wm_min(row + r, job->rows - 1);
        weights[r] = job->weights + own * job->weight_stride;
        for (size_t v = 0; v < panels * PANEL_VECTORS; v++) {
            out[r][v] = job->out[(panel + v / PANEL_VECTORS) * job->out_stride + own] +
                        v % PANEL_VECTORS * VECTOR_FLOATS;
            sums[r][v] = first || job->accumulates ? load(out[r][v]) : broadcast(0);
        }
    }
    wm_lanes *in = job->in + panel * job->in_stride;
    const size_t in_stride = job->in_stride;
    for (size_t k = first; k < end; k++) {
        vector inputs[TILE_PANELS * PANEL_VECTORS];
        for (size_t v = 0; v < panels * PANEL_VECTORS; v++) {
            inputs[v] =
                load(in[v / PANEL_VECTORS * in_stride + k] + v % PANEL_VECTORS * VECTOR_FLOATS);
        }
        for (size_t r = 0; r < TILE_ROWS; r++) {
            vector weight = broadcast(weights[r][k]);
            for (size_t v = 0; v < panels * PANEL_VECTORS; v++) {
                sums[r][v] = fused(weight, inputs[v], sums[r][v]);
            }
        }
    }
    for (size_t r = 0; r < TILE_ROWS; r++) {
        for (size_t v = 0; v < panels * PANEL_VECTORS; v++) {
            store(out[r][v], sums[r][v]);
        }
    }
}

static void matmul(const wm_matmul *job)
{
    for (size_t first = 0; first < job->depth; first += DEPTH_BLOCK) {
        size_t end = (size_t)wm_min(first + DEPTH_BLOCK, job->depth);
        for (size_t row = 0; row < job->rows; row += TILE_ROWS) {
            size_t panel = 0;
            for (; panel + TILE_PANELS <= job->panels; panel += TILE_PANELS) {
                multiply_tile(job, panel, TILE_PANELS, row, first, end);
            }
            for (; panel < job->panels; panel++) {
                multiply_tile(job, panel, 1, row, first, end);
            }
        }
    }
}
