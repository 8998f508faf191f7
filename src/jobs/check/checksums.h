/* Verifies a model's files against the checksums that are known for them. */
#ifndef WM_CHECK_CHECKSUMS_H
#define WM_CHECK_CHECKSUMS_H

#include "check/stats.h"

typedef struct wm_checksums {
    wm_list failures; /* messages */
    uint64_t crcs;    /* how many were checked */
    uint64_t digests;
} wm_checksums;

/* A file that is read for its digest adds its tensors to the table. */
wm_status wm_check_checksums(const wm_survey *survey, wm_stats_table *table, wm_checksums *result);

#endif
