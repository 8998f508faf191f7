/* What a folder holds beside the weights that were opened: the same in another form, other weights,
 * or a trainer's checkpoint, which may be of a later step. */
#ifndef WM_OPEN_OTHER_SAVES_H
#define WM_OPEN_OTHER_SAVES_H

#include "assemble/folder.h"

/* `chosen` is the file or the index that the catalog was filled from. */

/* Reports the weight files that are not among the catalog's. */
wm_status wm_note_unused_weights(wm_catalog *catalog, const wm_folder *folder, const char *chosen,
                                 wm_error *error);
/* Refuses weights that may be older than a checkpoint in their folder. */
wm_status wm_check_for_newer(wm_catalog *catalog, const wm_folder *folder, const char *chosen,
                             wm_error *error);

#endif
