/* Converts between tensors, which are little-endian, and arrays of the host's floats. */
#include "base/bytes.h"
#include "quantise/importance.h"

wm_status wm_tensor_from_floats(const wm_catalog *catalog, const float *values, size_t rows,
                                size_t columns, const wm_tensor **tensor, wm_error *error)
{
    size_t count = rows * columns;
    uint8_t *bytes = wm_arena_array(catalog->arena, count, sizeof *values);
    wm_tensor *vector;
    wm_tensor *matrix;
    TRY_ALLOC(bytes, error);
    for (size_t i = 0; i < count; i++) {
        wm_store_float(bytes + 4 * i, values[i]);
    }
    TRY(wm_make_constant(catalog->arena, catalog->settings->owner, "that was estimated", bytes,
                         (int64_t)count, &vector, error));
    TRY(wm_make_reinterpreted(catalog->arena, vector, WM_DTYPE_F32,
                              (int64_t[]){(int64_t)rows, (int64_t)columns}, 2, &matrix, error));
    *tensor = matrix;
    return WM_STATUS_OK;
}

wm_status wm_load_floats(wm_arena *arena, const wm_tensor *tensor, const wm_read_options *options,
                         float **values, wm_error *error)
{
    wm_tensor *cast;
    TRY(wm_make_cast(arena, tensor, WM_DTYPE_F32, 0, &cast, error));
    *values = ARENA_ARRAY(arena, float, wm_tensor_value_count(cast));
    TRY_ALLOC(*values, error);
    TRY(wm_tensor_read(cast, *values, (size_t)cast->bytes, options, error));
    for (size_t i = 0; i < cast->bytes / 4; i++) {
        (*values)[i] = wm_load_float((const uint8_t *)&(*values)[i]);
    }
    return WM_STATUS_OK;
}
