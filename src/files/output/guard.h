/* Every file that a job creates, replaces or removes goes through its guard. The job first claims
 * each path, which is when it can be refused; then it writes, and commits. The guard lists what is
 * replaced and removed in the job's report, and undoes unfinished work when that is released.
 *
 * A file that is there may go if the caller forces it, or if it is no loss. A file of the source
 * goes only by force, and only if the output takes the source's place. No other input ever goes,
 * and no two outputs may meet. */
#ifndef WM_OUTPUT_GUARD_H
#define WM_OUTPUT_GUARD_H

#include "catalog/report.h"
#include "io/sink.h"

typedef struct wm_guard wm_guard;
typedef struct wm_claim wm_claim;

/* What the caller has agreed to. */
typedef struct wm_overwrite_policy {
    const char *output; /* the file or folder that was named */
    bool force;
    bool replaces_source;  /* the source's files in that very place may go */
    bool renews_input;     /* the output is an input too, which stands for an older form of it */
    bool follows_links;    /* subfolders were named too, so they may lead anywhere */
    bool takes_empty;      /* an empty file is no loss */
    const char *opening;   /* nor is one that begins so, as earlier outputs do; NULL: none does */
    const char *objection; /* to a file that is in the way; NULL: "already exists" */
} wm_overwrite_policy;

/* In a dry run, a file that takes force is a warning, and nothing may follow the claims. */
wm_status wm_guard_new(wm_report *report, bool is_dry_run, wm_guard **guard, wm_error *error);

/* ---- Before anything is changed ---- */

/* The job reads that model's files too. */
wm_status wm_guard_add_inputs(wm_guard *guard, const wm_model *model);
/* Whether the path is an input that not even force may touch. */
wm_status wm_guard_protects(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                            bool *protects);
/* Asks to write a file. WM_ERR_EXISTS if that would lose one. */
wm_status wm_guard_claim(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                         wm_claim **claim);
/* The same for a caller's destination, where an empty file is no loss. If it is a function, there
 * is nothing to claim, and *claim is NULL. */
wm_status wm_guard_claim_destination(wm_guard *guard, const wm_destination *to, const char *opening,
                                     wm_claim **claim);
/* Asks to remove a file, if it is there, once the new ones are in place. */
wm_status wm_guard_mark_for_removal(wm_guard *guard, const wm_overwrite_policy *policy,
                                    const char *path);

/* ---- Changes ---- */

/* Makes the folders that a file's path needs. */
wm_status wm_guard_make_folders(wm_guard *guard, const char *path);
/* Removes, at once, a file that weightmap keeps for itself. */
wm_status wm_guard_remove_own(wm_guard *guard, const char *path);
/* Starts a claimed file, under a temporary name. The caller writes and finishes it. */
wm_status wm_guard_open(wm_guard *guard, wm_claim *claim, wm_sink **sink);
/* Gives the files opened since the last call their names, in order. The report must have all its
 * keys by then. */
wm_status wm_guard_publish(wm_guard *guard);
/* Publishes, and then removes what was marked. */
wm_status wm_guard_commit(wm_guard *guard);

#endif
