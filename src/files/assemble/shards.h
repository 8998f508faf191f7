/* Shard sets: files that each hold some of a model's tensors, whole. */
#ifndef WM_ASSEMBLE_SHARDS_H
#define WM_ASSEMBLE_SHARDS_H

#include "assemble/folder.h"
#include "assemble/index.h"

/* Fills an empty catalog with the files that an index names. If those are not there but a complete
 * numbered set is, that is used instead. */
wm_status wm_open_indexed(wm_catalog *catalog, const wm_folder *folder, const wm_index *index,
                          wm_error *error);

/* Fills an empty catalog with all the files that are numbered like `member`. */
wm_status wm_open_numbered(wm_catalog *catalog, const wm_folder *folder, const char *member,
                           wm_error *error);

#endif
