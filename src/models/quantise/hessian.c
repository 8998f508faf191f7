/* What the two forms of a Hessian share: the tokens' scales, the diagonal, and rounding by them. */
#include "quantise/hessian.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"

/* A column that was quiet in the sample may not be on other text, so each gets this share of a
 * typical one. */
static const float damping = 0.5F;
/* A token's energy counts up to so many times the typical one. The few tokens with massive
 * activations would otherwise be all that counted. */
static const float max_energy = 16;

/* A mean of fourth roots is not swayed by outliers. */
static float typical_of(const float *values, size_t count)
{
    double roots = 0;
    for (size_t i = 0; i < count; i++) {
        roots += (double)sqrtf(sqrtf(values[i])) / (double)count;
    }
    return (float)(roots * roots * roots * roots);
}

/* Each token's sum of squares. Gives the typical one, or zero if that is not to be trusted. */
static float find_energies(wm_activations x, float *energies)
{
    for (size_t panel = 0; panel < x.panels; panel++) {
        wm_lanes *values = wm_panel_of(x, panel);
        wm_lanes sums = {0};
        for (size_t c = 0; c < x.width; c++) {
            for (size_t t = 0; t < WM_PANEL; t++) {
                sums[t] += values[c][t] * values[c][t];
            }
        }
        memcpy(energies + panel * WM_PANEL, sums, sizeof sums);
    }
    float typical = typical_of(energies, x.panels * WM_PANEL);
    return typical > 1e-30F && typical <= FLT_MAX ? typical : 0;
}

/* So that a typical column has a sum of squares of about 1. False if the inputs tell nothing. */
static bool scale_tokens(wm_activations inputs, wm_activations residual, float *scales,
                         float *scratch)
{
    size_t count = inputs.panels * WM_PANEL;
    float typical = find_energies(inputs, scales);
    float unit = (float)inputs.width / (float)count;
    for (size_t t = 0; typical > 0 && t < count; t++) {
        scales[t] = sqrtf(unit / fmaxf(typical, scales[t] / max_energy));
    }
    /* The next norm divides a token's error by the size of its residual stream. */
    float usual = residual.panels ? find_energies(residual, scratch) : 0;
    for (size_t t = 0; usual > 0 && t < count; t++) {
        scales[t] *= sqrtf(usual / fmaxf(scratch[t], usual / 4));
    }
    return typical > 0;
}

static void find_diagonal(const wm_hessian *self, wm_activations inputs,
                          const wm_hessian_form *form)
{
    float *means = form->means;
    size_t count = inputs.panels * WM_PANEL;
    for (size_t c = 0; c < inputs.width; c++) {
        wm_lanes squares = {0};
        wm_lanes sums = {0};
        for (size_t panel = 0; panel < inputs.panels; panel++) {
            const float *x = wm_panel_of(inputs, panel)[c];
            const float *scales = self->token_scales + panel * WM_PANEL;
            for (size_t t = 0; t < WM_PANEL; t++) {
                sums[t] += x[t] * scales[t];
                squares[t] += x[t] * scales[t] * (x[t] * scales[t]);
            }
        }
        self->ridge[c] = 0;
        for (size_t t = 0; t < WM_PANEL; t++) {
            self->ridge[c] += squares[t];
        }
        for (size_t t = 0; means && t < WM_PANEL; t++) {
            means[c] += sums[t] / (float)count;
        }
    }
    float least = damping * typical_of(self->ridge, inputs.width) + 1e-6F;
    for (size_t c = 0; c < inputs.width; c++) {
        self->ridge[c] = form->shrinkage * (self->ridge[c] + least);
    }
}

/* ---- The order. The columns that matter most go first, where most can make up for them. ---- */

static double importance_of(const wm_hessian *self, const uint32_t *columns, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)self->ridge[columns[i]];
    }
    return sum;
}

/* Sorts the whole groups of `size` among some columns. */
static void sort_groups(const wm_hessian *self, uint32_t *columns, size_t count, size_t size)
{
    for (size_t at = 0; at + size <= count; at += size) {
        size_t best = at;
        double most = 0;
        for (size_t other = at; other + size <= count; other += size) {
            double importance = importance_of(self, columns + other, size);
            best = importance > most ? other : best;
            most = fmax(importance, most);
        }
        for (size_t i = 0; i < size; i++) {
            uint32_t displaced = columns[at + i];
            columns[at + i] = columns[best + i];
            columns[best + i] = displaced;
        }
    }
}

/* A search takes a super-block at a time, and a run at a time within that. */
static void choose_order(const wm_hessian *self, const wm_grid *grid)
{
    const size_t sizes[] = {self->columns, WM_SEARCH_COLUMNS, grid->run,
                            grid->codebook ? WM_OCTET : 1};
    for (size_t c = 0; c < self->columns; c++) {
        self->order[c] = (uint32_t)c;
    }
    for (size_t level = 0; level + 1 < COUNT_OF(sizes); level++) {
        for (size_t at = 0; at < self->columns; at += sizes[level]) {
            sort_groups(self, self->order + at, (size_t)wm_min(sizes[level], self->columns - at),
                        sizes[level + 1]);
        }
    }
}

/* ---- Beginning ---- */

wm_status wm_begin_hessian(wm_hessian *self, wm_activations inputs, wm_activations residual,
                           wm_hessian_form form, wm_error *error)
{
    size_t columns = inputs.width;
    size_t tokens = inputs.panels * WM_PANEL;
    uint64_t count =
        (uint64_t)columns * (3 + WM_FEEDBACK_STEP + form.stride + form.extra) + 2 * tokens;
    if (count > self->capacity) {
        wm_arena_free(&self->arena);
        self->memory = ARENA_ARRAY(&self->arena, float, count);
        self->capacity = self->memory ? count : 0;
    }
    TRY_ALLOC(self->memory, error);
    self->columns = columns;
    self->stride = form.stride;
    self->token_scales = self->memory;
    self->ridge = self->token_scales + 2 * tokens;
    self->pivots = self->ridge + columns;
    self->couplings = self->pivots + columns;
    self->gains = self->couplings + columns * WM_FEEDBACK_STEP;
    self->loads = NULL;
    self->order = NULL;
    self->is_blind =
        !scale_tokens(inputs, residual, self->token_scales, self->token_scales + tokens);
    if (!self->is_blind) {
        find_diagonal(self, inputs, &form);
        self->order = (uint32_t *)(self->gains + columns * (form.stride + form.extra));
        choose_order(self, form.grid);
        return WM_STATUS_OK;
    }
    self->stride = 0;
    self->loads = self->gains;
    for (size_t c = 0; c < columns; c++) {
        self->pivots[c] = 1;
    }
    return WM_STATUS_OK;
}

/* ---- Rounding ---- */

static void take_values(const wm_hessian *self, const float *row, size_t at, size_t count,
                        float *values)
{
    if (!self->order) {
        memcpy(values, row + at, count * sizeof *values);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = row[self->order[at + i]];
    }
}

bool wm_round_rows(const wm_hessian *self, const wm_kernels *kernels, wm_dtype dtype,
                   const float *values, size_t rows, wm_lanes *carried, uint8_t *out)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    size_t row_bytes = self->columns / type->block_values * type->block_bytes;
    wm_search searches[WM_PANEL_GROUP] = {0};
    uint8_t order[WM_SEARCH_COLUMNS];
    memset(carried, 0, WM_PANEL_GROUP * self->stride * sizeof *carried);
    for (size_t at = 0; at < self->columns; at += WM_SEARCH_COLUMNS) {
        size_t count = (size_t)wm_min(WM_SEARCH_COLUMNS, self->columns - at);
        size_t source = self->order ? self->order[at] - self->order[at] % WM_SEARCH_COLUMNS : at;
        for (size_t i = 0; self->order && i < count; i++) {
            order[i] = (uint8_t)(self->order[at + i] - source);
        }
        for (size_t i = 0; i < WM_PANEL_GROUP; i++) {
            size_t first = (size_t)wm_min(i * WM_SEARCH_ROWS, rows - 1);
            searches[i].row_count =
                i * WM_SEARCH_ROWS < rows ? (size_t)wm_min(WM_SEARCH_ROWS, rows - first) : 0;
            searches[i].column_count = count;
            searches[i].weights = self->pivots + at;
            searches[i].order = self->order ? order : NULL;
            searches[i].out =
                out + first * row_bytes + source / type->block_values * type->block_bytes;
            searches[i].out_stride = row_bytes;
        }
        for (size_t row = 0; row < rows; row++) {
            take_values(self, values + row * self->columns, at, count,
                        searches[row / WM_SEARCH_ROWS].values +
                            row % WM_SEARCH_ROWS * WM_SEARCH_COLUMNS);
        }
        wm_feedback feedback = {kernels->matmul,
                                self->loads ? self->stride : at,
                                self->stride,
                                self->gains + at * self->stride,
                                self->loads ? self->loads + at * self->stride : NULL,
                                self->couplings + at * WM_FEEDBACK_STEP,
                                carried};
        if (!kernels->search_with_feedback(dtype, searches, &feedback)) {
            return false;
        }
    }
    return true;
}
