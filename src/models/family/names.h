/* Tensors' names, and the patterns that rules have for them. */
#ifndef WM_FAMILY_NAMES_H
#define WM_FAMILY_NAMES_H

#include "catalog/title.h"
#include "family/family.h"

/* A buffer for the longest name that a rule can produce or match. */
typedef struct wm_short_name {
    char text[256];
} wm_short_name;

/* A name as the rules have it: without the family's root, or what wrappers and training add. */
wm_short_name wm_bare_name(const wm_family *family, const char *name);
wm_short_name wm_expand_name(const char *pattern, uint64_t layer, uint64_t expert, bool is_bias);
bool wm_name_fits(const char *pattern, const char *bare_name);
/* For a layer that is numbered after the last one, as DeepSeek and GLM have it. */
bool wm_is_in_mtp_layer(const wm_hparams *hp, const char *name);

/* For messages: the file that holds a tensor, if one does, or else the model's title. */
const char *wm_tensor_place(const wm_catalog *catalog, const wm_tensor *tensor);

#endif
