/* Importance matrices for a GGUF's tensors, from llama-imatrix's file. */
#ifndef WM_QUANTISE_IMPORTANCE_H
#define WM_QUANTISE_IMPORTANCE_H

#include "catalog/model.h"

/* Fills `importances`, which has a NULL for each tensor of the indexed catalog. Also adds the
 * quantize.imatrix.* keys. `whole` is the model that the catalog is a part of, or NULL if the
 * catalog is complete. */
wm_status wm_read_importance(const char *location, wm_catalog *catalog, const wm_model *whole,
                             const wm_tensor **importances, wm_error *error);

/* ---- Shared among the files of this folder ---- */

/* Describes a legacy imatrix.dat with the tensors and keys of the GGUF form. */
wm_status wm_describe_legacy_imatrix(wm_catalog *catalog, wm_source *source, wm_error *error);
/* All of a tensor as the host's floats. */
wm_status wm_load_floats(wm_arena *arena, const wm_tensor *tensor, float **values, wm_error *error);
/* The LM head, or else the token embedding, or NULL. */
const wm_tensor *wm_find_head(const wm_catalog *catalog);

#endif
