/* Whether two saves hold the same weights. Modification times cannot tell, since a copy or a
 * download gives them new ones, so a row of each tensor is compared. */
#ifndef WM_OPEN_COMPARE_H
#define WM_OPEN_COMPARE_H

#include "catalog/catalog.h"

typedef struct wm_comparison {
    size_t same_count;     /* of the tensors that were compared */
    const char *differing; /* the name in `ours` of one that differs, or NULL */
} wm_comparison;

/* Compares at most `most` of the tensors that both have, whatever wrappers have added to their
 * names. Values count as the same if one is the other rounded to 16 bits. */
wm_status wm_compare_weights(const wm_catalog *ours, const wm_catalog *theirs, size_t most,
                             wm_comparison *result, wm_error *error);

#endif
