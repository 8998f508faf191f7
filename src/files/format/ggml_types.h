/* The numbers by which ggml's files name dtypes and metadata types. */
#ifndef WM_FORMAT_GGML_TYPES_H
#define WM_FORMAT_GGML_TYPES_H

#include "dtype/dtype.h"

/* ggml twice changed the block layouts of its type numbers. */
typedef enum wm_ggml_era {
    WM_GGML_FIRST,
    WM_GGML_SECOND,
    WM_GGML_CURRENT
} wm_ggml_era;

/* WM_DTYPE_UNKNOWN if the number meant nothing then. */
wm_dtype wm_dtype_from_ggml(uint64_t number, wm_ggml_era era);

#define WM_GGML_NO_NUMBER UINT32_MAX
uint32_t wm_ggml_number(wm_dtype dtype);

/* The name of a type that we cannot decode is this prefix and its number. */
#define WM_GGML_UNKNOWN_TYPE "GGML_TYPE_"

/* ComfyUI's key for the real shape of a tensor; the tensor's name follows. */
#define WM_GGUF_REAL_SHAPE "comfy.gguf.orig_shape."

enum {
    WM_GGUF_STRING = 8,
    WM_GGUF_ARRAY = 9
};

/* The dtype of a GGUF metadata type; WM_DTYPE_UNKNOWN for strings, arrays and the undefined. */
wm_dtype wm_dtype_from_gguf_value(uint64_t number);
uint32_t wm_gguf_value_number(wm_dtype dtype);

#endif
