/* Truncates a model to its first `count` layers, in all that describes them. These go by names, so
 * that they also serve models of unknown families. */
#ifndef WM_FAMILY_TRUNCATE_H
#define WM_FAMILY_TRUNCATE_H

#include "catalog/model.h"
#include "family/config.h"

/* Edits one mutable object of a config.json. */
void wm_truncate_settings(wm_value *config, uint64_t count);
/* Slices the draft's tensors that hold data for every layer of the model. Zero keeps all. */
wm_status wm_truncate_tensors(const wm_model *model, wm_catalog *draft, uint64_t count,
                              wm_error *error);
/* Edits the GGUF keys that begin with `prefix`, for a stack that had so many `layers`. */
wm_status wm_truncate_keys(wm_members *keys, wm_text prefix, uint64_t layers, uint64_t count,
                           wm_error *error);

/* Makes those that a GGUF's config was read from fit a file without its MTP layers. */
wm_status wm_remove_mtp_keys(const wm_config *config, wm_members *keys, wm_error *error);

#endif
