/* Chooses the types of a GGUF's tensors for the least estimated loss within a size budget. */
#ifndef WM_QUANTISE_BUDGET_H
#define WM_QUANTISE_BUDGET_H

#include "catalog/catalog.h"

/* A tensor's size in that dtype, with GGUF's alignment. */
uint64_t wm_padded_bytes(const wm_tensor *tensor, wm_dtype dtype);

/* Changes the dtypes of the tensors that `is_free` marks. All tensors then take at most `budget`
 * bytes, or else as few as they can. A tensor's sensitivity is in `measured`, by position. Where
 * that is NULL or zero, it is guessed from the name. */
wm_status wm_fit_size_budget(const wm_catalog *catalog, const bool *is_free, const double *measured,
                             uint64_t budget, wm_dtype *dtypes, wm_error *error);

#endif
