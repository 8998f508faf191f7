/* A model: a finished catalog, and the owner of its memory and files. */
#ifndef WM_MODEL_MODEL_H
#define WM_MODEL_MODEL_H

#include "model/catalog.h"

struct wm_model {
    wm_owner owner;
    wm_settings settings;
    wm_catalog catalog;
    wm_value metadata;
};

/* An empty model, ready for its catalog to be filled. */
wm_status wm_model_new(const wm_open_options *options, wm_model **model, wm_error *error);

/* Sorts by name in natural order. All names are equal before `skip`; `spare` is as long. */
void wm_sort_by_name(const wm_tensor **tensors, size_t count, size_t skip, const void **spare);

#endif
