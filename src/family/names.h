/* Tensors' names, and the patterns that rules have for them. */
#ifndef WM_FAMILY_NAMES_H
#define WM_FAMILY_NAMES_H

#include "family/family.h"

/* The longest name that a rule can spell or match. */
typedef struct wm_short_name {
    char text[256];
} wm_short_name;

/* A name as the rules have it: without the family's root, or what wrappers and training add. */
wm_short_name wm_bare_name(const wm_family *family, const char *name);
wm_short_name wm_spell(const char *pattern, uint64_t layer, uint64_t expert, bool is_bias);
bool wm_name_fits(const char *pattern, const char *bare_name);

/* For messages: the model's one file, the first of a split GGUF, or the folder of its shards. */
const char *wm_weights_place(const wm_catalog *catalog);
/* The file that holds a tensor, if one does; otherwise the same. */
const char *wm_tensor_place(const wm_catalog *catalog, const wm_tensor *tensor);

#endif
