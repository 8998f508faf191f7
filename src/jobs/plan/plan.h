/* A placement of a model on nodes. The model is a sequence of groups in the order of execution:
 * what comes before all layers, each layer, and what comes after all. Each node gets a run of
 * them. */
#ifndef WM_PLAN_PLAN_H
#define WM_PLAN_PLAN_H

#include "family/cache.h"
#include "output/guard.h"

typedef struct wm_plan_group {
    const wm_layer *layer; /* NULL at the two ends */
    const char *name;      /* of the layer, as the source has it */
    /* Tensors outside the layers, with the embedding wherever the file omits a tied copy. */
    VECTOR(const wm_tensor *) non_layer;
    const wm_layer_cache *cache; /* or NULL */
} wm_plan_group;

/* Storage that a group shares with an earlier one. A node that has both holds it once. */
typedef struct wm_repeat {
    size_t earlier;
    size_t group;
    uint64_t bytes;
} wm_repeat;

typedef struct wm_plan {
    const wm_model *source;
    const wm_model *model; /* with --quant, as it would be after the conversion */
    wm_plan_options options;
    bool is_for_shares;                 /* which llama.cpp does not run */
    const char *imatrix;                /* for those */
    const struct wm_output *conversion; /* that they are cut from, or NULL */
    wm_report *report;
    wm_guard *guard;
    wm_arena *arena;
    wm_error *error;
    const wm_value *config; /* the source's config.json, or NULL */
    wm_config settings;
    const wm_layers *layers;
    size_t layer_count;
    wm_plan_group *groups;      /* two more than the layers */
    wm_name_set holders;        /* the modules that have layers within them, from "" on */
    const wm_tensor *embedding; /* of tokens, or NULL */
    bool lacks_head;            /* the head is tied, and not stored */
    uint64_t *weights_before;   /* prefix sums by group, without repeats */
    uint64_t *cache_before;     /* likewise */
    bool cache_is_known;
    bool *is_joined; /* by group: it reads a cache from before it, or a later one does */
    VECTOR(wm_repeat) repeats;
    wm_list assumptions;
    size_t *starts; /* each node's first group, and then the number of groups */
} wm_plan;

#define WM_ASSUME(plan, ...)                                     \
    wm_report_push_message((plan)->report, &(plan)->assumptions, \
                           wm_report_format((plan)->report, __VA_ARGS__))

static inline size_t wm_group_size(const wm_plan_group *group)
{
    return wm_layer_tensor_count(group->layer) + group->non_layer.count;
}

static inline const wm_tensor *wm_group_tensor(const wm_plan_group *group, size_t index)
{
    return index < group->non_layer.count
               ? group->non_layer.items[index]
               : wm_layer_tensor(group->layer, index - group->non_layer.count);
}

/* Whether the plan is for a conversion of the model. */
static inline bool wm_plans_gguf(const wm_plan_options *options)
{
    return options->quant || options->size;
}

/* Computes the plan, reports it, and sets *fits. The caller sets only is_for_shares and imatrix. */
wm_status wm_make_plan(wm_plan *plan, const wm_model *model, const wm_plan_options *options,
                       wm_report *report, bool *fits, wm_error *error);

/* ---- Its steps ---- */

/* Fills in the groups, and the sizes of their weights. */
wm_status wm_measure_weights(wm_plan *plan);
/* Builds the groups, in execution order. */
wm_status wm_order_groups(wm_plan *plan);
/* For a tensor outside the layers: its outermost module without layers, or the tensor itself. */
wm_text wm_non_layer_module(const wm_plan *plan, const char *name);
/* The stack that decodes text: the longest of those that are no tower and no encoder. */
const char *wm_main_stack(const wm_layers *layers);

/* max_position_embeddings, or failing that INT32_MAX. */
uint64_t wm_trained_context(const wm_plan *plan);
/* Sets the sizes of the caches for the context in the options. It can be called again. */
wm_status wm_measure_caches(wm_plan *plan);
/* For a layer that holds `tokens` of the context in full. False on overflow. */
bool wm_count_cache(const wm_plan *plan, const wm_layer_cache *layer, uint64_t tokens,
                    uint64_t context, uint64_t *bytes);
void wm_describe_caches(wm_plan *plan);

/* Partitions the groups for the options' context. *shortfall is the bytes that do not fit. */
wm_status wm_place_groups(wm_plan *plan, uint64_t *shortfall);
/* These set the option to what they find, or to the least if nothing fits. The first comes before
 * the weights are measured, and the second after. */
wm_status wm_find_largest_quantisation(wm_plan *plan);
wm_status wm_find_longest_context(wm_plan *plan);

/* For a GGUF that llama.cpp generates text with: its placement, its command-line arguments, and the
 * bytes that do not fit. Does nothing for other models. `value` may be NULL. */
wm_status wm_plan_llama_cpp(const wm_plan *plan, wm_value *value, uint64_t *shortfall);
/* Whether some of its nodes are llama.cpp's RPC servers. Its placement is then the only one. */
bool wm_plans_rpc(const wm_plan *plan);

wm_status wm_make_device_map(const wm_plan *plan, wm_value *map);
/* Adds the device map to the report, and writes the files that the options ask for. */
wm_status wm_export_plan(const wm_plan *plan, bool fits);

#endif
