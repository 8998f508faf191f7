/* llama.cpp's mixes: the dtype that each tensor gets under a name such as Q4_K_M. */
#ifndef WM_QUANTISE_MIX_H
#define WM_QUANTISE_MIX_H

#include "catalog/catalog.h"

typedef struct wm_mix {
    const char *name;
    wm_dtype dtype;     /* of most tensors */
    uint32_t file_type; /* general.file_type */
} wm_mix;

/* Ignores letter case. */
wm_status wm_find_mix(const char *name, const wm_mix **mix, wm_error *error);
/* The mix that is mostly this dtype, or NULL. */
const wm_mix *wm_mix_of(wm_dtype dtype);

/* False for vectors and for the small matrices that llama.cpp needs as they are. */
bool wm_may_quantise(const wm_tensor *tensor);
bool wm_may_be_in_blocks(const wm_tensor *tensor);
/* The dtype itself, or llama-quantize's fallback type where a row is not whole blocks of it. */
wm_dtype wm_fallback_type(wm_dtype dtype, int64_t row);

/* Sets the dtype of each tensor of a sorted catalog that may be quantised, whatever its rows. */
wm_status wm_apply_mix(const wm_mix *mix, bool has_measurements, const wm_catalog *catalog,
                       wm_dtype *dtypes, wm_error *error);
/* Takes from a size budget's choice the matrices that the family keeps wide in every mix. */
wm_status wm_spare_sensitive(const wm_catalog *catalog, wm_dtype *dtypes, bool *is_free,
                             wm_error *error);
/* The mix under which the tensors' sizes would differ least from those with `dtypes`. */
wm_status wm_nearest_mix(const wm_catalog *catalog, const wm_dtype *dtypes, const wm_mix **nearest,
                         wm_error *error);

#endif
