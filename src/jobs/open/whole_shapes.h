/* For tensors that were joined from pieces which give no whole shape. */
#ifndef WM_OPEN_WHOLE_SHAPES_H
#define WM_OPEN_WHOLE_SHAPES_H

#include "assemble/folder.h"

/* Holds them against the config, or else an index. `doubtful` has those of which a file that is
 * absent could have had a piece, and `missing` words such files, or is NULL. */
wm_status wm_check_whole_shapes(wm_catalog *catalog, const wm_folder *folder,
                                const wm_name_set *doubtful, const char *missing, wm_error *error);

#endif
