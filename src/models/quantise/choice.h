/* Chooses the type of each tensor of a GGUF. In order of priority: --tensor-type, --types-from, and
 * the mix or the size budget. */
#ifndef WM_QUANTISE_CHOICE_H
#define WM_QUANTISE_CHOICE_H

#include "quantise/mix.h"

typedef struct wm_choice {
    const wm_mix *mix;           /* or NULL */
    const char *mix_names;       /* all of the job's, as they were typed; or NULL */
    uint64_t budget;             /* bytes for all tensors, or 0 */
    const double *sensitivities; /* for that, as wm_fit_size_budget() takes them */
    bool has_measurements;       /* llama-quantize's mixes differ with an importance matrix */
    bool keeps_mxfp4;
    const wm_pair *by_name; /* a glob and a dtype; the last that matches counts */
    size_t by_name_count;
    const wm_catalog *other; /* or NULL */
} wm_choice;

/* `dtypes` has an item for each tensor of the sorted catalog, preset to its default. *forced counts
 * the tensors that got a fallback type because their rows are not whole blocks. */
wm_status wm_choose_types(const wm_choice *choice, wm_catalog *catalog, wm_dtype *dtypes,
                          size_t *forced, wm_error *error);

#endif
