/* Writing a split's shares, so that no tensor is fetched twice. */
#ifndef WM_PLAN_SHARES_H
#define WM_PLAN_SHARES_H

#include "convert/convert.h"
#include "plan/plan.h"

/* Claims, reports and writes them. */
wm_status wm_write_shares(const wm_plan *plan, const wm_outputs *shares, wm_writer *writer,
                          const wm_overwrite_policy *policy);

/* ---- leftovers.c ---- */

typedef struct wm_leftover wm_leftover;

/* Hidden files in the shares' folders that hold tensors of this source: those of an earlier plan,
 * and those that a run did not finish. The caller sets the first four. */
typedef struct wm_leftovers {
    wm_guard *guard;
    wm_arena *arena;
    wm_error *error;
    const char *stamp; /* of the source; empty if it has no version to go by */

    VECTOR(wm_leftover *) files;
    NAME_MAP(struct wm_leftover_tensor) tensors;
    size_t sequence; /* the files that wm_reuse_leftovers() has been given */
} wm_leftovers;

/* Makes a leftover of a file that is from this source, and from another plan. */
wm_status wm_set_aside(const wm_leftovers *self, const char *path);
/* Takes in a folder's leftovers, and removes those that are of no use. */
wm_status wm_find_leftovers(wm_leftovers *self, const char *folder);
/* Makes a file that is yet to be written take what it can from them. Adds to the two totals. */
wm_status wm_reuse_leftovers(wm_leftovers *self, wm_output_file *file, uint64_t *count,
                             uint64_t *bytes);
/* Removes those that only the first so many such files needed. */
wm_status wm_release_leftovers(const wm_leftovers *self, size_t finished);
/* Writes such a file. If that is cut short, what is whole of it becomes a leftover. */
wm_status wm_write_journalled(const wm_leftovers *self, wm_writer *writer, wm_output_file *file);

#endif
