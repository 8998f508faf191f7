/* Distance metrics between two tensors of the same shape. */
#ifndef WM_CHECK_DISTANCE_H
#define WM_CHECK_DISTANCE_H

#include "check/scan.h"

/* Two NaNs are equal, as are infinities of one sign. Either is infinitely far from all else. */
typedef struct wm_distance {
    wm_gaps gaps;
    uint64_t count;
} wm_distance;

bool wm_can_compare(const wm_tensor *a, const wm_tensor *b);
/* Gives each tensor's distance from its partner. */
wm_status wm_measure_distances(const wm_survey *survey, const wm_tensor *const *tensors,
                               const wm_tensor *const *partners, size_t count,
                               wm_distance *distances);
void wm_distance_merge(void *total, const void *summary);

/* These give null where there is nothing to measure. */
wm_value wm_distance_largest(const wm_distance *distance);
wm_value wm_distance_rms(const wm_distance *distance);
wm_value wm_distance_cosine(const wm_distance *distance);
/* The RMS of the differences over that of the first tensor. */
wm_value wm_distance_relative(const wm_distance *distance);

#endif
