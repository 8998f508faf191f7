/* The state of a merge, which its steps share. */
#ifndef WM_ADAPTER_MERGING_H
#define WM_ADAPTER_MERGING_H

#include "adapter/changes.h"

typedef struct wm_merging {
    wm_model *model;
    wm_error *error;
    wm_merge *result;
    wm_catalog original; /* the base, before any adapter */
    wm_adapter adapter;  /* the one that is being merged */
    wm_bridge bridge;
} wm_merging;

static inline wm_status wm_change_config(const wm_merging *self, const char *key, wm_value value)
{
    return wm_put_member(self->model->catalog.arena, &self->result->overlay.config, key, value,
                         self->error);
}

/* Does what the adapter does to a tensor that the embedding and the head share, and unties them if
 * it does more. */
wm_status wm_settle_tied_ends(wm_merging *self, wm_finder *base, const wm_ends *ends);
/* After the changes: has a tied head and the config follow the embedding. */
wm_status wm_settle_vocabulary(wm_merging *self, const wm_finder *base, const wm_ends *ends,
                               int64_t rows_before);
/* Adds a head for some task that the base lacks, and gives the config its class and labels. */
wm_status wm_add_task_head(wm_merging *self);

#endif
