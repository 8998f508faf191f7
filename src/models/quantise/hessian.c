/* The LDL factor of D + UU' is found from the last column backwards. What remains after each column
 * keeps the form D + U C U', where the core C is the cost of the errors that are carried into that
 * column, given that the later ones compensate for them. With u for a column's row of U:
 *
 *     pivot = d + u'Cu        gain = Cu / pivot        C -= pivot gain gain'
 *
 * This is done for a step of columns at once, so that most of it is matrix products. */
#include "quantise/hessian.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "eval/network.h"

enum {
    STEP = WM_FEEDBACK_STEP
};

/* The sample is small, so D is a multiple of each column's mean square: at least the first of
 * these, and the second for each time that the columns outnumber the tokens. */
static const float min_shrinkage = 0.7F;
static const float shrinkage_slope = 0.3F;
/* A column that was quiet in the sample may not be on other text, so each gets this share of a
 * typical one. */
static const float damping = 0.5F;
/* A token's energy counts up to so many times the typical one. The few tokens with massive
 * activations would otherwise be all that counted. */
static const float max_energy = 16;
/* An error that is the same for every token adds up through the model, where others average out. So
 * the inputs' mean is added to each token this many more times. */
static const float mean_emphasis = 2;

typedef struct factoring {
    wm_hessian *out;
    const wm_kernels *kernels;
    wm_activations inputs;
    float *token_scales;
    float *means;            /* of each column */
    float *rows;             /* of U, for one step */
    float *scaled_gains;     /* as [token][column]: -pivot * gain */
    wm_activations core;     /* symmetric, with a channel for each token */
    wm_activations products; /* Cu and then the gain, for each column of the step */
    wm_activations columns;  /* U again, where a lane is a column of the step */
} factoring;

/* ---- D and U ---- */

/* A mean of fourth roots is not swayed by outliers. */
static float typical_of(const float *values, size_t count)
{
    double roots = 0;
    for (size_t i = 0; i < count; i++) {
        roots += (double)sqrtf(sqrtf(values[i])) / (double)count;
    }
    return (float)(roots * roots * roots * roots);
}

/* False if the inputs tell nothing. */
static bool scale_tokens(const factoring *self)
{
    size_t rank = self->out->rank;
    float *energies = self->token_scales;
    for (size_t panel = 0; panel < self->inputs.panels; panel++) {
        wm_lanes *x = wm_panel_of(self->inputs, panel);
        wm_lanes sums = {0};
        for (size_t c = 0; c < self->inputs.width; c++) {
            for (size_t t = 0; t < WM_PANEL; t++) {
                sums[t] += x[c][t] * x[c][t];
            }
        }
        memcpy(energies + panel * WM_PANEL, sums, sizeof sums);
    }
    float typical = typical_of(energies, rank);
    if (!(typical > 1e-30F && typical <= FLT_MAX)) {
        return false;
    }
    /* So that a typical column has a mean square of about 1. */
    float unit = (float)self->inputs.width / (float)rank;
    for (size_t t = 0; t < rank; t++) {
        self->token_scales[t] = sqrtf(unit / fmaxf(typical, energies[t] / max_energy));
    }
    return true;
}

static void find_means_and_diagonal(const factoring *self)
{
    float *diagonal = self->out->pivots;
    for (size_t c = 0; c < self->inputs.width; c++) {
        wm_lanes squares = {0};
        wm_lanes sums = {0};
        for (size_t panel = 0; panel < self->inputs.panels; panel++) {
            const float *x = wm_panel_of(self->inputs, panel)[c];
            const float *scales = self->token_scales + panel * WM_PANEL;
            for (size_t t = 0; t < WM_PANEL; t++) {
                sums[t] += x[t] * scales[t];
                squares[t] += x[t] * scales[t] * (x[t] * scales[t]);
            }
        }
        diagonal[c] = 0;
        for (size_t t = 0; t < WM_PANEL; t++) {
            self->means[c] += sums[t] / (float)self->out->rank;
            diagonal[c] += squares[t];
        }
    }
    float ratio = (float)self->inputs.width / (float)self->out->rank;
    float shrinkage = fmaxf(min_shrinkage, shrinkage_slope * ratio);
    float least = damping * typical_of(diagonal, self->inputs.width) + 1e-6F;
    for (size_t c = 0; c < self->inputs.width; c++) {
        diagonal[c] = shrinkage * (diagonal[c] + least);
    }
}

static void take_loads(const factoring *self, size_t first)
{
    size_t rank = self->out->rank;
    float *loads = self->out->loads + first * rank;
    for (size_t t = 0; t < rank; t++) {
        for (size_t i = 0; i < STEP; i++) {
            float load = *wm_at(self->inputs, t, first + i) * self->token_scales[t] +
                         mean_emphasis * self->means[first + i];
            loads[t * STEP + i] = self->rows[i * rank + t] = *wm_at(self->columns, i, t) = load;
        }
    }
}

/* ---- The factor ---- */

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
            memcpy(self->out->gains + (first + i) * self->out->rank + panel * WM_PANEL,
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
        double pivot = (double)pivots[k] + fmax(left[k][k], 0);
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
    multiply(self, self->out->gains + first * self->out->rank, self->columns, own, false);
    find_pivots(self, first, own);
    find_gains(self, first);
    copy_products_to_gains(self, first);
    multiply(self, self->scaled_gains, self->products, self->core, true);
}

static wm_status factor(factoring *self, wm_arena *scratch, wm_error *error)
{
    size_t rank = self->out->rank;
    size_t panels = self->inputs.panels;
    self->token_scales = ARENA_ARRAY(scratch, float, rank);
    self->means = ARENA_ARRAY(scratch, float, self->inputs.width);
    self->rows = ARENA_ARRAY(scratch, float, (uint64_t)STEP *rank);
    self->scaled_gains = ARENA_ARRAY(scratch, float, (uint64_t)STEP *rank);
    TRY_ALLOC(self->token_scales && self->means && self->rows && self->scaled_gains &&
                  wm_allocate_activations(scratch, panels, rank, &self->core) &&
                  wm_allocate_activations(scratch, panels, STEP, &self->products) &&
                  wm_allocate_activations(scratch, STEP / WM_PANEL, rank, &self->columns),
              error);
    if (!scale_tokens(self)) {
        self->out->rank = 0;
        for (size_t c = 0; c < self->inputs.width; c++) {
            self->out->pivots[c] = 1;
        }
        return WM_STATUS_OK;
    }
    find_means_and_diagonal(self);
    for (size_t t = 0; t < rank; t++) {
        *wm_at(self->core, t, t) = 1;
    }
    for (size_t end = self->inputs.width; end; end -= STEP) {
        factor_step(self, end - STEP);
    }
    return WM_STATUS_OK;
}

static wm_status reserve(wm_hessian *self, size_t columns, size_t rank, wm_error *error)
{
    if (columns > self->capacity || rank > self->max_rank) {
        wm_arena_free(&self->arena);
        self->capacity = (size_t)wm_max(self->capacity, columns);
        self->max_rank = (size_t)wm_max(self->max_rank, rank);
        self->pivots = ARENA_ARRAY(&self->arena, float, self->capacity);
        self->gains = ARENA_ARRAY(&self->arena, float, (uint64_t)self->capacity * self->max_rank);
        self->loads = ARENA_ARRAY(&self->arena, float, (uint64_t)self->capacity * self->max_rank);
        self->couplings = ARENA_ARRAY(&self->arena, float, (uint64_t)self->capacity *STEP);
    }
    TRY_ALLOC(self->pivots && self->gains && self->loads && self->couplings, error);
    self->columns = columns;
    self->rank = rank;
    return WM_STATUS_OK;
}

wm_status wm_factor_hessian(wm_hessian *self, const wm_kernels *kernels, wm_activations inputs,
                            wm_error *error)
{
    TRY(reserve(self, inputs.width, inputs.panels * WM_PANEL, error));
    wm_arena scratch = {0};
    wm_status status =
        factor(&(factoring){.out = self, .kernels = kernels, .inputs = inputs}, &scratch, error);
    wm_arena_free(&scratch);
    return status;
}

/* ---- Rounding ---- */

bool wm_round_rows(const wm_hessian *self, const wm_kernels *kernels, wm_dtype dtype,
                   const float *values, size_t rows, wm_lanes *carried, uint8_t *out)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    size_t stride = self->columns / type->block_values * type->block_bytes;
    wm_search searches[WM_PANEL_GROUP] = {0};
    memset(carried, 0, WM_PANEL_GROUP * self->rank * sizeof *carried);
    for (size_t at = 0; at < self->columns; at += WM_SEARCH_COLUMNS) {
        size_t count = (size_t)wm_min(WM_SEARCH_COLUMNS, self->columns - at);
        for (size_t i = 0; i < WM_PANEL_GROUP; i++) {
            size_t first = (size_t)wm_min(i * WM_SEARCH_ROWS, rows - 1);
            searches[i].row_count =
                i * WM_SEARCH_ROWS < rows ? (size_t)wm_min(WM_SEARCH_ROWS, rows - first) : 0;
            searches[i].column_count = count;
            searches[i].weights = self->pivots + at;
            searches[i].out = out + first * stride + at / type->block_values * type->block_bytes;
            searches[i].out_stride = stride;
        }
        for (size_t row = 0; row < rows; row++) {
            memcpy(searches[row / WM_SEARCH_ROWS].values + row % WM_SEARCH_ROWS * WM_SEARCH_COLUMNS,
                   values + row * self->columns + at, count * sizeof *values);
        }
        wm_feedback feedback = {kernels->matmul,
                                self->rank,
                                self->gains + at * self->rank,
                                self->loads + at * self->rank,
                                self->couplings + at * STEP,
                                carried};
        if (!kernels->search_with_feedback(dtype, searches, &feedback)) {
            return false;
        }
    }
    return true;
}
