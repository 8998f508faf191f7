/* Encodes with the least weighted error. A lane holds a row, so a column's weight is the same in
 * all.
 *
 * A trial rounds a run to some grid, solves for the line that best fits those integers, and snaps
 * that to what the block can store. So the error that is compared is the one that will be had, and
 * it comes from a few sums. When the scale is chosen the values are rounded one by one, each moved
 * so as to cancel what the earlier ones have added along the directions. */
#include "base/checked.h"
#include "dtype/grids.h"
#include "dtype/lanes.h"

typedef struct line {
    lanes scale;
    lanes offset;
} line;

typedef struct fitting {
    const wm_grid *grid;
    const wm_column *columns; /* of the run */
    line unit;                /* the block's halves, with the second negated */
    lanes x[32];
    lanes weighted[32];
    lanes sum_w;
    lanes sum_x;
    line best;
    lanes least_error; /* less that of all zeros */
} fitting;

/* Within a thirtieth of where a value lies among IQ4's levels. */
static inline lanes place_on_curve(lanes value)
{
    lanes x = times(clamped(value, -127, 113), all(1.0F / 128));
    lanes square = times(x, x);
    lanes odd =
        plus(times(plus(times(square, all(2.9098F)), all(-5.7781F)), square), all(10.9072F));
    return plus(times(odd, x), plus(times(square, all(-0.072F)), all(7.887F)));
}

static inline lanes snapped(lanes value, lanes unit, const wm_grid *grid)
{
    if (grid->most_multiple == 0) {
        return value;
    }
    return times(unit,
                 nearest(clamped(over(value, unit), grid->least_multiple, grid->most_multiple)));
}

static inline void keep_if_better(fitting *self, line found, lanes error)
{
    self->best.scale = if_greater(self->least_error, error, found.scale, self->best.scale);
    self->best.offset = if_greater(self->least_error, error, found.offset, self->best.offset);
    self->least_error = low(error, self->least_error);
}

static inline void judge_scale(fitting *self, lanes sum_qq, lanes sum_qx)
{
    lanes scale = snapped(over(sum_qx, sum_qq), self->unit.scale, self->grid);
    keep_if_better(self, (line){scale, all(0)},
                   times(scale, minus(times(scale, sum_qq), plus(sum_qx, sum_qx))));
}

static void try_centred(fitting *self, lanes density)
{
    const wm_grid *grid = self->grid;
    lanes sum_qq = all(0);
    lanes sum_qx = all(0);
    for (size_t i = 0; i < grid->run; i++) {
        lanes q = nearest(clamped(times(density, self->x[i]), grid->least, grid->most));
        sum_qq = plus(sum_qq, times(times(q, q), all(self->columns[i].weight)));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    judge_scale(self, sum_qq, sum_qx);
}

static void try_curved(fitting *self, lanes density)
{
    lanes places[32];
    lanes sum_qq = all(0);
    lanes sum_qx = all(0);
    /* In two loops, since the chain of one would be too long for the processor to overlap. */
    for (size_t i = 0; i < 32; i++) {
        places[i] = place_on_curve(times(density, self->x[i]));
    }
    for (size_t i = 0; i < 32; i++) {
        lanes q = pick(wm_iq4_levels, nearest(places[i]));
        sum_qq = plus(sum_qq, times(times(q, q), all(self->columns[i].weight)));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    judge_scale(self, sum_qq, sum_qx);
}

/* Zero falls on the code `origin`. */
static void try_offset(fitting *self, lanes density, lanes origin)
{
    const wm_grid *grid = self->grid;
    lanes sum_q = all(0);
    lanes sum_qq = all(0);
    lanes sum_qx = all(0);
    for (size_t i = 0; i < grid->run; i++) {
        lanes q = nearest(clamped(plus(times(density, self->x[i]), origin), 0, grid->most));
        lanes weighted = times(q, all(self->columns[i].weight));
        sum_q = plus(sum_q, weighted);
        sum_qq = plus(sum_qq, times(weighted, q));
        sum_qx = plus(sum_qx, times(q, self->weighted[i]));
    }
    lanes mean_q = over(sum_q, self->sum_w);
    lanes mean_x = over(self->sum_x, self->sum_w);
    lanes spread = minus(sum_qq, times(mean_q, sum_q));
    lanes covariance = minus(sum_qx, times(mean_q, self->sum_x));
    /* Where nearly all the weight is on one code, any line through that is as good. */
    lanes scale = if_greater(spread, times(sum_qq, all(1e-5F)), over(covariance, spread),
                             inverse_or_zero(density));
    line found = {snapped(scale, self->unit.scale, grid), all(0)};
    found.offset = snapped(minus(mean_x, times(found.scale, mean_q)), self->unit.offset, grid);
    /* The offset may be far from what was wanted, since it cannot be above zero. */
    scale = over(minus(sum_qx, times(found.offset, sum_q)), sum_qq);
    found.scale = if_greater(sum_qq, all(0), snapped(scale, self->unit.scale, grid), found.scale);
    lanes miss = minus(found.offset, minus(mean_x, times(found.scale, mean_q)));
    /* This leaves out the error of the mean alone, which is the same in every trial. */
    keep_if_better(
        self, found,
        plus(times(found.scale, minus(times(found.scale, spread), plus(covariance, covariance))),
             times(self->sum_w, times(miss, miss))));
}

static inline float overshoot(const wm_grid *grid, float share)
{
    return grid->shortest + (grid->furthest - grid->shortest) * share;
}

static inline void range_of_run(const wm_grid *grid, const lanes *x, lanes *least, lanes *most)
{
    find_range(x, grid->run, least, most);
    if (grid->most_multiple > 0) {
        *least = low(*least, all(0));
        *most = high(*most, *least);
    }
}

static void fit_offset(fitting *self)
{
    const wm_grid *grid = self->grid;
    lanes least;
    lanes most;
    range_of_run(grid, self->x, &least, &most);
    lanes inverse = inverse_or_zero(minus(most, least));
    self->least_error = all(INFINITY);
    for (int trial = 0; trial < grid->trials; trial++) {
        /* The two ends take points of a lattice, which spreads them evenly over their square. */
        float below = overshoot(grid, ((float)trial + 0.5F) / (float)grid->trials);
        float above =
            overshoot(grid, ((float)((7 * trial + 3) % grid->trials) + 0.5F) / (float)grid->trials);
        lanes density = times(all(grid->most + below + above), inverse);
        try_offset(self, density, minus(all(-below), times(density, least)));
    }
    for (int round = 0; round < 2; round++) {
        lanes density = inverse_or_zero(self->best.scale);
        try_offset(self, density, minus(all(0), times(density, self->best.offset)));
    }
}

static void fit_scale(fitting *self)
{
    const wm_grid *grid = self->grid;
    lanes inverse = inverse_or_zero(extreme(self->x, grid->run));
    self->least_error = all(0);
    for (int trial = 0; trial < grid->trials; trial++) {
        float beyond = overshoot(grid, (float)trial / (float)(grid->trials - 1));
        if (grid->kind == WM_GRID_CENTRED) {
            try_centred(self, times(all(grid->least - beyond), inverse));
        } else {
            /* The levels differ on the two sides, so the extreme is tried on each. */
            try_curved(self,
                       times(all(trial % 2 ? grid->most + beyond : grid->least - beyond), inverse));
        }
    }
}

/* ---- Rounding ---- */

/* Gives the code, from 0, and sets *level to what that stands for. */
static inline lanes round_to_grid(const wm_grid *grid, lanes value, lanes *level)
{
    if (grid->kind != WM_GRID_CURVED) {
        *level = nearest(clamped(value, grid->least, grid->most));
        return minus(*level, all(grid->least));
    }
    lanes below = nearest(clamped(minus(place_on_curve(value), all(0.5F)), 0, 14));
    lanes above = plus(below, all(1));
    lanes lower = pick(wm_iq4_levels, below);
    lanes upper = pick(wm_iq4_levels, above);
    *level = if_greater(plus(value, value), plus(lower, upper), upper, lower);
    return if_greater(plus(value, value), plus(lower, upper), above, below);
}

static inline lanes moved(lanes value, const wm_column *column, const lanes *carried)
{
    lanes shifts[2] = {times(all(column->gains[0]), carried[0]),
                       times(all(column->gains[1]), carried[1])};
    for (size_t k = 2; k < WM_DIRECTIONS; k++) {
        shifts[k % 2] = plus(shifts[k % 2], times(all(column->gains[k]), carried[k]));
    }
    return minus(value, plus(shifts[0], shifts[1]));
}

/* Replaces a run's values with their codes. `carried` is NULL if there are no directions. */
static void round_run(const fitting *self, lanes *x, lanes *carried)
{
    const wm_grid *grid = self->grid;
    const line chosen = self->best;
    lanes density = inverse_or_zero(chosen.scale);
    lanes level;
    if (!carried) {
        for (size_t i = 0; i < grid->run; i++) {
            x[i] = round_to_grid(grid, times(minus(x[i], chosen.offset), density), &level);
        }
        return;
    }
    lanes sums[WM_DIRECTIONS];
    memcpy(sums, carried, sizeof sums);
    /* Four values move by the same sums, so that their roundings can overlap. */
    for (size_t first = 0; first < grid->run; first += 4) {
        lanes errors[4];
        for (size_t i = first; i < first + 4; i++) {
            lanes value = minus(x[i], chosen.offset);
            x[i] =
                round_to_grid(grid, times(moved(value, &self->columns[i], sums), density), &level);
            errors[i - first] = minus(times(level, chosen.scale), value);
        }
        for (size_t k = 0; k < WM_DIRECTIONS; k++) {
            const wm_column *at = &self->columns[first];
            sums[k] = plus(sums[k], plus(plus(times(errors[0], all(at[0].loads[k])),
                                              times(errors[1], all(at[1].loads[k]))),
                                         plus(times(errors[2], all(at[2].loads[k])),
                                              times(errors[3], all(at[3].loads[k])))));
        }
    }
    memcpy(carried, sums, sizeof sums);
}

/* ---- Blocks ---- */

/* Stores each row's value as a half at that place in its block, and gives what was stored. The
 * lanes beyond the rows get zero. */
static lanes store_halves(const wm_search *search, uint8_t *place, lanes values, bool *fits)
{
    float each[LANES];
    put(each, values);
    for (size_t row = 0; row < LANES; row++) {
        bool is_used = row < search->row_count;
        each[row] = is_used ? store_half(place + row * search->out_stride, each[row], fits) : 0;
    }
    return get(each);
}

/* The halves of a block with several runs: a little more than its widest run would need. */
static line choose_units(const wm_grid *grid, const lanes *x)
{
    if (grid->kind != WM_GRID_OFFSET) {
        float end = grid->least - grid->shortest / 2;
        return (line){over(extreme(x, GROUP), all(end * grid->least_multiple)), all(0)};
    }
    line unit = {all(0), all(0)};
    for (size_t at = 0; at < GROUP; at += grid->run) {
        lanes least;
        lanes most;
        range_of_run(grid, x + at, &least, &most);
        unit.scale = high(minus(most, least), unit.scale);
        unit.offset = high(minus(all(0), least), unit.offset);
    }
    return (line){over(unit.scale, all(grid->most * grid->most_multiple)),
                  over(unit.offset, all(grid->most_multiple))};
}

static void fit_run(fitting *self, const lanes *x, const lanes *carried)
{
    self->sum_w = all(0);
    self->sum_x = all(0);
    self->best = (line){all(0), all(0)};
    for (size_t i = 0; i < self->grid->run; i++) {
        lanes weight = all(self->columns[i].weight);
        self->x[i] = carried ? moved(x[i], &self->columns[i], carried) : x[i];
        self->weighted[i] = times(self->x[i], weight);
        self->sum_w = plus(self->sum_w, weight);
        self->sum_x = plus(self->sum_x, self->weighted[i]);
    }
    if (self->grid->kind == WM_GRID_OFFSET) {
        fit_offset(self);
    } else {
        fit_scale(self);
    }
}

static inline lanes multiple_of(lanes value, lanes unit, const wm_grid *grid)
{
    return minus(nearest(times(value, inverse_or_zero(unit))), all(grid->least_multiple));
}

static bool search_grid(wm_dtype dtype, wm_search *search)
{
    fitting self = {.grid = wm_grid_of(dtype)};
    const wm_grid *grid = self.grid;
    const wm_dtype_info *type = &wm_dtypes[dtype];
    bool has_units = grid->most_multiple > 0;
    bool has_offset = grid->kind == WM_GRID_OFFSET;
    bool fits = true;
    lanes x[GROUP];
    lanes sums[WM_DIRECTIONS];
    lanes *carried = search->has_directions ? sums : NULL;
    lanes scales[16] = {0};
    lanes minimums[16] = {0};
    if (!all_in_range(search->values, COUNT_OF(search->values))) {
        return false;
    }
    load_runs(search->values, GROUP, x);
    for (size_t k = 0; k < WM_DIRECTIONS; k++) {
        sums[k] = get(search->carried[k]);
    }
    if (has_units) {
        uint8_t *place = search->out + grid->half_at;
        line unit = choose_units(grid, x);
        self.unit.scale = store_halves(search, place, unit.scale, &fits);
        if (has_offset) {
            self.unit.offset = minus(all(0), store_halves(search, place + 2, unit.offset, &fits));
        }
    }
    for (size_t run = 0; run * grid->run < search->column_count; run++) {
        self.columns = search->columns + run * grid->run;
        fit_run(&self, x + run * grid->run, carried);
        if (has_units) {
            scales[run] = multiple_of(self.best.scale, self.unit.scale, grid);
            minimums[run] = multiple_of(self.best.offset, self.unit.offset, grid);
        } else {
            uint8_t *place = search->out + run * type->block_bytes;
            self.best.scale = store_halves(search, place, self.best.scale, &fits);
            if (has_offset) {
                self.best.offset = store_halves(search, place + 2, self.best.offset, &fits);
            }
        }
        round_run(&self, x + run * grid->run, carried);
    }
    for (size_t k = 0; k < WM_DIRECTIONS; k++) {
        put(search->carried[k], sums[k]);
    }
    for (size_t i = search->column_count; i < GROUP; i++) {
        x[i] = all(0);
    }
    uint8_t codes[LANES][GROUP];
    uint8_t multiples[2][LANES][16];
    store_runs(x, GROUP, (uint8_t *)codes);
    store_runs(scales, 16, (uint8_t *)multiples[0]);
    store_runs(minimums, 16, (uint8_t *)multiples[1]);
    for (size_t row = 0; row < search->row_count; row++) {
        uint8_t *block = search->out + row * search->out_stride;
        for (size_t at = 0; at < search->column_count; at += type->block_values) {
            grid->pack(codes[row] + at, multiples[0][row], multiples[1][row], block);
            block += type->block_bytes;
        }
    }
    return fits;
}

/* With no importance, every column has the same weight, and any 256 values can be a row. */
static bool encode_evenly(wm_dtype dtype, const float *in, uint8_t *out, size_t blocks)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    wm_column columns[GROUP];
    wm_search search = {.columns = columns,
                        .out_stride = GROUP / type->block_values * (size_t)type->block_bytes};
    for (size_t i = 0; i < GROUP; i++) {
        columns[i].weight = 1;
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
#define SEARCHED_TYPES(X) \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS)
/* Those for which we do not keep to ggml's output. */
#define EVEN_TYPES(X) X(Q2_K) X(Q3_K) X(IQ4_NL) X(IQ4_XS)
/* clang-format on */

#define DEFINE_SEARCH(name)                          \
    static bool search_##name(wm_search *search)     \
    {                                                \
        return search_grid(WM_DTYPE_##name, search); \
    }
#define DEFINE_ENCODER(name)                                                \
    static bool encode_##name(const float *in, uint8_t *out, size_t blocks) \
    {                                                                       \
        return encode_evenly(WM_DTYPE_##name, in, out, blocks);             \
    }
#define INSTALL_SEARCH(name) kernels->search[WM_DTYPE_##name] = search_##name;
#define INSTALL_EVEN(name) INSTALL_ENCODER(name);

SEARCHED_TYPES(DEFINE_SEARCH)
EVEN_TYPES(DEFINE_ENCODER)

static void install_searches(wm_kernels *kernels)
{
    SEARCHED_TYPES(INSTALL_SEARCH)
    EVEN_TYPES(INSTALL_EVEN)
}
