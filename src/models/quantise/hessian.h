/* The Hessian of a matrix's rounding error, factored for GPTQ's error feedback.
 *
 * Errors e in a row cost e'He, where H is the second moment of the matrix's inputs. A few hundred
 * tokens give H = D + UU': U has a column for each token, and the diagonal D stands for the text
 * that was not seen. */
#ifndef WM_QUANTISE_HESSIAN_H
#define WM_QUANTISE_HESSIAN_H

#include "dtype/kernels.h"
#include "eval/batch.h"

/* Zero is an empty one. wm_feedback describes the last three arrays. */
typedef struct wm_hessian {
    wm_arena arena;
    size_t capacity; /* in columns, at the highest rank so far */
    size_t max_rank;
    size_t columns;
    size_t rank; /* zero if the inputs were all zero or not finite: every column is then alike */
    float *pivots;
    float *gains;
    float *loads;
    float *couplings;
} wm_hessian;

/* Replaces the factor with that of these inputs, whose width is a multiple of WM_FEEDBACK_STEP. */
wm_status wm_factor_hessian(wm_hessian *self, const wm_kernels *kernels, wm_activations inputs,
                            wm_error *error);

enum {
    WM_ROUNDED_ROWS = WM_PANEL_GROUP * WM_SEARCH_ROWS
};

/* Rounds at most so many rows to a dtype that has a search. `carried` is scratch for
 * WM_PANEL_GROUP times the rank. False if a value does not fit the dtype. */
bool wm_round_rows(const wm_hessian *self, const wm_kernels *kernels, wm_dtype dtype,
                   const float *values, size_t rows, wm_lanes *carried, uint8_t *out);

#endif
