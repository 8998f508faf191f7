/* A placement of a model on nodes. The model is a row of groups: the embeddings, each layer, and
 * the rest. The first node has the first group, and the last node the last. */
#ifndef WM_PLAN_PLAN_H
#define WM_PLAN_PLAN_H

#include "output/guard.h"

/* Storage that a group shares with an earlier one. A node that has both holds it once. */
typedef struct wm_repeat {
    size_t earlier;
    size_t group;
    uint64_t bytes;
} wm_repeat;

typedef struct wm_plan {
    const wm_model *model; /* with --quant, as it would be after the conversion */
    wm_plan_options options;
    wm_report *report;
    wm_guard *guard;
    wm_arena *arena;
    wm_error *error;
    const wm_value *config;
    const wm_layers *layers;
    size_t layer_count;
    const char **layer_names;   /* as the source has them */
    const wm_tensor *tied_head; /* the embedding, if it also stands for a head that is not stored */
    uint64_t *weights_before;   /* by group, and then the total; without repeats */
    uint64_t *cache_before;     /* likewise, by layer */
    bool cache_is_known;
    VECTOR(wm_repeat) repeats;
    wm_list assumptions;
    size_t *starts; /* each node's first layer, and then the number of layers */
} wm_plan;

/* Works the plan out, and puts it in the report. Sets *fits. */
wm_status wm_make_plan(wm_plan *plan, const wm_model *model, const wm_plan_options *options,
                       wm_report *report, bool *fits, wm_error *error);
/* The groups of a node are from *first up to *end. */
void wm_plan_groups_of(const wm_plan *plan, size_t node, size_t *first, size_t *end);

/* ---- Its steps ---- */

/* Fills in the layers, and the sizes of their weights and caches. */
wm_status wm_measure_groups(wm_plan *plan);
/* Adds the device map to the report, and writes the files that the options ask for. */
wm_status wm_export_plan(const wm_plan *plan, bool fits);

/* Whether the plan is for a conversion of the model. */
static inline bool wm_plans_gguf(const wm_plan_options *options)
{
    return options->quant || options->size;
}

#endif
