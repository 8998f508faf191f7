/* What a tensor's name says of its place in the model. Names are cut into segments at dots. */
#ifndef WM_CATALOG_LAYER_NAME_H
#define WM_CATALOG_LAYER_NAME_H

#include "base/text.h"

typedef struct wm_layer_name_parts {
    size_t stack_size; /* "model.layers" */
    size_t size;       /* "model.layers.7" */
    uint64_t number;
    bool certain; /* the stack ends in a word such as "layers", or is the one asked for */
} wm_layer_name_parts;

/* Finds the first number that follows a word for layers, or failing that the first number. With
 * a `stack`, only a number right after that counts. A last segment never does. */
bool wm_parse_layer_name(const char *name, const wm_text *stack, wm_layer_name_parts *parts);

bool wm_is_embedding_name(const char *name);

/* For optimizer state, the length of the name up to the end of the optimizer's key. Otherwise 0. */
size_t wm_optimizer_key_size(const char *name);

#endif
