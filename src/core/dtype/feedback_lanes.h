/* The search with GPTQ's error feedback. Between steps of columns the feedback is two matrix
 * products. Within a step each value waits for the errors before it, so several searches go side by
 * side, and hide each other's latency. */
#include "dtype/search_lanes.h"

enum {
    STEP = WM_FEEDBACK_STEP,
    SEARCHES = WM_PANEL_GROUP
};

typedef struct step_state {
    lanes targets[SEARCHES][STEP]; /* the values, after the feedback so far */
    lanes errors[SEARCHES][STEP];
} step_state;

/* Moves the targets of a column by the step's errors from `first` up to `end`. */
static inline void couple(step_state *step, const float *couplings, size_t column, size_t first,
                          size_t end)
{
    lanes targets[SEARCHES];
    for (size_t s = 0; s < SEARCHES; s++) {
        targets[s] = step->targets[s][column];
    }
    for (size_t j = first; couplings && j < end; j++) {
        lanes coupling = set1(couplings[column * STEP + j]);
        for (size_t s = 0; s < SEARCHES; s++) {
            targets[s] = minus(targets[s], times(coupling, step->errors[s][j]));
        }
    }
    for (size_t s = 0; s < SEARCHES; s++) {
        step->targets[s][column] = targets[s];
    }
}

/* These two round the run from `first`, in the step from column `at`. */
static void round_values(searching *searches, step_state *step, const float *couplings, size_t at,
                         size_t first)
{
    const wm_grid *grid = searches->fit.grid;
    lanes inverse_scales[SEARCHES];
    for (size_t s = 0; s < SEARCHES; s++) {
        inverse_scales[s] = inverse_or_zero(searches[s].fit.best.scale);
    }
    for (size_t i = first; i < first + grid->run && i < STEP; i++) {
        couple(step, couplings, i, first, i);
        for (size_t s = 0; s < SEARCHES; s++) {
            const affine chosen = searches[s].fit.best;
            lanes *x = &searches[s].x[at + i];
            lanes level;
            lanes code = round_to_grid(
                grid, times(minus(step->targets[s][i], chosen.offset), inverse_scales[s]), &level);
            step->errors[s][i] = minus(times(level, chosen.scale), minus(*x, chosen.offset));
            *x = code;
        }
    }
}

static void round_octets(searching *searches, step_state *step, const float *couplings, size_t at,
                         size_t first)
{
    const wm_grid *grid = searches->fit.grid;
    for (size_t octet = first; octet < first + grid->run; octet += WM_OCTET) {
        for (size_t i = octet; i < octet + WM_OCTET; i++) {
            couple(step, couplings, i, first, octet);
        }
        for (size_t s = 0; s < SEARCHES; s++) {
            lanes codes[WM_OCTET];
            round_octet(grid->codebook, searches->search->weights + at + octet,
                        searches[s].fit.best.scale, step->targets[s] + octet, codes);
            for (size_t i = octet; i < octet + WM_OCTET; i++) {
                step->errors[s][i] = minus(step->targets[s][i], searches[s].x[at + i]);
                searches[s].x[at + i] = codes[i - octet];
            }
        }
    }
}

static void round_run(searching *searches, step_state *step, const float *couplings, size_t at,
                      size_t first)
{
    const wm_grid *grid = searches->fit.grid;
    for (size_t i = first; first && i < first + grid->run; i++) {
        couple(step, couplings, i, 0, first);
    }
    for (size_t s = 0; grid->run <= STEP && s < SEARCHES; s++) {
        choose_scale(&searches[s], at + first, step->targets[s] + first);
    }
    if (grid->codebook) {
        round_octets(searches, step, couplings, at, first);
    } else {
        round_values(searches, step, couplings, at, first);
    }
}

/* The values of the step from column `at`, moved by the first `rank` of what is carried. */
static void find_targets(const searching *searches, const wm_feedback *feedback, size_t at,
                         size_t rank, step_state *step)
{
    const size_t stride = feedback->stride;
    _Alignas(64) wm_lanes moves[SEARCHES][STEP] = {0};
    if (rank) {
        feedback->matmul(&(wm_matmul){feedback->gains + at * stride, stride, STEP, rank,
                                      feedback->carried, stride, moves[0], STEP, SEARCHES, false});
    }
    for (size_t s = 0; s < SEARCHES; s++) {
        for (size_t i = 0; i < STEP; i++) {
            step->targets[s][i] = minus(searches[s].x[at + i], get(moves[s][i]));
        }
    }
}

/* A run of several steps gets its scale at the first, by the feedback so far. */
static void choose_long_scales(searching *searches, const wm_feedback *feedback, size_t at,
                               size_t rank, step_state *step)
{
    lanes targets[SEARCHES][WM_LONGEST_RUN];
    for (size_t ahead = searches->fit.grid->run; ahead;) {
        ahead -= STEP;
        find_targets(searches, feedback, at + ahead, rank, step);
        for (size_t s = 0; s < SEARCHES; s++) {
            memcpy(targets[s] + ahead, step->targets[s], sizeof step->targets[s]);
        }
    }
    for (size_t s = 0; s < SEARCHES; s++) {
        choose_scale(&searches[s], at, targets[s]);
    }
}

static void round_step(searching *searches, const wm_feedback *feedback, size_t at)
{
    const size_t stride = feedback->stride;
    const size_t rank = feedback->loads ? feedback->rank : feedback->rank + at;
    const size_t run = searches->fit.grid->run;
    _Alignas(64) wm_lanes operand[SEARCHES][STEP];
    step_state step;
    if (run > STEP && at % run == 0) {
        choose_long_scales(searches, feedback, at, rank, &step);
    } else {
        find_targets(searches, feedback, at, rank, &step);
    }
    for (size_t first = 0; first < STEP; first += run) {
        round_run(searches, &step, stride ? feedback->couplings + at * STEP : NULL, at, first);
    }
    for (size_t s = 0; s < SEARCHES; s++) {
        wm_lanes *errors = feedback->loads ? operand[s] : feedback->carried + s * stride + rank;
        for (size_t i = 0; i < STEP; i++) {
            put(errors[i], step.errors[s][i]);
        }
    }
    if (feedback->loads) {
        feedback->matmul(&(wm_matmul){feedback->loads + at * rank, STEP, rank, STEP, operand[0],
                                      STEP, feedback->carried, stride, SEARCHES, true});
    }
}

static bool search_with_feedback(wm_dtype dtype, wm_search *searches, const wm_feedback *feedback)
{
    searching each[SEARCHES];
    bool fits = true;
    for (size_t s = 0; s < SEARCHES; s++) {
        if (!begin_search(&each[s], dtype, &searches[s])) {
            return false;
        }
    }
    for (size_t at = 0; at < searches->column_count; at += STEP) {
        round_step(each, feedback, at);
    }
    for (size_t s = 0; s < SEARCHES; s++) {
        fits &= finish_search(&each[s]);
    }
    return fits;
}
