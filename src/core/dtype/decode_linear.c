/* Scalar decoders for the block types whose values are a scale times a small integer, perhaps plus
 * an offset: the Q, K and TQ types, and the layouts that the Q types had before GGUF. Below, d is a
 * scale, m an offset and q a value's integer. Bit fields count from the least significant bit. */
#include "dtype/blocks.h"

typedef enum nibble_order {
    HALVES, /* byte j holds values j and j + count / 2 */
    PAIRS   /* byte j holds values 2j and 2j + 1 */
} nibble_order;

/* Bit i of `fifth` is value i's fifth bit. */
static inline int code_at(const uint8_t *nibbles, nibble_order order, uint32_t fifth, unsigned i)
{
    int low = order == PAIRS ? nibbles[i / 2] >> (i % 2 * 4) : nibbles[i % 16] >> (i / 16 * 4);
    return (low & 15) | (int)(fifth >> i & 1) << 4;
}

static inline void centred(float d, int middle, const uint8_t *nibbles, nibble_order order,
                           uint32_t fifth, unsigned count, float *out)
{
    for (unsigned i = 0; i < count; i++) {
        out[i] = (float)(code_at(nibbles, order, fifth, i) - middle) * d;
    }
}

static inline void offset(float d, float m, const uint8_t *nibbles, nibble_order order,
                          uint32_t fifth, unsigned count, float *out)
{
    for (unsigned i = 0; i < count; i++) {
        out[i] = (float)code_at(nibbles, order, fifth, i) * d + m;
    }
}

static inline void signed_bytes(float d, const uint8_t *bytes, unsigned count, float *out)
{
    for (unsigned i = 0; i < count; i++) {
        out[i] = (float)(int8_t)bytes[i] * d;
    }
}

/* f16 d, 128 bits: d if the bit is set, else -d. */
static void block_Q1_0(const uint8_t *in, float *out)
{
    float d = wm_half_at(in);
    for (unsigned i = 0; i < 128; i++) {
        out[i] = in[2 + i / 8] >> (i % 8) & 1 ? d : -d;
    }
}

/* f16 d, 64 pairs of bits: d (q - 1). */
static void block_Q2_0(const uint8_t *in, float *out)
{
    float d = wm_half_at(in);
    for (unsigned i = 0; i < 64; i++) {
        out[i] = (float)((in[2 + i / 4] >> (i % 4 * 2) & 3) - 1) * d;
    }
}

/* f16 d, 32 nibbles: d (q - 8). Before, d was f32, and at first the nibbles were in pairs. */
static void block_Q4_0(const uint8_t *in, float *out)
{
    centred(wm_half_at(in), 8, in + 2, HALVES, 0, 32, out);
}

static void block_Q4_0_V2(const uint8_t *in, float *out)
{
    centred(wm_load_float(in), 8, in + 4, HALVES, 0, 32, out);
}

static void block_Q4_0_V1(const uint8_t *in, float *out)
{
    centred(wm_load_float(in), 8, in + 4, PAIRS, 0, 32, out);
}

/* f16 d, f16 m, 32 nibbles: d q + m. Its older layouts differ as Q4_0's do. */
static void block_Q4_1(const uint8_t *in, float *out)
{
    offset(wm_half_at(in), wm_half_at(in + 2), in + 4, HALVES, 0, 32, out);
}

static void block_Q4_1_V2(const uint8_t *in, float *out)
{
    offset(wm_load_float(in), wm_load_float(in + 4), in + 8, HALVES, 0, 32, out);
}

static void block_Q4_1_V1(const uint8_t *in, float *out)
{
    offset(wm_load_float(in), wm_load_float(in + 4), in + 8, PAIRS, 0, 32, out);
}

/* As Q4_0 and Q4_1, with 16 nibbles in pairs. */
static void block_Q4_2(const uint8_t *in, float *out)
{
    centred(wm_half_at(in), 8, in + 2, PAIRS, 0, 16, out);
}

static void block_Q4_3(const uint8_t *in, float *out)
{
    offset(wm_half_at(in), wm_half_at(in + 2), in + 4, PAIRS, 0, 16, out);
}

/* f16 d, u32 of fifth bits, 32 nibbles: d (q - 16). */
static void block_Q5_0(const uint8_t *in, float *out)
{
    centred(wm_half_at(in), 16, in + 6, HALVES, wm_load32(in + 2), 32, out);
}

static void block_Q5_0_V1(const uint8_t *in, float *out)
{
    centred(wm_half_at(in), 16, in + 6, PAIRS, wm_load32(in + 2), 32, out);
}

/* f16 d, f16 m, u32 of fifth bits, 32 nibbles: d q + m. */
static void block_Q5_1(const uint8_t *in, float *out)
{
    offset(wm_half_at(in), wm_half_at(in + 2), in + 8, HALVES, wm_load32(in + 4), 32, out);
}

static void block_Q5_1_V1(const uint8_t *in, float *out)
{
    offset(wm_half_at(in), wm_half_at(in + 2), in + 8, PAIRS, wm_load32(in + 4), 32, out);
}

/* f16 d, 32 i8: d q. Before, d was f32. */
static void block_Q8_0(const uint8_t *in, float *out)
{
    signed_bytes(wm_half_at(in), in + 2, 32, out);
}

static void block_Q8_0_V1(const uint8_t *in, float *out)
{
    signed_bytes(wm_load_float(in), in + 4, 32, out);
}

/* f16 d, f16 sum, 32 i8: d q. */
static void block_Q8_1(const uint8_t *in, float *out)
{
    signed_bytes(wm_half_at(in), in + 4, 32, out);
}

/* f32 d, 256 i8, 16 i16 sums: d q. */
static void block_Q8_K(const uint8_t *in, float *out)
{
    signed_bytes(wm_load_float(in), in + 4, 256, out);
}

/* The K types hold 256 values. Their bit fields run across 32 bytes, then up to the next field. */
static inline int field(const uint8_t *bytes, unsigned width, unsigned i)
{
    unsigned per_byte = 8 / width;
    return bytes[i / (32 * per_byte) * 32 + i % 32] >> (i / 32 % per_byte * width) &
           ((1 << width) - 1);
}

/* 16 bytes (a nibble of scale, a nibble of minimum), 2-bit q, f16 d, f16 m:
 * d scale q - m minimum, in runs of 16. */
static void block_Q2_K(const uint8_t *in, float *out)
{
    float d = wm_half_at(in + 80);
    float m = wm_half_at(in + 82);
    for (unsigned i = 0; i < 256; i++) {
        out[i] = d * (float)(in[i / 16] & 15) * (float)field(in + 16, 2, i) -
                 m * (float)(in[i / 16] >> 4);
    }
}

/* Third bits, low 2 bits, 16 six-bit scales (nibbles, then top bits), f16 d:
 * d (scale - 32) (q - 4), in runs of 16. */
static void block_Q3_K(const uint8_t *in, float *out)
{
    float d = wm_half_at(in + 108);
    for (unsigned run = 0; run < 16; run++) {
        float scale = d * (float)wm_q3_scale(in + 96, run);
        for (unsigned i = 16 * run; i < 16 * run + 16; i++) {
            out[i] = scale * (float)((field(in + 32, 2, i) | field(in, 1, i) << 2) - 4);
        }
    }
}

/* f16 d, f16 m, 12 bytes of scales and minimums, (fifth bits,) nibbles:
 * d scale q - m minimum, in runs of 32. */
static inline void runs_of_32(const uint8_t *in, const uint8_t *fifth, const uint8_t *nibbles,
                              float *out)
{
    uint64_t scales;
    uint64_t minimums;
    wm_unpack_scales_and_minimums(in + 4, &scales, &minimums);
    for (unsigned run = 0; run < 8; run++) {
        float d = wm_half_at(in) * (float)(uint8_t)(scales >> (8 * run));
        float m = wm_half_at(in + 2) * (float)(uint8_t)(minimums >> (8 * run));
        for (unsigned i = 32 * run; i < 32 * run + 32; i++) {
            out[i] = d * (float)(field(nibbles, 4, i) | (fifth ? field(fifth, 1, i) << 4 : 0)) - m;
        }
    }
}

static void block_Q4_K(const uint8_t *in, float *out)
{
    runs_of_32(in, NULL, in + 16, out);
}

static void block_Q5_K(const uint8_t *in, float *out)
{
    runs_of_32(in, in + 16, in + 48, out);
}

/* Nibbles (running across 64 bytes), top 2 bits, 16 i8 scales, f16 d: d scale (q - 32). */
static void block_Q6_K(const uint8_t *in, float *out)
{
    float d = wm_half_at(in + 208);
    for (unsigned i = 0; i < 256; i++) {
        int low = in[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
        out[i] =
            d * (float)(int8_t)in[192 + i / 16] * (float)((low | field(in + 128, 2, i) << 4) - 32);
    }
}

/* 32, 16 and 4 bytes, f16 d: d (q - 1). A byte over 256 is a fraction whose base-3 digits are its
 * values: five of them, or four in the last group. */
static void block_TQ1_0(const uint8_t *in, float *out)
{
    static const unsigned group_bytes[] = {32, 16, 4};
    static const unsigned group_digits[] = {5, 5, 4};
    float d = wm_half_at(in + 52);
    for (unsigned group = 0; group < 3; in += group_bytes[group++]) {
        for (unsigned digit = 0, power = 1; digit < group_digits[group]; digit++, power *= 3) {
            for (unsigned i = 0; i < group_bytes[group]; i++) {
                *out++ = (float)(((uint8_t)(in[i] * power) * 3 >> 8) - 1) * d;
            }
        }
    }
}

/* 2-bit q, f16 d: d (q - 1). */
static void block_TQ2_0(const uint8_t *in, float *out)
{
    float d = wm_half_at(in + 64);
    for (unsigned i = 0; i < 256; i++) {
        out[i] = (float)(field(in, 2, i) - 1) * d;
    }
}

BLOCK_DECODER(Q1_0)
BLOCK_DECODER(Q2_0)
BLOCK_DECODER(Q4_0)
BLOCK_DECODER(Q4_0_V1)
BLOCK_DECODER(Q4_0_V2)
BLOCK_DECODER(Q4_1)
BLOCK_DECODER(Q4_1_V1)
BLOCK_DECODER(Q4_1_V2)
BLOCK_DECODER(Q4_2)
BLOCK_DECODER(Q4_3)
BLOCK_DECODER(Q5_0)
BLOCK_DECODER(Q5_0_V1)
BLOCK_DECODER(Q5_1)
BLOCK_DECODER(Q5_1_V1)
BLOCK_DECODER(Q8_0)
BLOCK_DECODER(Q8_0_V1)
BLOCK_DECODER(Q8_1)
BLOCK_DECODER(Q8_K)
BLOCK_DECODER(Q2_K)
BLOCK_DECODER(Q3_K)
BLOCK_DECODER(Q4_K)
BLOCK_DECODER(Q5_K)
BLOCK_DECODER(Q6_K)
BLOCK_DECODER(TQ1_0)
BLOCK_DECODER(TQ2_0)

static void scale_codes(const uint8_t *restrict codes, size_t count, const wm_scaling *by,
                        uint8_t *restrict out)
{
    for (size_t i = 0; i < count; i++) {
        wm_store_float(out + 4 * i, wm_scale_code(*by, codes[i]));
    }
}

void wm_install_linear_decoders(wm_kernels *kernels)
{
    kernels->scale_codes = scale_codes;
    INSTALL_DECODER(Q1_0);
    INSTALL_DECODER(Q2_0);
    INSTALL_DECODER(Q4_0);
    INSTALL_DECODER(Q4_0_V1);
    INSTALL_DECODER(Q4_0_V2);
    INSTALL_DECODER(Q4_1);
    INSTALL_DECODER(Q4_1_V1);
    INSTALL_DECODER(Q4_1_V2);
    INSTALL_DECODER(Q4_2);
    INSTALL_DECODER(Q4_3);
    INSTALL_DECODER(Q5_0);
    INSTALL_DECODER(Q5_0_V1);
    INSTALL_DECODER(Q5_1);
    INSTALL_DECODER(Q5_1_V1);
    INSTALL_DECODER(Q8_0);
    INSTALL_DECODER(Q8_0_V1);
    INSTALL_DECODER(Q8_1);
    INSTALL_DECODER(Q8_K);
    INSTALL_DECODER(Q2_K);
    INSTALL_DECODER(Q3_K);
    INSTALL_DECODER(Q4_K);
    INSTALL_DECODER(Q5_K);
    INSTALL_DECODER(Q6_K);
    INSTALL_DECODER(TQ1_0);
    INSTALL_DECODER(TQ2_0);
}
