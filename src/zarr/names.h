/* Tensors' names as Zarr paths. docs/zarr.md gives the rule, and its inverse. */
#ifndef WM_ZARR_NAMES_H
#define WM_ZARR_NAMES_H

#include "model/catalog.h"

/* Appends one node's name. */
void wm_zarr_escape(wm_builder *path, wm_text name);
/* Appends a path with a group for each dot, as far as no tensor has the name of such a group. */
void wm_zarr_nest(wm_builder *path, const wm_catalog *catalog, wm_text name);

#endif
