/* Scale granularity: per tensor, per channel, per group within a row, or per block. */
#ifndef WM_SCHEME_GRID_H
#define WM_SCHEME_GRID_H

#include "scheme/group.h"

/* How scales tile a weight. Both arrays have the weight's rank. */
typedef struct wm_scale_layout {
    int64_t block[WM_RANK_MAX]; /* the values that one scale covers */
    int64_t shape[WM_RANK_MAX]; /* of the scales */
} wm_scale_layout;

wm_status wm_find_scale_layout(wm_grouping *grouping, const wm_group *group,
                               const wm_tensor *weight, const wm_tensor *scales,
                               wm_scale_layout *result);

/* Whether there is one scale for each `items` along the last axis of the codes. */
bool wm_has_row_groups(const wm_tensor *codes, const wm_tensor *scales, int64_t items);
/* Makes the group's weight from FP4 or FP8 codes, with one scale per `size` values. */
wm_status wm_scale_row_groups(wm_grouping *grouping, wm_group *group, const wm_tensor *codes,
                              wm_dtype dtype, const wm_tensor *scales, int64_t size);

#endif
