/* Converts runs of values from one dtype to another, with a single rounding. */
#ifndef WM_DTYPE_CONVERT_H
#define WM_DTYPE_CONVERT_H

#include "dtype/kernels.h"

typedef struct wm_conversion {
    wm_dtype from;
    wm_dtype to;
    bool saturate;
} wm_conversion;

bool wm_can_convert_from(wm_dtype dtype);
bool wm_can_convert_to(wm_dtype dtype);

/* `count` values are whole blocks of both types. False if one does not fit. */
bool wm_convert(const wm_kernels *kernels, wm_conversion conversion, const uint8_t *in,
                uint8_t *out, size_t count);

#endif
