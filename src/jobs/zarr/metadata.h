/* The metadata keys of Zarr's versions 2 and 3, as members of a Kerchunk "refs" object. */
#ifndef WM_ZARR_METADATA_H
#define WM_ZARR_METADATA_H

#include "base/value.h"
#include "zarr/chunks.h"
#include "zarr/dataset.h"

/* An array, as it is laid out. A chunk has one position along each leading axis. */
typedef struct wm_zarr_node {
    const wm_zarr_array *array;
    wm_chunking chunks; /* of each member */
    wm_text path;
    wm_text flat_name;
} wm_zarr_node;

typedef struct wm_zarr_writer {
    wm_builder *out;
    wm_builder scratch;
    bool version_2;
    bool started;
    wm_error *error;
} wm_zarr_writer;

bool wm_zarr_has_dtype(wm_dtype dtype);
/* Begins a member: the path, a slash unless the path is empty, and `rest`. */
void wm_zarr_begin_key(wm_zarr_writer *self, wm_text path, const char *rest);
/* `attributes` is an object, or NULL. */
wm_status wm_zarr_write_group(wm_zarr_writer *self, wm_text path, const wm_value *attributes);
wm_status wm_zarr_write_array(wm_zarr_writer *self, const wm_zarr_node *node);
/* The array of an axis's labels, whose one chunk is in the references themselves. */
wm_status wm_zarr_write_coordinate(wm_zarr_writer *self, const wm_zarr_axis *axis);

#endif
