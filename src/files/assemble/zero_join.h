/* Rebuilds the parameters of a DeepSpeed ZeRO checkpoint from its ranks' flat partitions. */
#ifndef WM_ASSEMBLE_ZERO_JOIN_H
#define WM_ASSEMBLE_ZERO_JOIN_H

#include "format/zero.h"

typedef struct wm_zero_files {
    const char *place; /* for messages */
    bool is_stage_3;
    wm_zero_model *models;         /* one for each rank in stage 3, and otherwise one */
    wm_zero_optimizer *optimizers; /* one for each rank; NULL if there is only the module */
} wm_zero_files;

/* Adds the model's tensors to the catalog, in the order of its state dict. */
wm_status wm_zero_join(wm_catalog *catalog, const wm_zero_files *files, wm_error *error);

#endif
