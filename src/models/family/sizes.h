/* The sizes in tensor rules. Each is a sum of products of whole numbers and named hyper-parameters,
 * such as "2 * intermediate_size + hidden_size". sizes.c has the names. */
#ifndef WM_FAMILY_SIZES_H
#define WM_FAMILY_SIZES_H

#include "family/config.h"

/* Fails if a name in it stands for zero, or if the size exceeds INT32_MAX. */
wm_status wm_size_of(const wm_scope *at, wm_text text, int64_t *size, wm_error *error);
/* The shape of a rule's source in that layer. `shape` has room for WM_RANK_MAX. */
wm_status wm_shape_of(const wm_scope *at, const wm_rule *rule, bool is_bias, int64_t *shape,
                      size_t *rank, wm_error *error);

/* The error for a tensor that the config's sizes do not explain. */
wm_status wm_fail_shape(const wm_config *config, const wm_tensor *tensor, wm_error *error);

#endif
