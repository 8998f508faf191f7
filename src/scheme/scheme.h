/* Quantised weights that are spread over several tensors. */
#ifndef WM_SCHEME_SCHEME_H
#define WM_SCHEME_SCHEME_H

#include "model/catalog.h"

/* For a model that is being opened, whose catalog is indexed. Dequantises it if its options say
 * so, and otherwise names a scheme that makes its count of parameters wrong. */
wm_status wm_settle_schemes(wm_catalog *catalog, wm_error *error);

/* Replaces each group in an indexed draft by its weight, and drops what only a quantised runtime
 * uses. It is an error if anything is left that would make the result another model. */
wm_status wm_dequantize(wm_catalog *draft, wm_error *error);

/* Before a family's rules are applied: refuses tensors that a framework has changed under their
 * usual names. */
wm_status wm_require_usual_tensors(wm_catalog *draft, const wm_value *metadata, wm_error *error);

/* Before a cast: refuses floats of 8 bits or fewer that are the codes of an unknown scheme. */
wm_status wm_check_float_codes(const wm_catalog *catalog, wm_arena *arena, wm_error *error);

#endif
