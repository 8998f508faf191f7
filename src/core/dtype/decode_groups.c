/* Decoders for the group types, whose layouts are in dtype.h. */
#include "dtype/blocks.h"

static float bf16_at(const uint8_t *bytes)
{
    return wm_float_from_bits((uint32_t)wm_load16(bytes) << 16);
}

/* Eight codes fill `bits` bytes. */
static inline void scale_stream(const uint8_t *stream, unsigned bits, size_t count, wm_scaling by,
                                float *out)
{
    for (size_t at = 0; at < count; at += 8, stream += bits) {
        uint64_t codes = wm_load_le(stream, bits);
        for (unsigned i = 0; i < 8; i++) {
            out[at + i] = wm_scale_code(by, (uint8_t)(codes >> (i * bits) & ((1U << bits) - 1)));
        }
    }
}

#define AFFINE_DECODER(bits)                                                                 \
    static void block_INT##bits(const uint8_t *in, float *out)                               \
    {                                                                                        \
        scale_stream(in + 4, bits, 64, (wm_scaling){bf16_at(in), 0, -bf16_at(in + 2)}, out); \
    }                                                                                        \
    BLOCK_DECODER(INT##bits)

#define SYMMETRIC_DECODER(size)                                              \
    static void block_W4_G##size(const uint8_t *in, float *out)              \
    {                                                                        \
        scale_stream(in + 2, 4, size, (wm_scaling){bf16_at(in), 8, 0}, out); \
    }                                                                        \
    BLOCK_DECODER(W4_G##size)

static void block_FP4_G16(const uint8_t *in, float *out)
{
    static const float levels[16] = {0, 0.5F,  1,  1.5F,  2,  3,  4,  6,
                                     0, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    for (size_t run = 0; run < 2; run++) {
        float scale = wm_minifloat_decode(MINIFLOAT_F8_E4M3, in[run]);
        for (size_t i = 16 * run; i < 16 * run + 16; i++) {
            out[i] = scale * levels[in[2 + i / 2] >> (i % 2 * 4) & 15];
        }
    }
}

static void block_FP8(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 32; i++) {
        out[i] = wm_minifloat_decode(MINIFLOAT_F8_E4M3, in[i]);
    }
}

AFFINE_DECODER(2)
AFFINE_DECODER(3)
AFFINE_DECODER(4)
AFFINE_DECODER(5)
AFFINE_DECODER(6)
AFFINE_DECODER(8)
SYMMETRIC_DECODER(32)
SYMMETRIC_DECODER(64)
SYMMETRIC_DECODER(128)
BLOCK_DECODER(FP4_G16)
BLOCK_DECODER(FP8)

void wm_install_group_decoders(wm_kernels *kernels)
{
    INSTALL_DECODER(INT2);
    INSTALL_DECODER(INT3);
    INSTALL_DECODER(INT4);
    INSTALL_DECODER(INT5);
    INSTALL_DECODER(INT6);
    INSTALL_DECODER(INT8);
    INSTALL_DECODER(W4_G32);
    INSTALL_DECODER(W4_G64);
    INSTALL_DECODER(W4_G128);
    INSTALL_DECODER(FP4_G16);
    INSTALL_DECODER(FP8);
}
