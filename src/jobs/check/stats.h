/* Each tensor's statistics, which verifying uses too. */
#ifndef WM_CHECK_STATS_H
#define WM_CHECK_STATS_H

#include "check/scan.h"

/* All but the last two are over the finite values. */
typedef struct wm_stats {
    uint64_t count;
    double mean;
    double m2; /* the sum of squared deviations from the mean */
    double least;
    double most;
    uint64_t zeros;
    uint64_t nans;
    uint64_t infinities;
} wm_stats;

/* One entry for each of a survey's tensors. Those of an unknown dtype get zeros. */
typedef struct wm_stats_table {
    wm_stats *stats;
    bool *is_done;
} wm_stats_table;

/* Warns of each unknown dtype. */
wm_status wm_stats_start(const wm_survey *survey, wm_stats_table *table);
/* Streams all of a file's bytes to `receive`, in order. The same pass computes the statistics of
 * the tensors that are stored there as plain bytes. */
wm_status wm_stats_of_file(const wm_survey *survey, wm_stats_table *table, wm_source *file,
                           wm_stream_fn receive, void *receiver);
/* Computes the statistics of the remaining tensors. */
wm_status wm_stats_finish(const wm_survey *survey, wm_stats_table *table);

#endif
