/* Each tensor's statistics, which verifying uses too. */
#ifndef WM_SURVEY_STATS_H
#define WM_SURVEY_STATS_H

#include "survey/scan.h"

/* All but the last two are over the finite values. */
typedef struct wm_stats {
    uint64_t count;
    double mean;
    double spread; /* the sum of squared distances from the mean */
    double least;
    double most;
    uint64_t zeros;
    uint64_t nans;
    uint64_t infinities;
} wm_stats;

/* One for each of the survey's tensors. Those of an unknown dtype get zeros, and a warning. */
wm_status wm_gather_stats(const wm_survey *survey, wm_stats **stats);

#endif
