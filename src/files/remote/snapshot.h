/* A snapshot in huggingface_hub's cache has only the files that were downloaded. Where the cache
 * also lists the commit's files, one that was left out is not taken for one that the model lacks.
 */
#ifndef WM_REMOTE_SNAPSHOT_H
#define WM_REMOTE_SNAPSHOT_H

#include "catalog/catalog.h"

/* For the settings of a local model, which have their folder and its address. If that is in such a
 * snapshot, their store is replaced by one that knows the listing. */
wm_status wm_use_snapshot_listing(wm_settings *settings, wm_arena *arena, wm_error *error);

#endif
