/* The table of dtypes. Listing and copying a type need only its row, never its kernels. */
#ifndef WM_DTYPE_DTYPE_H
#define WM_DTYPE_DTYPE_H

#include "base/text.h"

/* Group types hold other runtimes' weights while they are rounded. No file has them, and no caller
 * sees them. A block is a group's scales, and then its codes as a little-endian stream of bits. */
enum {
    WM_FIRST_GROUP_DTYPE = WM_DTYPE_Q8_0_V1 + 1,
    /* 64 values, with a BF16 scale and offset: scale q + offset. */
    WM_DTYPE_INT2 = WM_FIRST_GROUP_DTYPE,
    WM_DTYPE_INT3,
    WM_DTYPE_INT4,
    WM_DTYPE_INT5,
    WM_DTYPE_INT6,
    WM_DTYPE_INT8,
    /* So many values, with a BF16 scale: scale (q - 8). */
    WM_DTYPE_W4_G32,
    WM_DTYPE_W4_G64,
    WM_DTYPE_W4_G128,
    WM_DTYPE_FP4_G16, /* 32 values of E2M1, with an E4M3 scale for each half */
    WM_DTYPE_FP8,     /* 32 values of E4M3, with no scale */
    WM_DTYPE_COUNT
};

static inline bool wm_is_group_dtype(wm_dtype dtype)
{
    return dtype >= WM_FIRST_GROUP_DTYPE;
}

typedef enum wm_dtype_class {
    WM_CLASS_OPAQUE,
    WM_CLASS_UNSIGNED, /* BOOL too */
    WM_CLASS_SIGNED,
    WM_CLASS_FLOAT,
    WM_CLASS_COMPLEX,
    WM_CLASS_BLOCKS /* quantised, with scales inside each block */
} wm_dtype_class;

typedef struct wm_dtype_info {
    const char *name;
    uint16_t block_values; /* a power of two */
    uint16_t block_bytes;
    wm_dtype_class class;
    /* The fields of a block to byte-swap. The width is 0 if big-endian writers do not agree. */
    struct {
        uint8_t at;
        uint8_t width;
        uint8_t count;
    } words;
    bool in_safetensors;
    const char *numpy; /* the .npy type code, if NumPy has the type */
} wm_dtype_info;

extern const wm_dtype_info wm_dtypes[WM_DTYPE_COUNT];

/* NULL for a number that is no public dtype. */
const char *wm_dtype_name(wm_dtype dtype);
/* By its exact name, among the types that safetensors defines. */
wm_dtype wm_dtype_from_safetensors(wm_text name);

static inline bool wm_is_integer(wm_dtype dtype)
{
    return wm_dtypes[dtype].class == WM_CLASS_SIGNED || wm_dtypes[dtype].class == WM_CLASS_UNSIGNED;
}

static inline bool wm_is_blocks(wm_dtype dtype)
{
    return wm_dtypes[dtype].class == WM_CLASS_BLOCKS;
}

static inline bool wm_is_float(wm_dtype dtype)
{
    return wm_dtypes[dtype].class == WM_CLASS_FLOAT;
}

/* Whether it can hold weights. */
static inline bool wm_is_real(wm_dtype dtype)
{
    return wm_is_float(dtype) || wm_is_blocks(dtype);
}

/* The size of `values` values. False if they end inside a block or the size overflows. */
bool wm_dtype_size(wm_dtype dtype, uint64_t values, uint64_t *bytes);

#endif
