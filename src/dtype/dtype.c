/* The table of dtypes. */
#include "dtype/dtype.h"

#include "base/checked.h"

#define ROW(name, ...) [WM_DTYPE_##name] = {#name, __VA_ARGS__}

const wm_dtype_info wm_dtypes[WM_DTYPE_COUNT] = {
    ROW(UNKNOWN, 1, 1, WM_CLASS_OPAQUE, false, NULL),
    ROW(BOOL, 1, 1, WM_CLASS_UNSIGNED, true, "b1"),
    ROW(U8, 1, 1, WM_CLASS_UNSIGNED, true, "u1"),
    ROW(I8, 1, 1, WM_CLASS_SIGNED, true, "i1"),
    ROW(U16, 1, 2, WM_CLASS_UNSIGNED, true, "u2"),
    ROW(I16, 1, 2, WM_CLASS_SIGNED, true, "i2"),
    ROW(U32, 1, 4, WM_CLASS_UNSIGNED, true, "u4"),
    ROW(I32, 1, 4, WM_CLASS_SIGNED, true, "i4"),
    ROW(U64, 1, 8, WM_CLASS_UNSIGNED, true, "u8"),
    ROW(I64, 1, 8, WM_CLASS_SIGNED, true, "i8"),
    ROW(F16, 1, 2, WM_CLASS_FLOAT, true, "f2"),
    ROW(BF16, 1, 2, WM_CLASS_FLOAT, true, NULL),
    ROW(F32, 1, 4, WM_CLASS_FLOAT, true, "f4"),
    ROW(F64, 1, 8, WM_CLASS_FLOAT, true, "f8"),
    ROW(C64, 1, 8, WM_CLASS_COMPLEX, true, "c8"),
    ROW(F8_E4M3, 1, 1, WM_CLASS_FLOAT, true, NULL),
    ROW(F8_E5M2, 1, 1, WM_CLASS_FLOAT, true, NULL),
    ROW(F8_E4M3FNUZ, 1, 1, WM_CLASS_FLOAT, true, NULL),
    ROW(F8_E5M2FNUZ, 1, 1, WM_CLASS_FLOAT, true, NULL),
    ROW(F8_E8M0, 1, 1, WM_CLASS_FLOAT, true, NULL),
    ROW(F6_E2M3, 4, 3, WM_CLASS_FLOAT, true, NULL),
    ROW(F6_E3M2, 4, 3, WM_CLASS_FLOAT, true, NULL),
    ROW(F4, 2, 1, WM_CLASS_FLOAT, true, NULL),
};

static bool is_known(wm_dtype dtype)
{
    return dtype > WM_DTYPE_UNKNOWN && dtype < WM_DTYPE_COUNT;
}

const char *wm_dtype_name(wm_dtype dtype)
{
    return is_known(dtype) ? wm_dtypes[dtype].name : NULL;
}

uint32_t wm_dtype_block_values(wm_dtype dtype)
{
    return is_known(dtype) ? wm_dtypes[dtype].block_values : 0;
}

uint32_t wm_dtype_block_bytes(wm_dtype dtype)
{
    return is_known(dtype) ? wm_dtypes[dtype].block_bytes : 0;
}

wm_dtype wm_dtype_from_name(const char *name)
{
    for (wm_dtype dtype = 1; dtype < WM_DTYPE_COUNT; dtype++) {
        if (wm_equal_ignoring_case(name, wm_dtypes[dtype].name)) {
            return dtype;
        }
    }
    return WM_DTYPE_UNKNOWN;
}

wm_dtype wm_dtype_from_safetensors(wm_text name)
{
    for (wm_dtype dtype = 1; dtype < WM_DTYPE_COUNT; dtype++) {
        if (wm_dtypes[dtype].in_safetensors && wm_text_is(name, wm_dtypes[dtype].name)) {
            return dtype;
        }
    }
    return WM_DTYPE_UNKNOWN;
}

bool wm_dtype_size(wm_dtype dtype, uint64_t values, uint64_t *bytes)
{
    const wm_dtype_info *info = &wm_dtypes[dtype];
    if (info->block_values == 1) {
        return wm_multiply(values, info->block_bytes, bytes);
    }
    return wm_multiply(values / info->block_values, info->block_bytes, bytes) &&
           values % info->block_values == 0;
}
