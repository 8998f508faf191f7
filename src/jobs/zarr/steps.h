/* The steps of training that checkpoints are named after. */
#ifndef WM_ZARR_STEPS_H
#define WM_ZARR_STEPS_H

#include "zarr/dataset.h"

/* Reads the number at which the locations begin to differ, such as 500 or 1.5k, for each
 * checkpoint. False unless each has a whole number of its own. */
bool wm_zarr_read_steps(const wm_zarr_dataset *dataset, int64_t *steps);

#endif
