/* Guides for the quantising of a GGUF's tensors: from a file of llama-imatrix, or estimated. Each
 * function fills `guides`, which has a zeroed item for each tensor of the indexed catalog. */
#ifndef WM_QUANTISE_IMPORTANCE_H
#define WM_QUANTISE_IMPORTANCE_H

#include "catalog/model.h"
#include "tensor/quantised.h"

/* This also adds the keys that name the file. `whole` is the model that the catalog is a part of,
 * or NULL if it is all of one. */
wm_status wm_read_importance(const char *location, wm_catalog *catalog, const wm_model *whole,
                             wm_guide *guides, wm_error *error);

/* Fails unless the catalog has what an estimate starts from. It reads nothing. */
wm_status wm_check_estimate(const wm_catalog *catalog, wm_error *error);
/* Reads every weight once. */
wm_status wm_estimate_importance(const wm_catalog *catalog, const wm_read_options *options,
                                 wm_guide *guides, wm_error *error);

/* ---- Shared among the files of this folder ---- */

/* Describes the older, plain form of llama-imatrix's file as the GGUF form would be. */
wm_status wm_describe_plain_imatrix(wm_catalog *catalog, wm_source *source, wm_error *error);
/* `rows` rows of the host's floats, which are copied, as an F32 tensor. */
wm_status wm_keep_floats(const wm_catalog *catalog, const float *values, size_t rows,
                         size_t columns, const wm_tensor **tensor, wm_error *error);
/* All of a tensor as the host's floats. `options` may be NULL. */
wm_status wm_load_floats(wm_arena *arena, const wm_tensor *tensor, const wm_read_options *options,
                         float **values, wm_error *error);
/* The tensor that gives the logits, or NULL. */
const wm_tensor *wm_find_head(const wm_catalog *catalog);

#endif
