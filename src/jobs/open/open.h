/* From a location to a model. */
#ifndef WM_OPEN_OPEN_H
#define WM_OPEN_OPEN_H

#include "io/store.h"

/* wm_model_open, with the files coming from `store`, which must outlive the model. */
wm_status wm_model_open_in(const wm_store *store, const char *path, const wm_open_options *options,
                           wm_model **model, wm_error *error);

#endif
