/* Quantisation error propagation. With X for a stream's inputs and Y for the exact outputs, the row
 * that gives the least squared error, held near the original w by the ridge D, is
 *
 *     inverse(H) (X'Y + D w),    where H = X'X + D
 *
 * A matrix that writes to the residual stream has that stream's error added to Y, and so repairs
 * what came before its block too. */
#include <math.h>

#include "base/checked.h"
#include "os/parallel.h"
#include "quantise/moments.h"

enum {
    STEP = WM_FEEDBACK_STEP
};

/* A row goes only this share of the way. The whole way fits the sample better and other text worse,
 * most of all what the model knows by heart. */
static const float usual_share = 0.4F;
static const float residual_share = 0.5F;
/* It moves by at most this share of its length. A row near zero would otherwise be replaced by the
 * repair, and no longer be the model's. */
static const double max_move = 0.5;

typedef struct correction {
    const wm_hessian *hessian;
    const wm_observation *seen;
    wm_moments moments;
    wm_activations outputs;
    wm_activations exact_residual;
    wm_activations own_residual;
    float repair; /* the output that makes up for a unit of error in the residual stream */
    size_t first; /* these rows are in the moments */
    size_t count;
    float *corrected;
} correction;

static void get_target(const void *context, size_t row, size_t panel, float *values)
{
    const correction *self = context;
    memcpy(values, wm_panel_of(self->outputs, panel)[row], sizeof(wm_lanes));
    if (self->own_residual.panels) {
        size_t channel = (size_t)self->seen->first_row + row;
        const float *exact = wm_panel_of(self->exact_residual, panel)[channel];
        const float *own = wm_panel_of(self->own_residual, panel)[channel];
        for (size_t t = 0; t < WM_PANEL; t++) {
            values[t] += self->repair * (exact[t] - own[t]);
        }
    }
}

/* ---- Triangular solves, where a lane is a row of the matrix ---- */

/* x[row] -= the factor's row times x, over the columns from `first` up to `end`, for a step. */
static void subtract_solved(const correction *self, wm_activations x, size_t at, size_t first,
                            size_t end)
{
    const wm_hessian *hessian = self->hessian;
    _Alignas(64) wm_lanes sums[WM_PANEL_GROUP][STEP];
    if (first == end) {
        return;
    }
    self->moments.network->kernels.matmul(
        &(wm_matmul){hessian->gains + at * hessian->stride + first, hessian->stride, STEP,
                     end - first, x.data + first, x.stride, sums[0], STEP, x.panels, false});
    for (size_t panel = 0; panel < x.panels; panel++) {
        for (size_t i = 0; i < STEP; i++) {
            for (size_t lane = 0; lane < WM_PANEL; lane++) {
                wm_panel_of(x, panel)[at + i][lane] -= sums[panel][i][lane];
            }
        }
    }
}

/* The same for one row, within its step. */
static void substitute(const wm_hessian *hessian, wm_activations x, size_t row, size_t first,
                       size_t end)
{
    const float *factor = hessian->gains + row * hessian->stride;
    for (size_t panel = 0; panel < x.panels; panel++) {
        wm_lanes *values = wm_panel_of(x, panel);
        wm_lanes left;
        memcpy(left, values[row], sizeof left);
        for (size_t k = first; k < end; k++) {
            for (size_t lane = 0; lane < WM_PANEL; lane++) {
                left[lane] -= factor[k] * values[k][lane];
            }
        }
        memcpy(values[row], left, sizeof left);
    }
}

/* x = inverse(L' pivots L) x */
static void solve(const correction *self, wm_activations x)
{
    const wm_hessian *hessian = self->hessian;
    for (size_t end = hessian->columns; end; end -= STEP) {
        subtract_solved(self, x, end - STEP, end, hessian->columns);
        for (size_t row = end; row-- > end - STEP;) {
            substitute(hessian, x, row, row + 1, end);
        }
    }
    for (size_t panel = 0; panel < x.panels; panel++) {
        for (size_t row = 0; row < hessian->columns; row++) {
            float inverse = 1 / hessian->pivots[row];
            for (size_t lane = 0; lane < WM_PANEL; lane++) {
                wm_panel_of(x, panel)[row][lane] *= inverse;
            }
        }
    }
    for (size_t at = 0; at < hessian->columns; at += STEP) {
        subtract_solved(self, x, at, 0, at);
        for (size_t row = at; row < at + STEP; row++) {
            substitute(hessian, x, row, at, row);
        }
    }
}

static void move_row(const correction *self, wm_activations solved, size_t row,
                     const float *weights, float *corrected)
{
    const wm_hessian *hessian = self->hessian;
    float share = self->own_residual.panels ? residual_share : usual_share;
    double length = 0; /* these two are squared */
    double moved = 0;
    for (size_t i = 0; i < hessian->columns; i++) {
        size_t c = hessian->order[i];
        corrected[c] = share * (*wm_at(solved, row, i) - weights[c]);
        length += (double)weights[c] * (double)weights[c];
        moved += (double)corrected[c] * (double)corrected[c];
    }
    float allowed = (float)fmin(1, max_move * sqrt(length / moved));
    for (size_t c = 0; c < hessian->columns; c++) {
        corrected[c] = isfinite(moved) ? weights[c] + allowed * corrected[c] : weights[c];
    }
}

static wm_status correct_rows(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const correction *self = context;
    const wm_hessian *hessian = self->hessian;
    size_t first = (size_t)task * WM_ROUNDED_ROWS;
    size_t rows = (size_t)wm_min(WM_ROUNDED_ROWS, self->count - first);
    wm_activations x =
        wm_panels(self->moments.result, first / WM_PANEL, (size_t)wm_divide_up(rows, WM_PANEL));
    const float *weights = self->seen->weights + (self->first + first) * hessian->columns;
    float *corrected = self->corrected + (self->first + first) * hessian->columns;
    (void)worker;
    (void)error;
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < hessian->columns; i++) {
            size_t c = hessian->order[i];
            *wm_at(x, row, i) += hessian->ridge[c] * weights[row * hessian->columns + c];
        }
    }
    solve(self, x);
    for (size_t row = 0; row < rows; row++) {
        move_row(self, x, row, weights + row * hessian->columns,
                 corrected + row * hessian->columns);
    }
    return WM_STATUS_OK;
}

static wm_status correct(correction *self, const wm_network *network, wm_activations inputs,
                         wm_arena *scratch, wm_error *error)
{
    TRY(wm_prepare_moments(&self->moments, self->hessian, network, inputs, scratch, error));
    for (; self->first < self->seen->rows; self->first += self->count) {
        self->count = (size_t)wm_min(WM_MOMENT_CHANNELS, self->seen->rows - self->first);
        TRY(wm_find_moments(&self->moments, get_target, self, self->first, self->count,
                            inputs.width, error));
        TRY(wm_parallel(wm_divide_up(self->count, WM_ROUNDED_ROWS), network->threads, correct_rows,
                        self, error));
    }
    return WM_STATUS_OK;
}

wm_status wm_correct_rows(const wm_hessian *self, const wm_network *network,
                          const wm_observation *seen, size_t stream, float *corrected,
                          wm_error *error)
{
    double scale = network->config.hparams.residual_scale;
    correction job = {.hessian = self,
                      .seen = seen,
                      .outputs = wm_stream(seen->outputs, seen->streams, 0),
                      .repair = scale != 0 ? (float)(1 / scale) : 1,
                      .corrected = corrected};
    if (seen->residual.panels) {
        job.exact_residual = wm_stream(seen->residual, seen->streams, 0);
        job.own_residual = wm_stream(seen->residual, seen->streams, stream);
    }
    wm_arena scratch = {0};
    wm_status status =
        correct(&job, network, wm_stream(seen->inputs, seen->streams, stream), &scratch, error);
    wm_arena_free(&scratch);
    return status;
}
