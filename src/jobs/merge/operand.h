/* One of the models of a merge, under the names and in the forms of the one that leads it. */
#ifndef WM_MERGE_OPERAND_H
#define WM_MERGE_OPERAND_H

#include "catalog/model.h"
#include "family/config.h"

typedef struct wm_operand {
    const wm_model *model;
    wm_config config;
    wm_catalog catalog; /* indexed, with quantised groups as weights */
} wm_operand;

/* `merged` gives the arena, and gets any diagnostics. `leader` is NULL for the leader itself. */
wm_status wm_prepare_operand(wm_operand *self, const wm_model *model, const wm_operand *leader,
                             wm_catalog *merged, wm_error *error);

#endif
