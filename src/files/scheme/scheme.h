/* Quantised weights that are spread over several tensors. */
#ifndef WM_SCHEME_SCHEME_H
#define WM_SCHEME_SCHEME_H

#include "catalog/catalog.h"

/* For a model that is being opened, whose catalog is indexed. Dequantises it if its options say so,
 * and otherwise reports any scheme that makes its parameter count wrong. */
wm_status wm_resolve_schemes(wm_catalog *catalog, wm_error *error);

/* Replaces each group in an indexed draft by its weight, and drops what only a quantised runtime
 * uses. It is an error if anything is left that would make the result another model. */
wm_status wm_dequantize(wm_catalog *draft, wm_error *error);

/* Before a family's rules are applied: refuses tensors that a framework has changed under their
 * usual names. */
wm_status wm_require_usual_tensors(wm_catalog *draft, const wm_value *metadata, wm_error *error);

/* Whether a GGUF has matrices with a scale beside them, by which llama.cpp multiplies. The catalog
 * is indexed. */
wm_status wm_has_ggml_scales(const wm_catalog *catalog, wm_arena *arena, bool *has,
                             wm_error *error);
/* Dequantises the catalog if it has such scales. */
wm_status wm_fold_ggml_scales(wm_catalog *catalog, bool *has_folded, wm_error *error);

#define WM_ROTATION_KEYS "prism.hadamard."
#define WM_ROTATION_FILE "hadamard_packing.json"

/* For weights with a Hadamard rotation folded in: a warning for inspection, and an error where they
 * would be used as plain weights. */
wm_status wm_note_rotation(wm_catalog *catalog, wm_error *error);
wm_status wm_require_unrotated(wm_catalog *catalog, wm_error *error);

/* Before a cast: refuses floats of 8 bits or fewer that are the codes of an unknown scheme. */
wm_status wm_check_float_codes(const wm_catalog *catalog, wm_arena *arena, wm_error *error);

#endif
