/* Checks tensors that were joined from pieces which do not record the full shape. */
#ifndef WM_OPEN_WHOLE_SHAPES_H
#define WM_OPEN_WHOLE_SHAPES_H

#include "assemble/folder.h"

/* Checks their shapes against the config, or else an index. `doubtful` has those that an absent
 * file may have had a piece of. `missing` is a message that lists such files, or NULL. */
wm_status wm_check_whole_shapes(wm_catalog *catalog, const wm_folder *folder,
                                const wm_name_set *doubtful, const char *missing, wm_error *error);

#endif
