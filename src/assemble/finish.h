/* The last steps in making a model of a catalog, whatever its files were. */
#ifndef WM_ASSEMBLE_FINISH_H
#define WM_ASSEMBLE_FINISH_H

#include "model/model.h"

wm_status wm_model_finish(wm_model *model, wm_error *error);

#endif
