/* The metadata keys of Zarr's versions 2 and 3, as members of a Kerchunk "refs" object. */
#ifndef WM_ZARR_METADATA_H
#define WM_ZARR_METADATA_H

#include "base/value.h"
#include "zarr/chunks.h"

typedef struct wm_zarr_array {
    const wm_tensor *tensor;
    wm_dtype dtype; /* as the array has it */
    wm_chunking chunks;
    wm_text path;
    wm_text flat_name;
    const char *dimensions; /* the names given, with commas between; or NULL */
} wm_zarr_array;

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
wm_status wm_zarr_write_array(wm_zarr_writer *self, const wm_zarr_array *array);

#endif
