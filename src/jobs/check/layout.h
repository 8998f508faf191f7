/* A file as a list of tensors that has each of its bytes once, in order. One scan can then serve
 * both the values and a checksum of the file. */
#ifndef WM_CHECK_LAYOUT_H
#define WM_CHECK_LAYOUT_H

#include "check/scan.h"

#define WM_NO_TENSOR SIZE_MAX

typedef struct wm_layout {
    VECTOR(const wm_tensor *) tensors;
    /* Indexes into the survey's tensors; WM_NO_TENSOR for a gap, whose dtype is unknown. */
    VECTOR(size_t) positions;
} wm_layout;

wm_status wm_layout_add(const wm_survey *survey, wm_layout *layout, const wm_tensor *tensor,
                        size_t position);
wm_status wm_lay_out_file(const wm_survey *survey, wm_source *file, wm_layout *layout);

#endif
