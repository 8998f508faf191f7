/* Scalar decoders for the block types whose codes are looked up: the IQ types, MXFP4 and NVFP4.
 * Unless noted, a block is 256 values in runs of 32, and begins with an f16 scale d. */
#include "dtype/blocks.h"
#include "dtype/codebooks.h"

/* Seven sign bits are stored. The eighth makes their number even. */
static unsigned with_parity(uint32_t stored)
{
    unsigned signs = stored & 127;
    unsigned parity = signs ^ signs >> 4;
    parity ^= parity >> 2;
    return signs | ((parity ^ parity >> 1) & 1) << 7;
}

static void eight_iq2(float scale, unsigned entry, unsigned signs, float *out)
{
    static const float levels[4] = {8, 25, 43};
    for (unsigned i = 0; i < 8; i++) {
        out[i] = scale * levels[entry >> (2 * i) & 3] * (signs >> i & 1 ? -1.0F : 1.0F);
    }
}

static void eight_iq3(float scale, const float *levels, unsigned first, unsigned second,
                      unsigned signs, float *out)
{
    unsigned entries = first | second << 12;
    for (unsigned i = 0; i < 8; i++) {
        out[i] = scale * levels[entries >> (3 * i) & 7] * (signs >> i & 1 ? -1.0F : 1.0F);
    }
}

/* The levels are -1, 0 and 1, all moved an eighth up or down. */
static void eight_iq1(float scale, unsigned index, bool down, float *out)
{
    for (unsigned i = 0; i < 8; i++) {
        out[i] = scale *
                 ((float)((wm_iq1_codebook[index] >> (2 * i) & 3) - 1) + (down ? -0.125F : 0.125F));
    }
}

static unsigned nibble(const uint8_t *bytes, size_t i)
{
    return (unsigned)bytes[i / 2] >> (i % 2 * 4) & 15U;
}

static float iq2_scale(const uint8_t *block, unsigned stored)
{
    return wm_half_at(block) * (0.5F + (float)stored) * 0.25F;
}

/* For each run: four indexes, and a u32 of four 7-bit signs and a 4-bit scale. */
static void block_IQ2_XXS(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 32; i++) {
        const uint8_t *run = in + 2 + i / 4 * 8;
        uint32_t word = wm_load32(run + 4);
        eight_iq2(iq2_scale(in, word >> 28), wm_iq2_xxs_codebook[run[i % 4]],
                  with_parity(word >> (i % 4 * 7)), out + 8 * i);
    }
}

/* 32 u16 of a 9-bit index and 7 signs; 16 nibbles of scale. */
static void block_IQ2_XS(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 32; i++) {
        unsigned word = wm_load16(in + 2 + 2 * i);
        eight_iq2(iq2_scale(in, nibble(in + 66, i / 2)), wm_iq2_xs_codebook[word & 511],
                  with_parity(word >> 9), out + 8 * i);
    }
}

/* 32 index bytes, 32 sign bytes, the indexes' top 2 bits, 16 nibbles of scale. */
static void block_IQ2_S(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 32; i++) {
        unsigned index = in[2 + i] | ((unsigned)in[66 + i / 4] >> (i % 4 * 2) & 3U) << 8;
        eight_iq2(iq2_scale(in, nibble(in + 74, i / 2)), wm_iq2_s_codebook[index], in[34 + i],
                  out + 8 * i);
    }
}

/* 64 index bytes; for each run a u32 of signs and scale, as in IQ2_XXS. */
static void block_IQ3_XXS(const uint8_t *in, float *out)
{
    static const float levels[] = {4, 12, 20, 28, 36, 44, 52, 62};
    for (size_t i = 0; i < 32; i++) {
        uint32_t word = wm_load32(in + 66 + i / 4 * 4);
        float scale = wm_half_at(in) * (0.5F + (float)(word >> 28)) * 0.5F;
        eight_iq3(scale, levels, wm_iq3_xxs_codebook[in[2 + 2 * i]],
                  wm_iq3_xxs_codebook[in[3 + 2 * i]], with_parity(word >> (i % 4 * 7)),
                  out + 8 * i);
    }
}

/* 64 index bytes, their ninth bits, 32 sign bytes, 8 nibbles of scale. */
static void block_IQ3_S(const uint8_t *in, float *out)
{
    static const float levels[] = {1, 3, 5, 7, 9, 11, 13, 15};
    for (size_t i = 0; i < 32; i++) {
        unsigned ninth = (unsigned)in[66 + i / 4] >> (i % 4 * 2) & 3U;
        float scale = wm_half_at(in) * (float)(1 + 2 * nibble(in + 106, i / 4));
        eight_iq3(scale, levels, wm_iq3_s_codebook[in[2 + 2 * i] | (ninth & 1) << 8],
                  wm_iq3_s_codebook[in[3 + 2 * i] | (ninth & 2) << 7], in[74 + i], out + 8 * i);
    }
}

/* 32 index bytes; for each run a u16 of the indexes' top 3 bits, a 3-bit scale and a direction. */
static void block_IQ1_S(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 32; i++) {
        unsigned word = wm_load16(in + 34 + i / 4 * 2);
        eight_iq1(wm_half_at(in) * (float)(2 * (word >> 12 & 7) + 1),
                  in[2 + i] | (word >> (i % 4 * 3) & 7) << 8, word >> 15, out + 8 * i);
    }
}

/* No leading d. 32 index bytes; 32 nibbles of an index's top 3 bits and a direction; four u16 of
 * four 3-bit scales and a nibble of d. */
static void block_IQ1_M(const uint8_t *in, float *out)
{
    uint32_t half = 0;
    for (size_t i = 0; i < 4; i++) {
        half |= (uint32_t)(in[49 + 2 * i] >> 4) << (4 * i);
    }
    float d = wm_minifloat_decode(MINIFLOAT_F16, half);
    for (size_t i = 0; i < 32; i++) {
        unsigned scale = (unsigned)wm_load16(in + 48 + i / 8 * 2) >> (i / 2 % 4 * 3) & 7U;
        unsigned top = nibble(in + 32, i);
        eight_iq1(d * (float)(2 * scale + 1), in[i] | (top & 7) << 8, top >> 3, out + 8 * i);
    }
}

/* Twice the values of F4, with no negative zero, as ggml has them. */
static const float fp4_levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* The low nibbles come first, and then the high ones. */
static void look_up(float scale, const float *levels, const uint8_t *bytes, size_t count,
                    float *out)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = scale * levels[bytes[i] & 15];
        out[count + i] = scale * levels[bytes[i] >> 4];
    }
}

/* 32 values: d, nibbles. */
static void block_IQ4_NL(const uint8_t *in, float *out)
{
    look_up(wm_half_at(in), wm_iq4_levels, in + 2, 16, out);
}

/* The top 2 bits and the low nibbles of 8 scales, which are offset by 32; nibbles. */
static void block_IQ4_XS(const uint8_t *in, float *out)
{
    for (size_t run = 0; run < 8; run++) {
        int scale = (int)nibble(in + 4, run) | (wm_load16(in + 2) >> (2 * run) & 3) << 4;
        look_up(wm_half_at(in) * (float)(scale - 32), wm_iq4_levels, in + 8 + 16 * run, 16,
                out + 32 * run);
    }
}

/* 32 values: a byte e for the scale 2^(e - 127), nibbles. */
static void block_MXFP4(const uint8_t *in, float *out)
{
    float half_scale = wm_float_from_bits(in[0] < 2 ? 1U << (21 + in[0]) : (in[0] - 1U) << 23);
    look_up(half_scale, fp4_levels, in + 1, 16, out);
}

/* 64 values in runs of 16: four E4M3 scales without a sign, nibbles. The NaN code means 0. */
static void block_NVFP4(const uint8_t *in, float *out)
{
    /* The type that has E4M3's fields and no special codes. */
    const wm_minifloat plain = {8, 3, 7, 0x7F, WM_SPECIALS_NONE};
    for (size_t run = 0; run < 4; run++) {
        float scale = in[run] == 0x7F ? 0 : wm_minifloat_decode(plain, in[run] & 0x7FU);
        look_up(scale * 0.5F, fp4_levels, in + 4 + 8 * run, 8, out + 16 * run);
    }
}

BLOCK_DECODER(IQ1_S)
BLOCK_DECODER(IQ1_M)
BLOCK_DECODER(IQ2_XXS)
BLOCK_DECODER(IQ2_XS)
BLOCK_DECODER(IQ2_S)
BLOCK_DECODER(IQ3_XXS)
BLOCK_DECODER(IQ3_S)
BLOCK_DECODER(IQ4_NL)
BLOCK_DECODER(IQ4_XS)
BLOCK_DECODER(MXFP4)
BLOCK_DECODER(NVFP4)

void wm_install_codebook_decoders(wm_kernels *kernels)
{
    INSTALL_DECODER(IQ1_S);
    INSTALL_DECODER(IQ1_M);
    INSTALL_DECODER(IQ2_XXS);
    INSTALL_DECODER(IQ2_XS);
    INSTALL_DECODER(IQ2_S);
    INSTALL_DECODER(IQ3_XXS);
    INSTALL_DECODER(IQ3_S);
    INSTALL_DECODER(IQ4_NL);
    INSTALL_DECODER(IQ4_XS);
    INSTALL_DECODER(MXFP4);
    INSTALL_DECODER(NVFP4);
}
