/* Pairs two models' tensors by name, once both have the same names and forms. */
#ifndef WM_CHECK_PAIRING_H
#define WM_CHECK_PAIRING_H

#include "check/scan.h"

typedef struct wm_pairing {
    const wm_model *sides[2];
    bool is_mapped; /* one side was given llama.cpp's names */
    /* For each side, the tensors that the globs match, and the names that only it has. */
    const wm_tensor **selected[2];
    size_t selected_count[2];
    wm_list alone[2];
    const wm_tensor **pairs[2]; /* those whose values can be compared */
    size_t count;
    size_t *pair_of; /* by position in the first side: its pair plus one, or 0 */
} wm_pairing;

/* The first side is the survey's model. */
wm_status wm_pair_models(const wm_survey *survey, const wm_model *other, wm_pairing *pairing);
/* For a tensor of the first side: its pair plus one, or 0. */
size_t wm_pair_of(const wm_pairing *pairing, const wm_tensor *tensor);
/* The rows that two embeddings or heads share after a vocabulary resize. Otherwise zero. */
int64_t wm_shared_rows(const wm_tensor *a, const wm_tensor *b);

#endif
