/* The state of a merge, which its steps share. */
#ifndef WM_ADAPTER_MERGING_H
#define WM_ADAPTER_MERGING_H

#include "adapter/changes.h"

typedef struct wm_merging {
    wm_model *model;
    wm_error *error;
    wm_adapter_merge *result;
    wm_catalog original; /* the base, before any adapter */
    wm_adapter adapter;  /* the one that is being merged */
    wm_bridge bridge;
} wm_merging;

static inline wm_status wm_change_config(const wm_merging *self, const char *key, wm_value value)
{
    return wm_put_member(self->model->catalog.arena, &self->result->overlay.config, key, value,
                         self->error);
}

/* Applies the changes that a tied embedding and LM head share, and unties them if others remain. */
wm_status wm_apply_tied_changes(wm_merging *self, wm_finder *base, const wm_embeddings *embeds);
/* After the changes: updates a tied head and vocab_size to match the embedding. */
wm_status wm_update_vocabulary(wm_merging *self, const wm_finder *base, const wm_embeddings *embeds,
                               int64_t rows_before);
/* Adds a classification or QA head that the base lacks, and sets the config's class and labels. */
wm_status wm_add_task_head(wm_merging *self);

#endif
