/* A model: a finished catalog, and the owner of its memory and files. */
#ifndef WM_CATALOG_MODEL_H
#define WM_CATALOG_MODEL_H

#include "catalog/catalog.h"

struct wm_model {
    wm_owner owner;
    wm_settings settings;
    wm_catalog catalog;
    wm_value metadata;
    wm_strings warnings;        /* the diagnostics' messages, except notes */
    _Atomic(wm_owner *) config; /* read at first use: see wm_config_of */
};

/* The result of a merge, for the jobs that write the model. */
typedef struct wm_adapter_merge {
    wm_overlay overlay;      /* must be first: wm_adapter_merge_of() casts its address */
    const wm_model *adapter; /* the last; NULL if the only one was among the model's own tensors */
    const char *base_name;   /* as an adapter's config names it, or NULL */
    wm_members base_keys;    /* the metadata of the base */
} wm_adapter_merge;

/* NULL for a model with no adapter. */
static inline const wm_adapter_merge *wm_adapter_merge_of(const wm_settings *settings)
{
    return (const wm_adapter_merge *)settings->overlay;
}

/* A model of zeros, or NULL. */
wm_model *wm_model_alloc(void);
/* An empty model, ready for its catalog to be filled. */
wm_status wm_model_new(const wm_open_options *options, wm_model **model, wm_error *error);

/* Once the catalog has all its diagnostics. */
wm_status wm_list_warnings(wm_model *model, wm_error *error);

/* Records the folder that the caller named as an input, if it is local. */
wm_status wm_record_folder(const wm_model *model, wm_error *error);

/* The model's layers, for as long as `arena` lives. */
wm_status wm_layers_in(wm_arena *arena, const wm_model *model, const wm_layers **layers,
                       wm_error *error);

/* Group 0 is the embeddings; then come the layers, and last the rest. */
const wm_layer *wm_layers_group(const wm_layers *layers, size_t group);

/* Natural sort by name, after a common prefix of `skip` bytes. `spare` has `count` slots. */
void wm_sort_by_name(const wm_tensor **tensors, size_t count, size_t skip, const void **spare);

/* Releases the model with the arena. If out of memory, releases it now and returns false. */
bool wm_model_defer(wm_arena *arena, wm_model *model);

/* Metadata keys of one node's share of a split model: the node, and its comma-separated layers. */
#define WM_SHARE_NODE "weightmap.share.node"
#define WM_SHARE_LAYERS "weightmap.share.layers"

#endif
