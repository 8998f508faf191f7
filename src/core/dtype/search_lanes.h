/* Importance-weighted quantisation. A lane holds a row, so a column's weight is the same in all.
 *
 * Each trial rounds a run to a candidate grid, fits the scale and offset by weighted least squares,
 * and rounds those to what the block can store. So trials are compared by their final error, which
 * comes from a few sums. */
#ifndef WM_DTYPE_SEARCH_LANES_H
#define WM_DTYPE_SEARCH_LANES_H

#include "base/checked.h"
#include "dtype/codebook_lanes.h"
#include "dtype/fp4_lanes.h"
#include "dtype/grids.h"
#include "dtype/lanes.h"

typedef struct affine {
    lanes scale;
    lanes offset;
} affine;

typedef struct run_fit {
    const wm_grid *grid;
    const float *weights; /* of the run */
    affine unit;          /* the super-block's d and -dmin */
    lanes x[WM_LONGEST_RUN];
    lanes weighted[WM_LONGEST_RUN];
    lanes sum_w;
    lanes sum_x;
    affine best;
    lanes least_error; /* relative to that of all zeros */
} run_fit;

/* A polynomial for a value's fractional index among IQ4's levels, accurate to 1/30. */
static inline lanes iq4_index(lanes value)
{
    lanes x = times(clamped(value, -127, 113), set1(1.0F / 128));
    lanes square = times(x, x);
    lanes odd =
        plus(times(plus(times(square, set1(2.9098F)), set1(-5.7781F)), square), set1(10.9072F));
    return plus(times(odd, x), plus(times(square, set1(-0.072F)), set1(7.887F)));
}

static inline lanes snapped(lanes value, lanes unit, const wm_grid *grid)
{
    if (grid->most_multiple == 0) {
        return value;
    }
    return times(unit,
                 nearest(clamped(divide(value, unit), grid->least_multiple, grid->most_multiple)));
}

static inline void keep_if_better(run_fit *self, affine found, lanes error)
{
    self->best.scale = if_greater(self->least_error, error, found.scale, self->best.scale);
    self->best.offset = if_greater(self->least_error, error, found.offset, self->best.offset);
    self->least_error = lane_min(error, self->least_error);
}

static inline void evaluate_scale(run_fit *self, lanes sum_qq, lanes sum_qx)
{
    lanes scale = snapped(divide(sum_qx, sum_qq), self->unit.scale, self->grid);
    keep_if_better(self, (affine){scale, set1(0)},
                   times(scale, minus(times(scale, sum_qq), plus(sum_qx, sum_qx))));
}

static void try_symmetric(run_fit *self, lanes inverse_scale)
{
    const wm_grid *grid = self->grid;
    lanes sum_qq = set1(0);
    lanes sum_qx = set1(0);
    for (size_t i = 0; i < grid->run; i++) {
        lanes q = nearest(clamped(times(inverse_scale, self->x[i]), grid->least, grid->most));
        sum_qq = plus(sum_qq, times(times(q, q), set1(self->weights[i])));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    evaluate_scale(self, sum_qq, sum_qx);
}

static void try_nonlinear(run_fit *self, lanes inverse_scale)
{
    lanes places[32];
    lanes sum_qq = set1(0);
    lanes sum_qx = set1(0);
    /* In two loops, since one would have too long a dependency chain. */
    for (size_t i = 0; i < 32; i++) {
        places[i] = iq4_index(times(inverse_scale, self->x[i]));
    }
    for (size_t i = 0; i < 32; i++) {
        lanes q = look_up_lanes(wm_iq4_levels, nearest(places[i]));
        sum_qq = plus(sum_qq, times(times(q, q), set1(self->weights[i])));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    evaluate_scale(self, sum_qq, sum_qx);
}

/* `origin` is the zero point. */
static void try_offset(run_fit *self, lanes inverse_scale, lanes origin)
{
    const wm_grid *grid = self->grid;
    lanes sum_q = set1(0);
    lanes sum_qq = set1(0);
    lanes sum_qx = set1(0);
    for (size_t i = 0; i < grid->run; i++) {
        lanes q = nearest(clamped(plus(times(inverse_scale, self->x[i]), origin), 0, grid->most));
        lanes weighted = times(q, set1(self->weights[i]));
        sum_q = plus(sum_q, weighted);
        sum_qq = plus(sum_qq, times(weighted, q));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    lanes mean_q = divide(sum_q, self->sum_w);
    lanes mean_x = divide(self->sum_x, self->sum_w);
    lanes variance = minus(sum_qq, times(mean_q, sum_q));
    lanes covariance = minus(sum_qx, times(mean_q, self->sum_x));
    /* Where nearly all the weight is on one code, any line through that is as good. */
    lanes scale = if_greater(variance, times(sum_qq, set1(1e-5F)), divide(covariance, variance),
                             inverse_or_zero(inverse_scale));
    affine found = {snapped(scale, self->unit.scale, grid), set1(0)};
    found.offset = snapped(minus(mean_x, times(found.scale, mean_q)), self->unit.offset, grid);
    /* The offset may be far from what was wanted, since it cannot be above zero. */
    scale = divide(minus(sum_qx, times(found.offset, sum_q)), sum_qq);
    found.scale = if_greater(sum_qq, set1(0), snapped(scale, self->unit.scale, grid), found.scale);
    lanes residual = minus(found.offset, minus(mean_x, times(found.scale, mean_q)));
    /* This leaves out the error of the mean alone, which is the same in every trial. */
    keep_if_better(
        self, found,
        plus(times(found.scale, minus(times(found.scale, variance), plus(covariance, covariance))),
             times(self->sum_w, times(residual, residual))));
}

static inline float overshoot(const wm_grid *grid, float share)
{
    return grid->min_overshoot + (grid->max_overshoot - grid->min_overshoot) * share;
}

static inline void range_of_run(const wm_grid *grid, const lanes *x, lanes *least, lanes *most)
{
    find_range(x, grid->run, least, most);
    if (grid->most_multiple > 0) {
        *least = lane_min(*least, set1(0));
        *most = lane_max(*most, *least);
    }
}

static void fit_offset(run_fit *self)
{
    const wm_grid *grid = self->grid;
    lanes least;
    lanes most;
    range_of_run(grid, self->x, &least, &most);
    lanes inverse = inverse_or_zero(minus(most, least));
    self->least_error = set1(INFINITY);
    for (int trial = 0; trial < grid->trials; trial++) {
        /* The overshoots at the two ends are sampled on a lattice, to cover their pairs evenly. */
        float below = overshoot(grid, ((float)trial + 0.5F) / (float)grid->trials);
        float above =
            overshoot(grid, ((float)((7 * trial + 3) % grid->trials) + 0.5F) / (float)grid->trials);
        lanes inverse_scale = times(set1(grid->most + below + above), inverse);
        try_offset(self, inverse_scale, minus(set1(-below), times(inverse_scale, least)));
    }
    for (int round = 0; round < 2; round++) {
        lanes inverse_scale = inverse_or_zero(self->best.scale);
        try_offset(self, inverse_scale, minus(set1(0), times(inverse_scale, self->best.offset)));
    }
}

static void fit_scale(run_fit *self)
{
    const wm_grid *grid = self->grid;
    lanes inverse = inverse_or_zero(signed_max(self->x, grid->run));
    self->least_error = set1(0);
    for (int trial = 0; trial < grid->trials; trial++) {
        float beyond = overshoot(grid, (float)trial / (float)(grid->trials - 1));
        if (grid->kind == WM_GRID_SYMMETRIC) {
            try_symmetric(self, times(set1(grid->least - beyond), inverse));
        } else {
            /* The levels differ on the two sides, so the largest value is tried on each. */
            try_nonlinear(
                self, times(set1(trial % 2 ? grid->most + beyond : grid->least - beyond), inverse));
        }
    }
}

/* ---- Rounding ---- */

/* Finds the binade by bisection, and then the nearest of its eighths. */
static lanes round_to_fp8(lanes value, lanes *level)
{
    lanes size = lane_min(magnitude(value), set1(448));
    lanes power = set1(0x1p-6F);
    lanes code = set1(0);
    for (int shift = 8; shift; shift /= 2) {
        lanes higher = times(power, set1((float)(1 << shift)));
        power = if_greater(higher, size, power, higher);
        code = if_greater(higher, size, code, plus(code, set1((float)(8 * shift))));
    }
    lanes step = times(power, set1(0.125F));
    lanes steps = nearest(divide(size, step));
    *level = times(steps, if_greater(set1(0), value, minus(set1(0), step), step));
    return plus(plus(code, steps), if_greater(set1(0), value, set1(128), set1(0)));
}

/* Gives the code, from 0, and sets *level to what that stands for. */
static inline lanes round_to_grid(const wm_grid *grid, lanes value, lanes *level)
{
    if (grid->kind == WM_GRID_FP4) {
        *level = fp4_level(value);
        return fp4_code(*level);
    }
    if (grid->kind == WM_GRID_FP8) {
        return round_to_fp8(value, level);
    }
    if (grid->kind != WM_GRID_NONLINEAR) {
        *level = nearest(clamped(value, grid->least, grid->most));
        return minus(*level, set1(grid->least));
    }
    lanes below = nearest(clamped(minus(iq4_index(value), set1(0.5F)), 0, 14));
    lanes above = plus(below, set1(1));
    lanes lower = look_up_lanes(wm_iq4_levels, below);
    lanes upper = look_up_lanes(wm_iq4_levels, above);
    *level = if_greater(plus(value, value), plus(lower, upper), upper, lower);
    return if_greater(plus(value, value), plus(lower, upper), above, below);
}

/* ---- Blocks ---- */

/* A super-block's d and dmin: a little more than its widest run would need. */
static affine choose_super_scales(const wm_grid *grid, const lanes *x)
{
    if (grid->codebook) {
        lanes largest = set1(0);
        for (size_t at = 0; at < GROUP; at += grid->run) {
            largest = lane_max(guess_scale(grid, x + at), largest);
        }
        return (affine){divide(largest, set1(grid->most_multiple - 0.5F)), set1(0)};
    }
    if (grid->kind != WM_GRID_AFFINE) {
        float end = grid->least - grid->min_overshoot / 2;
        return (affine){divide(signed_max(x, GROUP), set1(end * grid->least_multiple)), set1(0)};
    }
    affine unit = {set1(0), set1(0)};
    for (size_t at = 0; at < GROUP; at += grid->run) {
        lanes least;
        lanes most;
        range_of_run(grid, x + at, &least, &most);
        unit.scale = lane_max(minus(most, least), unit.scale);
        unit.offset = lane_max(minus(set1(0), least), unit.offset);
    }
    return (affine){divide(unit.scale, set1(grid->most * grid->most_multiple)),
                    divide(unit.offset, set1(grid->most_multiple))};
}

static void fit_run(run_fit *self, const lanes *x)
{
    self->sum_w = set1(0);
    self->sum_x = set1(0);
    self->best = (affine){set1(0), set1(0)};
    for (size_t i = 0; i < self->grid->run; i++) {
        lanes weight = set1(self->weights[i]);
        self->x[i] = x[i];
        self->weighted[i] = times(self->x[i], weight);
        self->sum_w = plus(self->sum_w, weight);
        self->sum_x = plus(self->sum_x, self->weighted[i]);
    }
    if (self->grid->kind == WM_GRID_AFFINE) {
        fit_offset(self);
    } else {
        fit_scale(self);
    }
}

static inline lanes multiple_of(lanes value, lanes unit, const wm_grid *grid)
{
    return minus(nearest(times(value, inverse_or_zero(unit))), set1(grid->least_multiple));
}

/* A search, from the first of its runs to the last. */
typedef struct searching {
    const wm_search *search;
    const wm_dtype_info *type;
    run_fit fit;
    lanes x[GROUP]; /* the values, and then their codes */
    lanes scales[16];
    lanes minimums[16];
    bool fits;
} searching;

/* Stores each row's value in 16 bits at that place in its block, and gives what was stored. The
 * lanes beyond the rows get zero. */
static lanes store_scales(searching *self, uint8_t *place, lanes values)
{
    const wm_search *search = self->search;
    bool is_bf16 = wm_is_group_dtype(self->fit.grid->dtype);
    float each[LANES];
    put(each, values);
    for (size_t row = 0; row < search->row_count; row++) {
        uint8_t *out = place + row * search->out_stride;
        each[row] = is_bf16 ? store_bf16(out, each[row], &self->fits)
                            : store_half(out, each[row], &self->fits);
    }
    for (size_t row = search->row_count; row < LANES; row++) {
        each[row] = 0;
    }
    return get(each);
}

static bool begin_search(searching *self, wm_dtype dtype, const wm_search *search)
{
    const wm_grid *grid = self->fit.grid = wm_grid_of(dtype);
    self->search = search;
    self->type = &wm_dtypes[dtype];
    self->fit.unit = (affine){set1(0), set1(0)};
    self->fits = true;
    if (!all_in_range(search->values, COUNT_OF(search->values))) {
        return false;
    }
    load_runs(search->values, GROUP, self->x);
    for (size_t run = 0; run < 16; run++) {
        self->scales[run] = self->minimums[run] = set1(0);
    }
    if (grid->most_multiple > 0) {
        uint8_t *place = search->out + grid->half_at;
        affine unit = choose_super_scales(grid, self->x);
        self->fit.unit.scale = store_scales(self, place, unit.scale);
        if (grid->kind == WM_GRID_AFFINE) {
            self->fit.unit.offset = minus(set1(0), store_scales(self, place + 2, unit.offset));
        }
    }
    return true;
}

static inline size_t column_at(const wm_search *search, size_t place)
{
    return search->order ? search->order[place] : place;
}

/* Sets fit.best to what the block will store for the run from column `at`, with those values. */
static void choose_scale(searching *self, size_t at, const lanes *values)
{
    run_fit *fit = &self->fit;
    const wm_grid *grid = fit->grid;
    size_t run = column_at(self->search, at) / grid->run;
    fit->weights = self->search->weights + at;
    if (grid->codebook) {
        self->scales[run] = choose_multiple(grid, fit->weights, values, fit->unit.scale);
        fit->best = (affine){scale_of_multiple(self->scales[run], fit->unit.scale), set1(0)};
        return;
    }
    if (grid->kind == WM_GRID_FP8) {
        fit->best = (affine){set1(1), set1(0)};
        return;
    }
    if (grid->scale_byte) {
        float codes[LANES];
        size_t runs = self->type->block_values / grid->run;
        uint8_t *place = self->search->out + run / runs * self->type->block_bytes + run % runs;
        fit->best =
            (affine){choose_fp4_scale(grid, fit->weights, values, codes, &self->fits), set1(0)};
        for (size_t row = 0; row < self->search->row_count; row++) {
            place[row * self->search->out_stride] = (uint8_t)codes[row];
        }
        return;
    }
    fit_run(fit, values);
    if (grid->most_multiple > 0) {
        self->scales[run] = multiple_of(fit->best.scale, fit->unit.scale, grid);
        self->minimums[run] = multiple_of(fit->best.offset, fit->unit.offset, grid);
        return;
    }
    uint8_t *place = self->search->out + run * self->type->block_bytes;
    fit->best.scale = store_scales(self, place, fit->best.scale);
    if (grid->kind == WM_GRID_AFFINE) {
        fit->best.offset = store_scales(self, place + 2, fit->best.offset);
    }
}

static bool finish_search(searching *self)
{
    const wm_search *search = self->search;
    if (search->order) {
        lanes placed[GROUP];
        memcpy(placed, self->x, sizeof placed);
        for (size_t i = 0; i < search->column_count; i++) {
            self->x[search->order[i]] = placed[i];
        }
    }
    for (size_t i = search->column_count; i < GROUP; i++) {
        self->x[i] = set1(0);
    }
    uint8_t codes[LANES][GROUP];
    uint8_t multiples[2][LANES][16];
    store_runs(self->x, GROUP, (uint8_t *)codes);
    store_runs(self->scales, 16, (uint8_t *)multiples[0]);
    store_runs(self->minimums, 16, (uint8_t *)multiples[1]);
    for (size_t row = 0; row < search->row_count; row++) {
        uint8_t *block = search->out + row * search->out_stride;
        for (size_t at = 0; at < search->column_count; at += self->type->block_values) {
            self->fit.grid->pack(codes[row] + at, multiples[0][row], multiples[1][row], block);
            block += self->type->block_bytes;
        }
    }
    return self->fits;
}

/* Replaces the values of the run from column `at` with their codes. */
static void round_independently(searching *self, size_t at)
{
    const wm_grid *grid = self->fit.grid;
    const affine chosen = self->fit.best;
    if (grid->codebook) {
        for (size_t i = at; i < at + grid->run; i += WM_OCTET) {
            lanes values[WM_OCTET];
            memcpy(values, self->x + i, sizeof values);
            round_octet(grid->codebook, self->search->weights + i, chosen.scale, values,
                        self->x + i);
        }
        return;
    }
    lanes inverse_scale = inverse_or_zero(chosen.scale);
    lanes level;
    for (lanes *x = self->x + at; x < self->x + at + grid->run; x++) {
        *x = round_to_grid(grid, times(minus(*x, chosen.offset), inverse_scale), &level);
    }
}

static bool search_grid(wm_dtype dtype, wm_search *search)
{
    searching self;
    if (!begin_search(&self, dtype, search)) {
        return false;
    }
    for (size_t at = 0; at < search->column_count; at += self.fit.grid->run) {
        choose_scale(&self, at, self.x + at);
        round_independently(&self, at);
    }
    return finish_search(&self);
}

/* With no importance, every column has the same weight, and any 256 values can be a row. */
static bool encode_unweighted(wm_dtype dtype, const float *in, uint8_t *out, size_t blocks)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    float weights[GROUP];
    wm_search search = {.weights = weights,
                        .out_stride = GROUP / type->block_values * (size_t)type->block_bytes};
    for (size_t i = 0; i < GROUP; i++) {
        weights[i] = 1;
    }
    for (size_t left = blocks * type->block_values; left;) {
        search.row_count = left < GROUP ? 1 : (size_t)wm_min(left / GROUP, LANES);
        search.column_count = (size_t)wm_min(left, GROUP);
        size_t count = search.row_count * search.column_count;
        memcpy(search.values, in, count * sizeof *in);
        search.out = out;
        if (!search_grid(dtype, &search)) {
            return false;
        }
        in += count;
        out += count / type->block_values * type->block_bytes;
        left -= count;
    }
    return true;
}

/* clang-format off */
/* The types whose encoders need not match ggml's output. */
#define UNWEIGHTED_TYPES(X) \
    X(Q2_K) X(Q3_K) X(IQ4_NL) X(IQ4_XS) X(IQ3_S) X(IQ3_XXS) X(IQ2_S) X(IQ2_XS) X(IQ2_XXS) \
    X(MXFP4) X(NVFP4) X(INT2) X(INT3) X(INT4) X(INT5) X(INT6) X(INT8) \
    X(W4_G32) X(W4_G64) X(W4_G128) X(FP4_G16) X(FP8)
#define SEARCHED_TYPES(X) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q4_K) X(Q5_K) X(Q6_K) UNWEIGHTED_TYPES(X)
/* clang-format on */

#define DEFINE_SEARCH(name)                          \
    static bool search_##name(wm_search *search)     \
    {                                                \
        return search_grid(WM_DTYPE_##name, search); \
    }
#define DEFINE_ENCODER(name)                                                \
    static bool encode_##name(const float *in, uint8_t *out, size_t blocks) \
    {                                                                       \
        return encode_unweighted(WM_DTYPE_##name, in, out, blocks);         \
    }
#define INSTALL_SEARCH(name) kernels->search[WM_DTYPE_##name] = search_##name;
#define INSTALL_UNWEIGHTED(name) INSTALL_ENCODER(name);

SEARCHED_TYPES(DEFINE_SEARCH)
UNWEIGHTED_TYPES(DEFINE_ENCODER)

static void install_searches(wm_kernels *kernels)
{
    SEARCHED_TYPES(INSTALL_SEARCH)
    UNWEIGHTED_TYPES(INSTALL_UNWEIGHTED)
}

#endif
