/* A diffusers pipeline: an index, and a folder for each component that it names. Each component is
 * a model with its own config. The pipeline's catalog has their tensors as "COMPONENT.NAME". */
#ifndef WM_CATALOG_PIPELINE_H
#define WM_CATALOG_PIPELINE_H

#include "catalog/model.h"

#define WM_PIPELINE_INDEX "model_index.json"

typedef struct wm_component {
    const char *name;
    const char *library; /* or the module in its folder that has its class */
    enum {
        WM_COMPONENT_WEIGHTS,
        WM_COMPONENT_PLAIN, /* no weights, as for a tokenizer or a scheduler */
        WM_COMPONENT_MISSING
    } kind;
    wm_model model; /* in the pipeline's memory */
} wm_component;

typedef struct wm_pipeline {
    const wm_value *index;
    VECTOR(wm_component *) components;
} wm_pipeline;

/* Whether a name is the component's own, or has that as its prefix. */
bool wm_is_in_component(const char *name, const char *component);
/* The component with weights that a name is in, or for NULL the first with weights; or NULL. */
const wm_component *wm_find_component(const wm_pipeline *pipeline, const char *name);

#endif
