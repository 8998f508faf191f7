/* The tables of ggml's type numbers. */
#include "format/ggml_types.h"

static const uint8_t current[] = {
    [0] = WM_DTYPE_F32,     [1] = WM_DTYPE_F16,      [2] = WM_DTYPE_Q4_0,
    [3] = WM_DTYPE_Q4_1,    [6] = WM_DTYPE_Q5_0,     [7] = WM_DTYPE_Q5_1,
    [8] = WM_DTYPE_Q8_0,    [9] = WM_DTYPE_Q8_1,     [10] = WM_DTYPE_Q2_K,
    [11] = WM_DTYPE_Q3_K,   [12] = WM_DTYPE_Q4_K,    [13] = WM_DTYPE_Q5_K,
    [14] = WM_DTYPE_Q6_K,   [15] = WM_DTYPE_Q8_K,    [16] = WM_DTYPE_IQ2_XXS,
    [17] = WM_DTYPE_IQ2_XS, [18] = WM_DTYPE_IQ3_XXS, [19] = WM_DTYPE_IQ1_S,
    [20] = WM_DTYPE_IQ4_NL, [21] = WM_DTYPE_IQ3_S,   [22] = WM_DTYPE_IQ2_S,
    [23] = WM_DTYPE_IQ4_XS, [24] = WM_DTYPE_I8,      [25] = WM_DTYPE_I16,
    [26] = WM_DTYPE_I32,    [27] = WM_DTYPE_I64,     [28] = WM_DTYPE_F64,
    [29] = WM_DTYPE_IQ1_M,  [30] = WM_DTYPE_BF16,    [34] = WM_DTYPE_TQ1_0,
    [35] = WM_DTYPE_TQ2_0,  [39] = WM_DTYPE_MXFP4,   [40] = WM_DTYPE_NVFP4,
    [41] = WM_DTYPE_Q1_0,   [42] = WM_DTYPE_Q2_0,    [43] = WM_DTYPE_F8_E4M3,
};

static const uint8_t earlier[][9] = {
    [WM_GGML_FIRST] = {WM_DTYPE_F32, WM_DTYPE_F16, WM_DTYPE_Q4_0_V1, WM_DTYPE_Q4_1_V1,
                       WM_DTYPE_Q4_2, WM_DTYPE_Q4_3, WM_DTYPE_Q5_0_V1, WM_DTYPE_Q5_1_V1,
                       WM_DTYPE_Q8_0_V1},
    [WM_GGML_SECOND] = {WM_DTYPE_F32, WM_DTYPE_F16, WM_DTYPE_Q4_0_V2, WM_DTYPE_Q4_1_V2, 0, 0,
                        WM_DTYPE_Q5_0, WM_DTYPE_Q5_1, WM_DTYPE_Q8_0_V1},
};

static const uint8_t value_types[] = {
    [0] = WM_DTYPE_U8,   [1] = WM_DTYPE_I8,   [2] = WM_DTYPE_U16,  [3] = WM_DTYPE_I16,
    [4] = WM_DTYPE_U32,  [5] = WM_DTYPE_I32,  [6] = WM_DTYPE_F32,  [7] = WM_DTYPE_BOOL,
    [10] = WM_DTYPE_U64, [11] = WM_DTYPE_I64, [12] = WM_DTYPE_F64,
};

wm_dtype wm_dtype_from_ggml(uint64_t number, wm_ggml_era era)
{
    if (era == WM_GGML_CURRENT) {
        return number < COUNT_OF(current) ? current[number] : WM_DTYPE_UNKNOWN;
    }
    return number < COUNT_OF(earlier[era]) ? earlier[era][number] : WM_DTYPE_UNKNOWN;
}

wm_dtype wm_dtype_from_gguf_value(uint64_t number)
{
    return number < COUNT_OF(value_types) ? value_types[number] : WM_DTYPE_UNKNOWN;
}

static uint32_t number_in(const uint8_t *table, size_t count, wm_dtype dtype)
{
    const uint8_t *found = dtype ? memchr(table, dtype, count) : NULL;
    return found ? (uint32_t)(found - table) : WM_GGML_NO_NUMBER;
}

uint32_t wm_ggml_number(wm_dtype dtype)
{
    return number_in(current, COUNT_OF(current), dtype);
}

uint32_t wm_gguf_value_number(wm_dtype dtype)
{
    return number_in(value_types, COUNT_OF(value_types), dtype);
}
