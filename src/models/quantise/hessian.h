/* The Hessian of a matrix's rounding error, factored for GPTQ's error feedback.
 *
 * Errors e in a row cost e'He, where H = D + UU' is the second moment of the matrix's inputs: U has
 * a column for each token, and the diagonal D stands for the text that was not seen. A few hundred
 * tokens are best kept in that low-rank form. Thousands are multiplied out. */
#ifndef WM_QUANTISE_HESSIAN_H
#define WM_QUANTISE_HESSIAN_H

#include "dtype/grids.h"
#include "eval/network.h"

/* Zero is an empty one. wm_feedback describes the gains, loads and couplings. */
typedef struct wm_hessian {
    wm_arena arena;
    float *memory; /* for the arrays below */
    uint64_t capacity;

    size_t columns;
    float *token_scales;
    float *ridge;    /* D */
    bool is_blind;   /* the inputs were all zero or not finite, so every column is alike */
    uint32_t *order; /* in which columns are rounded and factored; NULL for their own */
    size_t stride;   /* of the gains */
    float *pivots;
    float *gains; /* if dense: L below the diagonal, and L' above it, for H = L' pivots L */
    float *loads; /* NULL if dense */
    float *couplings;
} wm_hessian;

/* These replace the factor with that of some inputs, whose width is a multiple of
 * WM_FEEDBACK_STEP. They order the columns to suit a grid. `residual` is as in wm_observation. */
wm_status wm_factor_low_rank(wm_hessian *self, const wm_network *network, wm_activations inputs,
                             wm_activations residual, const wm_grid *grid, wm_error *error);
wm_status wm_factor_dense(wm_hessian *self, const wm_network *network, wm_activations inputs,
                          wm_activations residual, const wm_grid *grid, wm_error *error);

enum {
    WM_ROUNDED_ROWS = WM_PANEL_GROUP * WM_SEARCH_ROWS
};

/* Rounds at most so many rows to a dtype that has a search. `carried` is scratch for
 * WM_PANEL_GROUP times the stride. False if a value does not fit the dtype. */
bool wm_round_rows(const wm_hessian *self, const wm_kernels *kernels, wm_dtype dtype,
                   const float *values, size_t rows, wm_lanes *carried, uint8_t *out);

/* ---- correction.c ---- */

/* Moves the observed rows towards those that would give the exact outputs from a stream's inputs,
 * whose dense factor this is. So they make up for the errors of the matrices before them. */
wm_status wm_correct_rows(const wm_hessian *self, const wm_network *network,
                          const wm_observation *seen, size_t stream, float *corrected,
                          wm_error *error);

/* ---- Shared by the two forms ---- */

/* An error that is the same for every token adds up through the model, where others average out. So
 * a column of U is a token's scaled input, plus this many times the mean of those. */
#define WM_MEAN_EMPHASIS 2

typedef struct wm_hessian_form {
    size_t stride;
    size_t extra;        /* values for each column, which follow the gains */
    float shrinkage;     /* D, as a multiple of each column's mean square */
    float *means;        /* zeroes, which get each column's mean; or NULL */
    const wm_grid *grid; /* that the order suits */
} wm_hessian_form;

/* Gives the factor room for these inputs, and finds the tokens' scales, D and the order. */
wm_status wm_begin_hessian(wm_hessian *self, wm_activations inputs, wm_activations residual,
                           wm_hessian_form form, wm_error *error);

#endif
