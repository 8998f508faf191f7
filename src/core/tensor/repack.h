/* Symmetric 4-bit groups are Q4_0 in another order. Moving their codes loses nothing, whereas
 * quantising their values would: a block need not use the code that its scale was chosen for. */
#ifndef WM_TENSOR_REPACK_H
#define WM_TENSOR_REPACK_H

#include "tensor/tensor.h"

struct wm_repacking {
    wm_arena *arena;
    wm_error *error;
    uint64_t rounded; /* the scales that F16 does not hold exactly */
};

/* The tensor as Q4_0 with the same codes, or NULL if it is not made of such groups by steps that
 * keep blocks whole. This reads the scales, zero points and order, since a config can be wrong. */
wm_status wm_as_q4_0(wm_repacking *repacking, const wm_tensor *tensor, wm_tensor **blocks);

/* For a kind's `repack`, given the status of redoing its operation on blocks. An operation that
 * would split a block is no error, and gives NULL. */
wm_status wm_repacked_unless_cut(wm_status status, wm_tensor **blocks);

#endif
