/* The two kinds of file in a DeepSpeed checkpoint. */
#ifndef WM_FORMAT_ZERO_H
#define WM_FORMAT_ZERO_H

#include "catalog/catalog.h"

typedef VECTOR(const wm_tensor *) wm_zero_tensors;

typedef struct wm_zero_parameter {
    const char *name;
    const int64_t *shape;
    size_t rank;
    uint64_t values;
    size_t group; /* of the optimizer */
} wm_zero_parameter;

typedef VECTOR(wm_zero_parameter) wm_zero_parameters;

/* What a "model_states.pt" says. */
typedef struct wm_zero_model {
    uint64_t ranks;
    wm_zero_tensors module;     /* in stage 3, only the buffers of these have values */
    size_t groups;              /* 0 if ZeRO was off */
    wm_zero_parameters trained; /* in the order in which they were flattened */
    wm_zero_parameters frozen;
    wm_zero_tensors fragments; /* this rank's part of each frozen one, in stage 3 */
    wm_name_set buffers;
    NAME_MAP(const char *) aliases; /* the original of each */
} wm_zero_model;

/* What an "optim_states.pt" says. */
typedef struct wm_zero_optimizer {
    bool is_stage_3;
    uint64_t step;             /* 0 if the optimizer does not count them */
    wm_zero_tensors masters;   /* this rank's partition of each group's master weights */
    VECTOR(uint64_t) paddings; /* after each trained parameter, if there are any */
} wm_zero_optimizer;

/* The structs must be zero-initialised, and must not be moved afterwards. */
wm_status wm_zero_read_model(wm_catalog *catalog, wm_source *source, bool is_stage_3,
                             wm_zero_model *model, wm_error *error);
/* `ranks` is the number that the model's file gives. */
wm_status wm_zero_read_optimizer(wm_catalog *catalog, wm_source *source, uint64_t ranks,
                                 wm_zero_optimizer *optimizer, wm_error *error);

#endif
