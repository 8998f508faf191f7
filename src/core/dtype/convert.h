/* Converts runs of values from one dtype to another, with a single rounding. */
#ifndef WM_DTYPE_CONVERT_H
#define WM_DTYPE_CONVERT_H

#include "dtype/kernels.h"

typedef struct wm_conversion {
    wm_dtype from;
    wm_dtype to;
    bool saturate;
} wm_conversion;

bool wm_can_convert(wm_dtype from, wm_dtype to);

/* The current equivalent of a pre-GGUF block type; WM_DTYPE_UNKNOWN if there is none. */
wm_dtype wm_successor_of(wm_dtype dtype);
/* Repacks blocks as their successor type. False if a scale does not fit. */
bool wm_repack(wm_dtype from, const uint8_t *in, uint8_t *out, size_t blocks);

/* `count` values are whole blocks of both types. False if one does not fit. */
bool wm_convert(const wm_kernels *kernels, wm_conversion conversion, const uint8_t *in,
                uint8_t *out, size_t count);

#endif
