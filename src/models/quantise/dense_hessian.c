/* Multiplies H out, and factors it in place as L' pivots L, from the last column backwards. A pivot
 * is then the cost of an error in its column, once the later columns have made up for it. */
#include <math.h>

#include "base/checked.h"
#include "os/parallel.h"
#include "quantise/moments.h"

enum {
    STEP = WM_FEEDBACK_STEP,
    BLOCK = WM_PANEL_GROUP * WM_PANEL, /* the columns that are factored at once */
    TASK_ROWS = 96
};

/* Other text differs from the sample however large that is, so the shrinkage is the first of these,
 * plus the second for each time that the columns outnumber the tokens. */
static const float min_shrinkage = 0.4F;
static const float shrinkage_slope = 0.3F;

/* ---- H, on and above the diagonal ---- */

static float *row_of(const wm_hessian *self, size_t row)
{
    return self->gains + row * self->stride;
}

static void get_input(const void *context, size_t channel, size_t panel, float *values)
{
    const wm_moments *moments = context;
    memcpy(values, wm_panel_of(moments->x, panel)[moments->hessian->order[channel]],
           sizeof(wm_lanes));
}

static wm_status multiply_out(const wm_hessian *self, wm_moments *moments, wm_error *error)
{
    for (size_t first = 0; first < self->columns; first += WM_MOMENT_CHANNELS) {
        size_t count = (size_t)wm_min(WM_MOMENT_CHANNELS, self->columns - first);
        TRY(wm_find_moments(moments, get_input, moments, first, count, first + count, error));
        for (size_t row = 0; row < first + count; row++) {
            for (size_t at = 0; at < count; at += WM_PANEL) {
                memcpy(row_of(self, row) + first + at,
                       wm_panel_of(moments->result, at / WM_PANEL)[row], sizeof(wm_lanes));
            }
        }
    }
    return WM_STATUS_OK;
}

/* ---- The factor ---- */

/* Of the columns from `first` up to `end`. Those after them are done. */
typedef struct elimination {
    const wm_hessian *hessian;
    const wm_kernels *kernels;
    size_t first;
    size_t end;
    wm_activations later; /* a lane for each of them, with -pivot * L of each later column */
} elimination;

/* Subtracts what the later columns account for, from some rows of the block. */
static void subtract_later(const elimination *self, size_t first_row, size_t rows)
{
    const wm_hessian *hessian = self->hessian;
    size_t panels = (self->end - self->first) / WM_PANEL;
    _Alignas(64) wm_lanes sums[WM_PANEL_GROUP][TASK_ROWS];
    if (self->end == hessian->columns) {
        return;
    }
    self->kernels->matmul(&(wm_matmul){row_of(hessian, first_row) + self->end, hessian->stride,
                                       rows, hessian->columns - self->end, self->later.data,
                                       self->later.stride, sums[0], TASK_ROWS, panels, false});
    for (size_t row = 0; row < rows; row++) {
        float *values = row_of(hessian, first_row + row) + self->first;
        for (size_t i = 0; i < panels * WM_PANEL; i++) {
            values[i] += sums[i / WM_PANEL][row][i % WM_PANEL];
        }
    }
}

/* Turns a row of the block into L', as far as that lies above the diagonal, and copies it below. */
static void eliminate_row(const elimination *self, size_t row)
{
    const wm_hessian *hessian = self->hessian;
    size_t first = (size_t)wm_max(self->first, row);
    float *restrict values = row_of(hessian, row);
    for (size_t k = self->end; k-- > wm_max(self->first, row + 1);) {
        float *restrict lower = row_of(hessian, k);
        float value = values[k];
        lower[row] = values[k] = value / hessian->pivots[k];
        for (size_t i = first; i < k; i++) {
            values[i] -= value * lower[i];
        }
    }
}

static wm_status eliminate_rows(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const elimination *self = context;
    size_t first_row = (size_t)task * TASK_ROWS;
    size_t rows = (size_t)wm_min(TASK_ROWS, self->first - first_row);
    (void)worker;
    (void)error;
    subtract_later(self, first_row, rows);
    for (size_t row = first_row; row < first_row + rows; row++) {
        eliminate_row(self, row);
    }
    return WM_STATUS_OK;
}

static void eliminate_diagonal_block(const elimination *self)
{
    const wm_hessian *hessian = self->hessian;
    for (size_t row = self->first; row < self->end; row++) {
        for (size_t k = self->end; k < hessian->columns; k++) {
            *wm_at(self->later, row - self->first, k - self->end) =
                -hessian->pivots[k] * row_of(hessian, row)[k];
        }
    }
    subtract_later(self, self->first, self->end - self->first);
    for (size_t row = self->end; row-- > self->first;) {
        eliminate_row(self, row);
        /* D keeps a pivot above zero, however singular UU' is. */
        hessian->pivots[row] =
            hessian->ridge[hessian->order[row]] + fmaxf(row_of(hessian, row)[row], 0);
    }
}

static wm_status factor(const wm_hessian *self, const wm_network *network, wm_activations inputs,
                        wm_arena *scratch, wm_error *error)
{
    wm_moments moments;
    TRY(wm_prepare_moments(&moments, self, network, inputs, scratch, error));
    TRY(multiply_out(self, &moments, error));
    elimination job = {self, &network->kernels, .first = self->columns, .later = moments.result};
    while (job.first) {
        job.end = job.first;
        job.first -= (size_t)wm_min(BLOCK, job.end);
        eliminate_diagonal_block(&job);
        TRY(wm_parallel(wm_divide_up(job.first, TASK_ROWS), network->threads, eliminate_rows, &job,
                        error));
    }
    for (size_t row = 0; row < self->columns; row++) {
        memcpy(self->couplings + row * STEP, row_of(self, row) + row - row % STEP,
               STEP * sizeof *self->couplings);
    }
    return WM_STATUS_OK;
}

wm_status wm_factor_dense(wm_hessian *self, const wm_network *network, wm_activations inputs,
                          wm_activations residual, const wm_grid *grid, wm_error *error)
{
    float ratio = (float)inputs.width / (float)(inputs.panels * WM_PANEL);
    /* The stride is no power of two, for the cache's sake. */
    wm_hessian_form form = {inputs.width + WM_PANEL, 0, min_shrinkage + shrinkage_slope * ratio,
                            NULL, grid};
    TRY(wm_begin_hessian(self, inputs, residual, form, error));
    if (self->is_blind) {
        return WM_STATUS_OK;
    }
    wm_arena scratch = {0};
    wm_status status = factor(self, network, inputs, &scratch, error);
    wm_arena_free(&scratch);
    return status;
}
