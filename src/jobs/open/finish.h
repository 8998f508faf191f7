/* The last steps from a catalog to a model, for every format. */
#ifndef WM_OPEN_FINISH_H
#define WM_OPEN_FINISH_H

#include "catalog/model.h"

/* `status` is that of filling the catalog. On any failure the model is released and set to NULL. */
wm_status wm_model_finish(wm_model **model, wm_status status, wm_error *error);

/* For a model that is a pipeline. If *root is in one of its components, the model becomes that
 * component, and *root what is left of it. Otherwise it gets the tensors of all, with their
 * quantisation schemes resolved. */
wm_status wm_join_pipeline(wm_model *model, const char **root, wm_error *error);

#endif
