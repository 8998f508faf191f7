/* WM_OPEN_STANDARD: a model of a known family, as its GGUF would show it. */
#ifndef WM_GGUF_STANDARD_H
#define WM_GGUF_STANDARD_H

#include "catalog/model.h"

/* Changes the model's tensors, and adds the architecture's keys to its metadata. */
wm_status wm_standardise(wm_model *model, wm_error *error);

#endif
