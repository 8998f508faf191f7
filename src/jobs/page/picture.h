/* A tensor's histogram and heat map, from one pass over its values. */
#ifndef WM_PAGE_PICTURE_H
#define WM_PAGE_PICTURE_H

#include "check/scan.h"

/* Gives each tensor a JSON array, or NULL if it has no values to show:
 *
 *   [RMS, least, most, exponent, first bin, bins, cells, coldest, hottest, own RMS, not finite]
 *
 * Bin k is from k to k + 1 times 2^exponent. Bins and cells are strings with a digit of 0 to 63 for
 * each, counted from '?'. A bin's is the square root of its share of the fullest. A cell's is its
 * RMS, between the coldest and the hottest, which are percentages of the tensor's RMS. The cells go
 * row by row, at most *side in each direction, and the columns are the tensor's last axis.
 *
 * With `partners` the values are the differences from each tensor to its partner, and the own RMS
 * is still the tensor's. The more tensors there are, the fewer bins and cells they get. */
wm_status wm_draw_pictures(const wm_survey *survey, const wm_tensor *const *tensors,
                           const wm_tensor *const *partners, size_t count, const char ***pictures,
                           size_t *side);

#endif
