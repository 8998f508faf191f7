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

/* ---- Whether two saves hold the same weights: compare.c ---- */

typedef struct wm_comparison {
    size_t same_count;     /* of the tensors that were compared */
    const char *differing; /* the name in `ours` of one that differs, or NULL */
} wm_comparison;

/* Compares at most `most` of the tensors that both have, whatever wrappers have added to their
 * names. Values count as the same if one is the other rounded to 16 bits. */
wm_status wm_compare_weights(const wm_catalog *ours, const wm_catalog *theirs, size_t most,
                             wm_comparison *result, wm_error *error);

#endif
