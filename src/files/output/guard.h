/* Every file that a job creates, replaces or removes goes through its guard. The job first claims
 * each path, which may be refused; then it writes, and commits. The guard lists replaced and
 * removed files in the job's report, and rolls back unfinished work when that is released.
 *
 * An existing file may be replaced with force, or if the policy makes it expendable. A file of the
 * source needs force, and the output must be in the source's place. No other input is ever replaced
 * or removed, and no two outputs may be the same file. */
#ifndef WM_OUTPUT_GUARD_H
#define WM_OUTPUT_GUARD_H

#include "catalog/report.h"
#include "io/sink.h"

typedef struct wm_guard wm_guard;
typedef struct wm_claim wm_claim;

/* What the caller allows to be overwritten. */
typedef struct wm_overwrite_policy {
    const char *output; /* the file or folder that was named */
    bool force;
    bool replaces_source;  /* the source's files at `output` may be replaced */
    bool renews_input;     /* an input at `output` is an older version of the output */
    bool follows_links;    /* subfolders were named too, so they may be links */
    bool takes_empty;      /* an empty file is expendable */
    const char *opening;   /* so is one with this prefix, as earlier outputs have; or NULL */
    const char *objection; /* the message for an existing file; NULL: "already exists" */
} wm_overwrite_policy;

/* Whether two paths lead to one file or folder. The first may be NULL. */
bool wm_is_same_file(const char *path, const char *other);

/* In a dry run, a file that needs force gives a warning, and the job must stop after claiming. */
wm_status wm_guard_new(wm_report *report, bool is_dry_run, wm_guard **guard, wm_error *error);

/* ---- Before anything is changed ---- */

/* Protects another model's files as inputs too. */
wm_status wm_guard_add_inputs(wm_guard *guard, const wm_model *model);
/* Whether the path is an input that even force may not replace. */
wm_status wm_guard_protects(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                            bool *protects);
/* Whether this is the source's one file, and not a shard or a component. */
wm_status wm_guard_is_whole_source(const wm_guard *guard, const char *path, bool *is_whole);
/* Asks to write a file. WM_ERR_EXISTS if an existing one may not be replaced. */
wm_status wm_guard_claim(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                         wm_claim **claim);
/* The same for a caller's destination, where an empty file is expendable. Only a file of tensors
 * can take the source's place. For a callback there is nothing to claim, and *claim is NULL. */
wm_status wm_guard_claim_destination(wm_guard *guard, const wm_destination *to, const char *opening,
                                     bool holds_tensors, wm_claim **claim);
/* Asks for a temporary file beside a claimed one, which is never published. Messages call it by
 * that one's path. */
wm_status wm_guard_claim_scratch(wm_guard *guard, const wm_claim *beside, wm_claim **claim);
/* Asks to remove a file, if it is there, once the new ones are in place. */
wm_status wm_guard_mark_for_removal(wm_guard *guard, const wm_overwrite_policy *policy,
                                    const char *path);

/* ---- Changes ---- */

/* Makes the folders that a file's path needs. */
wm_status wm_guard_make_folders(wm_guard *guard, const char *path);
/* Immediately removes one of weightmap's own bookkeeping files. */
wm_status wm_guard_remove_own(wm_guard *guard, const char *path);
/* Chooses a claimed file's temporary name, so that a later job can go on with it. */
void wm_guard_name_temporary(wm_claim *claim, uint64_t id);
/* Starts a claimed file, under a temporary name. The caller writes and finishes it. */
wm_status wm_guard_open(wm_guard *guard, wm_claim *claim, wm_sink **sink);
/* Renames the files opened since the last call into place, in order. The report must have all its
 * keys by then. */
wm_status wm_guard_publish(wm_guard *guard);
/* Publishes, and then removes what was marked. */
wm_status wm_guard_commit(wm_guard *guard);

#endif
