/* The table of dtypes. */
#include "dtype/dtype.h"

#include "base/checked.h"

#define ROW(name, ...) [WM_DTYPE_##name] = {#name, __VA_ARGS__}

const wm_dtype_info wm_dtypes[WM_DTYPE_COUNT] = {
    ROW(UNKNOWN, 1, 1, WM_CLASS_OPAQUE, {0}, false, NULL),
    ROW(BOOL, 1, 1, WM_CLASS_UNSIGNED, {0, 1, 1}, true, "b1"),
    ROW(U8, 1, 1, WM_CLASS_UNSIGNED, {0, 1, 1}, true, "u1"),
    ROW(I8, 1, 1, WM_CLASS_SIGNED, {0, 1, 1}, true, "i1"),
    ROW(U16, 1, 2, WM_CLASS_UNSIGNED, {0, 2, 1}, true, "u2"),
    ROW(I16, 1, 2, WM_CLASS_SIGNED, {0, 2, 1}, true, "i2"),
    ROW(U32, 1, 4, WM_CLASS_UNSIGNED, {0, 4, 1}, true, "u4"),
    ROW(I32, 1, 4, WM_CLASS_SIGNED, {0, 4, 1}, true, "i4"),
    ROW(U64, 1, 8, WM_CLASS_UNSIGNED, {0, 8, 1}, true, "u8"),
    ROW(I64, 1, 8, WM_CLASS_SIGNED, {0, 8, 1}, true, "i8"),
    ROW(F16, 1, 2, WM_CLASS_FLOAT, {0, 2, 1}, true, "f2"),
    ROW(BF16, 1, 2, WM_CLASS_FLOAT, {0, 2, 1}, true, NULL),
    ROW(F32, 1, 4, WM_CLASS_FLOAT, {0, 4, 1}, true, "f4"),
    ROW(F64, 1, 8, WM_CLASS_FLOAT, {0, 8, 1}, true, "f8"),
    ROW(C64, 1, 8, WM_CLASS_COMPLEX, {0, 4, 2}, true, "c8"),
    ROW(F8_E4M3, 1, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F8_E5M2, 1, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F8_E4M3FNUZ, 1, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F8_E5M2FNUZ, 1, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F8_E8M0, 1, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F6_E2M3, 4, 3, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F6_E3M2, 4, 3, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(F4, 2, 1, WM_CLASS_FLOAT, {0, 1, 1}, true, NULL),
    ROW(C32, 1, 4, WM_CLASS_COMPLEX, {0, 2, 2}, false, NULL),
    ROW(C128, 1, 16, WM_CLASS_COMPLEX, {0, 8, 2}, false, "c16"),
    ROW(Q1_0, 128, 18, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(Q2_0, 64, 18, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(Q4_0, 32, 18, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(Q4_1, 32, 20, WM_CLASS_BLOCKS, {0, 2, 2}, false, NULL),
    ROW(Q5_0, 32, 22, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q5_1, 32, 24, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q8_0, 32, 34, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(Q8_1, 32, 36, WM_CLASS_BLOCKS, {0, 2, 2}, false, NULL),
    ROW(Q2_K, 256, 84, WM_CLASS_BLOCKS, {80, 2, 2}, false, NULL),
    ROW(Q3_K, 256, 110, WM_CLASS_BLOCKS, {108, 2, 1}, false, NULL),
    ROW(Q4_K, 256, 144, WM_CLASS_BLOCKS, {0, 2, 2}, false, NULL),
    ROW(Q5_K, 256, 176, WM_CLASS_BLOCKS, {0, 2, 2}, false, NULL),
    ROW(Q6_K, 256, 210, WM_CLASS_BLOCKS, {208, 2, 1}, false, NULL),
    ROW(Q8_K, 256, 292, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ1_S, 256, 50, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ1_M, 256, 56, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ2_XXS, 256, 66, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ2_XS, 256, 74, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ2_S, 256, 82, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(IQ3_XXS, 256, 98, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(IQ3_S, 256, 110, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(IQ4_NL, 32, 18, WM_CLASS_BLOCKS, {0, 2, 1}, false, NULL),
    ROW(IQ4_XS, 256, 136, WM_CLASS_BLOCKS, {0, 2, 2}, false, NULL),
    ROW(TQ1_0, 256, 54, WM_CLASS_BLOCKS, {52, 2, 1}, false, NULL),
    ROW(TQ2_0, 256, 66, WM_CLASS_BLOCKS, {64, 2, 1}, false, NULL),
    ROW(MXFP4, 32, 17, WM_CLASS_BLOCKS, {0, 1, 1}, false, NULL),
    ROW(NVFP4, 64, 36, WM_CLASS_BLOCKS, {0, 1, 1}, false, NULL),
    ROW(Q4_0_V1, 32, 20, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q4_0_V2, 32, 20, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q4_1_V1, 32, 24, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q4_1_V2, 32, 24, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q4_2, 16, 10, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q4_3, 16, 12, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q5_0_V1, 32, 22, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q5_1_V1, 32, 24, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(Q8_0_V1, 32, 36, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT2, 64, 20, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT3, 64, 28, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT4, 64, 36, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT5, 64, 44, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT6, 64, 52, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(INT8, 64, 68, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(W4_G32, 32, 18, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(W4_G64, 64, 34, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(W4_G128, 128, 66, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(FP4_G16, 32, 18, WM_CLASS_BLOCKS, {0}, false, NULL),
    ROW(FP8, 32, 32, WM_CLASS_BLOCKS, {0}, false, NULL),
};

static bool is_known(wm_dtype dtype)
{
    return dtype > WM_DTYPE_UNKNOWN && !wm_is_group_dtype(dtype);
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
    for (wm_dtype dtype = 1; name && is_known(dtype); dtype++) {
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
