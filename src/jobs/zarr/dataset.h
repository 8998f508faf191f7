/* The arrays of a dataset. Each is one tensor, or several of one shape along leading axes. */
#ifndef WM_ZARR_DATASET_H
#define WM_ZARR_DATASET_H

#include "catalog/report.h"

enum {
    WM_ZARR_MAX_AXES = 3 /* step, layer and expert */
};

/* A leading dimension, and its coordinate. Arrays with the same labels share one. */
typedef struct wm_zarr_axis {
    const char *name;
    const int64_t *labels;
    size_t count;
} wm_zarr_axis;

typedef struct wm_zarr_member {
    const wm_tensor *tensor;
    size_t checkpoint; /* its position among the dataset's */
} wm_zarr_member;

typedef struct wm_zarr_array {
    wm_text name;                  /* terminated */
    const wm_zarr_member *members; /* in row-major order of the axes */
    size_t member_count;
    const wm_zarr_axis *axes[WM_ZARR_MAX_AXES];
    const char **dimensions; /* the names of the tensors' own axes; NULL for the default */
    uint32_t axis_count;
    wm_dtype dtype; /* as the array has it */
} wm_zarr_array;

typedef struct wm_zarr_dataset {
    wm_reference_options options;
    wm_report *report;
    wm_arena *arena;
    wm_error *error;
    VECTOR(const wm_model *) checkpoints;
    VECTOR(wm_zarr_array) arrays;
    VECTOR(wm_zarr_axis *) axes;
    wm_name_set names; /* of the arrays and the axes, once anything is stacked */
} wm_zarr_dataset;

/* The first member, whose shape and role are those of all. */
static inline const wm_tensor *wm_zarr_tensor(const wm_zarr_array *array)
{
    return array->members[0].tensor;
}

static inline bool wm_zarr_has_flag(const wm_zarr_dataset *dataset, uint32_t flag)
{
    return dataset->options.flags & flag;
}

/* Fills in a dataset that has its report, its arena and its error. */
wm_status wm_zarr_describe(wm_zarr_dataset *dataset, const wm_model *model,
                           const wm_reference_options *options);

/* ---- The steps of wm_zarr_describe() ---- */

/* Joins the arrays, which are single tensors so far, as the flags ask. */
wm_status wm_zarr_stack(wm_zarr_dataset *dataset);
/* Gives the names that the options ask for, and refuses any that xarray could not open. */
wm_status wm_zarr_name_dimensions(wm_zarr_dataset *dataset);

#endif
