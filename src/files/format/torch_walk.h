/* The walk over a pickle's values, for the files that know particular kinds of object. */
#ifndef WM_FORMAT_TORCH_WALK_H
#define WM_FORMAT_TORCH_WALK_H

#include "format/torch.h"

typedef struct wm_walker {
    wm_torch *torch;
    wm_builder path;
    uint64_t depth;
    uint64_t steps;
    uint64_t kept_bytes;
    uint64_t decoded_bytes;
    bool keep_scalars; /* false inside an nn.Module, whose attributes are not metadata */
} wm_walker;

/* The name of the current value, valid until the walk moves. */
wm_text wm_walker_name(const wm_walker *self);
/* Counts one step, and retained bytes, against the limits. A shared value is walked once for each
 * path to it, so the walk needs its own limits. */
wm_status wm_walker_charge(wm_walker *self, uint64_t bytes);
/* Adds a segment to the name. To leave it, restore path.count. */
wm_status wm_walker_enter(wm_walker *self, wm_text segment);
/* Accepts NULL. */
wm_status wm_walker_visit(wm_walker *self, wm_pickle *value);

/* Each of these records the current value. */
wm_status wm_walker_add_tensor(wm_walker *self, const wm_pickle *arguments, const wm_pickle *dtype,
                               const wm_pickle *flags);
wm_status wm_walker_add_metadata(wm_walker *self, wm_value value);
wm_status wm_walker_add_name(wm_walker *self, wm_strings *names);
wm_status wm_walker_leave_out(wm_walker *self);

/* ---- Values that lie in the pickle itself: torch_arrays.c ---- */

/* NumPy's _reconstruct by its state, and its _frombuffer and scalar by their arguments. */
wm_status wm_walk_array(wm_walker *self, const wm_pickle *state);
wm_status wm_walk_buffer(wm_walker *self, const wm_pickle *arguments);
wm_status wm_walk_numpy_scalar(wm_walker *self, const wm_pickle *arguments);
/* Makes a tensor of a number or of a list of numbers. Anything else is walked as usual. */
wm_status wm_walk_as_tensor(wm_walker *self, wm_pickle *value);

/* ---- Tensors that are made of several, by their arguments: torch_composites.c ---- */

wm_status wm_walk_quantised(wm_walker *self, const wm_pickle *arguments);
wm_status wm_walk_sparse(wm_walker *self, const wm_pickle *arguments);
/* Its parts are in its state, which the caller walks. */
wm_status wm_walk_wrapper_subclass(wm_walker *self, const wm_pickle *arguments);

/* ---- DTensor and ShardedTensor, by the arguments of _rebuild_from_type: torch_sharded.c ---- */

bool wm_is_sharded(const wm_pickle *arguments);
wm_status wm_walk_sharded(wm_walker *self, const wm_pickle *arguments);

#endif
