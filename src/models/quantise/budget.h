/* Spends a number of bytes on a GGUF's tensors where they do the most good. It goes by names and
 * shapes alone. */
#ifndef WM_QUANTISE_BUDGET_H
#define WM_QUANTISE_BUDGET_H

#include "catalog/catalog.h"

/* What a tensor takes in a file in that dtype. */
uint64_t wm_padded_bytes(const wm_tensor *tensor, wm_dtype dtype);

/* Changes the dtypes of the tensors that `is_free` marks. All tensors then take at most `budget`
 * bytes, or else as few as they can. */
wm_status wm_spend_budget(const wm_catalog *catalog, const bool *is_free, uint64_t budget,
                          wm_dtype *dtypes, wm_error *error);

#endif
