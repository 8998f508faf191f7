/* The LDL factor of D + UU' is found from the last column backwards. What remains after each column
 * keeps the form D + U C U', where the core C is the cost of the errors that are carried into that
 * column, given that the later ones compensate for them. With u for a column's row of U:
 *
 *     pivot = d + u'Cu        gain = Cu / pivot        C -= pivot gain gain'
 *
 * This is done for a step of columns at once, so that most of it is matrix products. */
#include <math.h>

#include "base/checked.h"
#include "quantise/hessian.h"

enum {
    STEP = WM_FEEDBACK_STEP
};

/* The sample is small, so the shrinkage is at least the first of these, and the second for each
 * time that the columns outnumber the tokens. */
static const float min_shrinkage = 0.7F;
static const float shrinkage_slope = 0.3F;

typedef struct factoring {
    wm_hessian *out;
    const wm_kernels *kernels;
    wm_activations inputs;
    wm_activations residual;
    const wm_grid *grid;
    float *means;            /* of each column */
    float *rows;             /* of U, for one step */
    float *scaled_gains;     /* as [token][column]: -pivot * gain */
    wm_activations core;     /* symmetric, with a channel for each token */
    wm_activations products; /* Cu and then the gain, for each column of the step */
    wm_activations columns;  /* U again, where a lane is a column of the step */
} factoring;

static void take_loads(const factoring *self, size_t first)
{
    size_t rank = self->out->stride;
    float *loads = self->out->loads + first * rank;
    for (size_t t = 0; t < rank; t++) {
        for (size_t i = 0; i < STEP; i++) {
            size_t column = self->out->order[first + i];
            float load = *wm_at(self->inputs, t, column) * self->out->token_scales[t] +
                         WM_MEAN_EMPHASIS * self->means[column];
            loads[t * STEP + i] = self->rows[i * rank + t] = *wm_at(self->columns, i, t) = load;
        }
    }
}

static void multiply(const factoring *self, const float *weights, wm_activations in,
                     wm_activations out, bool accumulates)
{
    for (size_t panel = 0; panel < out.panels; panel += WM_PANEL_GROUP) {
        self->kernels->matmul(
            &(wm_matmul){weights, in.width, out.width, in.width, wm_panel_of(in, panel), in.stride,
                         wm_panel_of(out, panel), out.stride,
                         (size_t)wm_min(WM_PANEL_GROUP, out.panels - panel), accumulates});
    }
}

static void copy_products_to_gains(const factoring *self, size_t first)
{
    for (size_t i = 0; i < STEP; i++) {
        for (size_t panel = 0; panel < self->products.panels; panel++) {
            memcpy(self->out->gains + (first + i) * self->out->stride + panel * WM_PANEL,
                   wm_panel_of(self->products, panel)[i], sizeof(wm_lanes));
        }
    }
}

/* Eliminates the step's own block of the Hessian, which is D plus `block`. */
static void find_pivots(const factoring *self, size_t first, wm_activations block)
{
    float *pivots = self->out->pivots + first;
    float *couplings = self->out->couplings + first * STEP;
    double left[STEP][STEP];
    for (size_t i = 0; i < STEP; i++) {
        for (size_t j = 0; j <= i; j++) {
            left[i][j] = (double)*wm_at(block, j, i);
        }
    }
    for (size_t k = STEP; k-- > 0;) {
        double pivot = (double)self->out->ridge[self->out->order[first + k]] + fmax(left[k][k], 0);
        pivots[k] = (float)pivot;
        for (size_t i = 0; i < k; i++) {
            double coupling = left[k][i] / pivot;
            couplings[k * STEP + i] = (float)coupling;
            for (size_t j = 0; j <= i; j++) {
                left[i][j] -= coupling * left[k][j];
            }
        }
    }
}

/* Each product is for the core after the step, so what the later columns took is subtracted. */
static void find_gains(const factoring *self, size_t first)
{
    const float *pivots = self->out->pivots + first;
    const float *couplings = self->out->couplings + first * STEP;
    for (size_t panel = 0; panel < self->products.panels; panel++) {
        wm_lanes *products = wm_panel_of(self->products, panel);
        for (size_t k = STEP; k-- > 0;) {
            wm_lanes own;
            memcpy(own, products[k], sizeof own);
            for (size_t i = 0; i < k; i++) {
                for (size_t t = 0; t < WM_PANEL; t++) {
                    products[i][t] -= couplings[k * STEP + i] * own[t];
                }
            }
            for (size_t t = 0; t < WM_PANEL; t++) {
                self->scaled_gains[(panel * WM_PANEL + t) * STEP + k] = -own[t];
                products[k][t] = own[t] / pivots[k];
            }
        }
    }
}

static void factor_step(const factoring *self, size_t first)
{
    wm_lanes block[STEP / WM_PANEL * STEP];
    wm_activations own = {block, STEP, STEP, STEP / WM_PANEL};
    take_loads(self, first);
    multiply(self, self->rows, self->core, self->products, false);
    copy_products_to_gains(self, first);
    multiply(self, self->out->gains + first * self->out->stride, self->columns, own, false);
    find_pivots(self, first, own);
    find_gains(self, first);
    copy_products_to_gains(self, first);
    multiply(self, self->scaled_gains, self->products, self->core, true);
}

static wm_status factor(factoring *self, wm_arena *scratch, wm_error *error)
{
    wm_hessian *out = self->out;
    size_t panels = self->inputs.panels;
    size_t rank = panels * WM_PANEL;
    self->means = ARENA_ARRAY(scratch, float, self->inputs.width);
    self->rows = ARENA_ARRAY(scratch, float, (uint64_t)STEP *rank);
    self->scaled_gains = ARENA_ARRAY(scratch, float, (uint64_t)STEP *rank);
    TRY_ALLOC(self->means && self->rows && self->scaled_gains &&
                  wm_allocate_activations(scratch, panels, rank, &self->core) &&
                  wm_allocate_activations(scratch, panels, STEP, &self->products) &&
                  wm_allocate_activations(scratch, STEP / WM_PANEL, rank, &self->columns),
              error);
    float ratio = (float)self->inputs.width / (float)rank;
    wm_hessian_form form = {rank, rank, fmaxf(min_shrinkage, shrinkage_slope * ratio), self->means,
                            self->grid};
    TRY(wm_begin_hessian(out, self->inputs, self->residual, form, error));
    if (out->is_blind) {
        return WM_STATUS_OK;
    }
    out->loads = out->gains + out->columns * rank;
    for (size_t t = 0; t < rank; t++) {
        *wm_at(self->core, t, t) = 1;
    }
    for (size_t end = self->inputs.width; end; end -= STEP) {
        factor_step(self, end - STEP);
    }
    return WM_STATUS_OK;
}

wm_status wm_factor_low_rank(wm_hessian *self, const wm_network *network, wm_activations inputs,
                             wm_activations residual, const wm_grid *grid, wm_error *error)
{
    wm_arena scratch = {0};
    factoring job = {self, &network->kernels, inputs, residual, .grid = grid};
    wm_status status = factor(&job, &scratch, error);
    wm_arena_free(&scratch);
    return status;
}
