/* Tensors' names as Zarr paths. docs/reference/zarr.md gives the rule, and its inverse. */
#ifndef WM_ZARR_NAMES_H
#define WM_ZARR_NAMES_H

#include "zarr/dataset.h"

/* Appends one node's name. */
void wm_zarr_escape(wm_builder *path, wm_text name);
/* Sets the path of an array. A nested one has a group for each dot, as far as no array has the name
 * of such a group. */
void wm_zarr_path(wm_builder *path, const wm_zarr_dataset *dataset, wm_text name);

#endif
