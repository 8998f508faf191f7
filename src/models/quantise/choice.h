/* Which type each tensor of a GGUF gets. A type that is named for it comes first, then that which
 * another GGUF has for it, and last that of the mix or of the budget. */
#ifndef WM_QUANTISE_CHOICE_H
#define WM_QUANTISE_CHOICE_H

#include "quantise/mix.h"

typedef struct wm_choice {
    const wm_mix *mix;     /* or NULL */
    uint64_t budget;       /* bytes for all tensors, or 0 */
    bool has_measurements; /* llama-quantize's mixes differ with an importance matrix */
    bool keeps_mxfp4;
    const wm_pair *by_name; /* a glob and a dtype; the last that matches counts */
    size_t by_name_count;
    const wm_catalog *other; /* or NULL */
} wm_choice;

/* `dtypes` has an item for each tensor of the sorted catalog: at first, what it would be if nothing
 * were asked for. *forced counts those whose rows did not suit the type that they should have had.
 */
wm_status wm_choose_types(const wm_choice *choice, wm_catalog *catalog, wm_dtype *dtypes,
                          size_t *forced, wm_error *error);

#endif
