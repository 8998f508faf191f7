/* The estimate. A few hundred tokens of the built-in text go through the model, and each matrix is
 * rounded by the inputs that it gets. Its rows are written as they pass, so they are read once. */
#ifndef WM_QUANTISE_ESTIMATE_H
#define WM_QUANTISE_ESTIMATE_H

#include "output/writer.h"

typedef struct wm_estimate wm_estimate;

/* For the sorted draft of a GGUF. It reads no weights. If the draft cannot be run, it gets a note,
 * and *estimate is NULL. */
wm_status wm_prepare_estimate(wm_catalog *draft, wm_estimate **estimate, wm_error *error);

/* Writes the matrices of some outputs of that draft, and leaves the rest to wm_write_outputs().
 * Sets *is_at_chance if the model predicts text, and did so no better than chance. */
wm_status wm_run_estimate(wm_estimate *self, wm_writer *writer, const wm_output_files *outputs,
                          size_t count, bool *is_at_chance, wm_error *error);

#endif
