/* The grids. The layouts are in decode_linear.c and decode_codebook.c. */
#include "dtype/grids.h"

#include "dtype/minifloat.h"

/* Defines pack_NAME for a block that has one run. */
#define ONE_RUN(name, bits, codes_at)                                                             \
    static void pack_##name(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums, \
                            uint8_t *block)                                                       \
    {                                                                                             \
        (void)scales;                                                                             \
        (void)minimums;                                                                           \
        wm_pack_32(bits, codes, block + (codes_at));                                              \
    }

ONE_RUN(Q4_0, 4, 2)
ONE_RUN(Q4_1, 4, 4)
ONE_RUN(Q5_0, 5, 2)
ONE_RUN(Q5_1, 5, 4)
ONE_RUN(MXFP4, 4, 1)

/* The same for a group type. */
#define STREAM(name, bits, count, codes_at)                                                       \
    static void pack_##name(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums, \
                            uint8_t *block)                                                       \
    {                                                                                             \
        (void)scales;                                                                             \
        (void)minimums;                                                                           \
        wm_pack_stream(bits, codes, count, block + (codes_at));                                   \
    }

STREAM(INT2, 2, 64, 4)
STREAM(INT3, 3, 64, 4)
STREAM(INT4, 4, 64, 4)
STREAM(INT5, 5, 64, 4)
STREAM(INT6, 6, 64, 4)
STREAM(INT8, 8, 64, 4)
STREAM(W4_G32, 4, 32, 2)
STREAM(W4_G64, 4, 64, 2)
STREAM(W4_G128, 4, 128, 2)
STREAM(FP4_G16, 4, 32, 2)
STREAM(FP8, 8, 32, 0)

static void pack_Q2_K(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                      uint8_t *block)
{
    for (size_t run = 0; run < 16; run++) {
        block[run] = (uint8_t)(scales[run] | minimums[run] << 4);
    }
    wm_pack_pairs(codes, 0, block + 16);
    wm_pack_pairs(codes + 128, 0, block + 48);
}

static void pack_Q3_K(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                      uint8_t *block)
{
    (void)minimums;
    wm_pack_bits(codes, 2, block);
    wm_pack_pairs(codes, 0, block + 32);
    wm_pack_pairs(codes + 128, 0, block + 64);
    wm_pack_nibbles(scales, 8, block + 96);
    memset(block + 104, 0, 4);
    for (size_t run = 0; run < 16; run++) {
        block[104 + run % 4] |= (uint8_t)(scales[run] >> 4 << (run / 4 * 2));
    }
}

static void pack_Q4_K(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                      uint8_t *block)
{
    wm_pack_with_offsets(4, scales, minimums, codes, block);
}

static void pack_Q5_K(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                      uint8_t *block)
{
    wm_pack_with_offsets(5, scales, minimums, codes, block);
}

static void pack_Q6_K(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                      uint8_t *block)
{
    (void)minimums;
    wm_pack_half_of_Q6_K(0, codes, block);
    wm_pack_half_of_Q6_K(1, codes + 128, block);
    for (size_t run = 0; run < 16; run++) {
        block[192 + run] = (uint8_t)(scales[run] - 128);
    }
}

static void pack_IQ4_XS(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                        uint8_t *block)
{
    (void)minimums;
    unsigned top_bits = 0;
    for (size_t run = 0; run < 8; run++) {
        top_bits |= (unsigned)scales[run] >> 4 << (2 * run);
        wm_pack_nibbles(codes + 32 * run, 16, block + 8 + 16 * run);
    }
    wm_store_le(block + 2, 2, top_bits);
    for (size_t pair = 0; pair < 4; pair++) {
        wm_pack_nibbles(scales + 2 * pair, 1, block + 4 + pair);
    }
}

static void pack_NVFP4(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                       uint8_t *block)
{
    (void)scales;
    (void)minimums;
    for (size_t run = 0; run < 4; run++) {
        wm_pack_nibbles(codes + 16 * run, 8, block + 4 + 8 * run);
    }
}

static int e8m0_near(float scale)
{
    return (int)(wm_float_bits(scale) >> 23) + 1;
}

static float e8m0_value(int code)
{
    return wm_power_of_two(code - 128);
}

static int e4m3_near(float scale)
{
    bool fits = true;
    return (int)wm_minifloat_encode(MINIFLOAT_F8_E4M3, scale < 224 ? 2 * scale : 448, &fits);
}

static float e4m3_value(int code)
{
    return wm_minifloat_decode(MINIFLOAT_F8_E4M3, (uint32_t)code) / 2;
}

static const wm_scale_byte e8m0 = {2, 254, e8m0_near, e8m0_value};
static const wm_scale_byte e4m3 = {1, 0x7E, e4m3_near, e4m3_value};

static const wm_grid grids[] = {
    {WM_DTYPE_MXFP4, WM_GRID_FP4, 32, -12, 12, 0, 0, 0, -1, 0, 3, pack_MXFP4, NULL, &e8m0},
    {WM_DTYPE_NVFP4, WM_GRID_FP4, 16, -12, 12, 0, 0, 0, -2, 0, 9, pack_NVFP4, NULL, &e4m3},
    {WM_DTYPE_Q4_0, WM_GRID_SYMMETRIC, 32, -8, 7, 0, 0, 0, -1.2F, 1.4F, 12, pack_Q4_0, NULL, NULL},
    {WM_DTYPE_Q5_0, WM_GRID_SYMMETRIC, 32, -16, 15, 0, 0, 0, -2.0F, 1.2F, 12, pack_Q5_0, NULL,
     NULL},
    {WM_DTYPE_Q3_K, WM_GRID_SYMMETRIC, 16, -4, 3, -32, 31, 108, -0.8F, 1.1F, 9, pack_Q3_K, NULL,
     NULL},
    {WM_DTYPE_Q6_K, WM_GRID_SYMMETRIC, 16, -32, 31, -128, 127, 208, -4.0F, 0.8F, 12, pack_Q6_K,
     NULL, NULL},
    {WM_DTYPE_Q4_1, WM_GRID_AFFINE, 32, 0, 15, 0, 0, 0, -0.6F, 0.8F, 16, pack_Q4_1, NULL, NULL},
    {WM_DTYPE_Q5_1, WM_GRID_AFFINE, 32, 0, 31, 0, 0, 0, -0.8F, 0.7F, 16, pack_Q5_1, NULL, NULL},
    {WM_DTYPE_Q2_K, WM_GRID_AFFINE, 16, 0, 3, 0, 15, 80, -0.3F, 0.9F, 12, pack_Q2_K, NULL, NULL},
    {WM_DTYPE_Q4_K, WM_GRID_AFFINE, 32, 0, 15, 0, 63, 0, -0.6F, 0.8F, 16, pack_Q4_K, NULL, NULL},
    {WM_DTYPE_Q5_K, WM_GRID_AFFINE, 32, 0, 31, 0, 63, 0, -0.8F, 0.7F, 16, pack_Q5_K, NULL, NULL},
    {WM_DTYPE_IQ4_NL, WM_GRID_NONLINEAR, 32, -127, 113, 0, 0, 0, -22, 22, 16, pack_Q4_0, NULL,
     NULL},
    {WM_DTYPE_IQ4_XS, WM_GRID_NONLINEAR, 32, -127, 113, -32, 31, 0, -22, 22, 16, pack_IQ4_XS, NULL,
     NULL},
    {WM_DTYPE_INT2, WM_GRID_AFFINE, 64, 0, 3, 0, 0, 0, -0.1F, 1.3F, 12, pack_INT2, NULL, NULL},
    {WM_DTYPE_INT3, WM_GRID_AFFINE, 64, 0, 7, 0, 0, 0, -0.2F, 1.2F, 12, pack_INT3, NULL, NULL},
    {WM_DTYPE_INT4, WM_GRID_AFFINE, 64, 0, 15, 0, 0, 0, -0.4F, 1.2F, 12, pack_INT4, NULL, NULL},
    {WM_DTYPE_INT5, WM_GRID_AFFINE, 64, 0, 31, 0, 0, 0, -0.6F, 1.0F, 12, pack_INT5, NULL, NULL},
    {WM_DTYPE_INT6, WM_GRID_AFFINE, 64, 0, 63, 0, 0, 0, -0.8F, 0.8F, 4, pack_INT6, NULL, NULL},
    {WM_DTYPE_INT8, WM_GRID_AFFINE, 64, 0, 255, 0, 0, 0, -1.5F, 0.5F, 4, pack_INT8, NULL, NULL},
    {WM_DTYPE_W4_G32, WM_GRID_SYMMETRIC, 32, -8, 7, 0, 0, 0, -1.2F, 1.4F, 12, pack_W4_G32, NULL,
     NULL},
    {WM_DTYPE_W4_G64, WM_GRID_SYMMETRIC, 64, -8, 7, 0, 0, 0, -1.0F, 1.9F, 12, pack_W4_G64, NULL,
     NULL},
    {WM_DTYPE_W4_G128, WM_GRID_SYMMETRIC, 128, -8, 7, 0, 0, 0, -0.8F, 2.4F, 12, pack_W4_G128, NULL,
     NULL},
    {WM_DTYPE_FP4_G16, WM_GRID_FP4, 16, -12, 12, 0, 0, 0, -2, 0, 9, pack_FP4_G16, NULL, &e4m3},
    {WM_DTYPE_FP8, WM_GRID_FP8, 32, -448, 448, 0, 0, 0, 0, 0, 0, pack_FP8, NULL, NULL},
};

const wm_grid *wm_grid_of(wm_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(grids); i++) {
        if (grids[i].dtype == dtype) {
            return &grids[i];
        }
    }
    return wm_codebook_grid_of(dtype);
}
