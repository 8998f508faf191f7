/* NEON decoders for the Q and K types, whose layouts are in decode_linear.c. Each unpacks 16
 * integers into the bytes of a vector, and then widens and scales them. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_NEON
#include <arm_neon.h>

#include "dtype/blocks.h"

static inline float half_at(const uint8_t *bytes)
{
    return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(wm_load16(bytes)))), 0);
}

/* The field of `width` bits at `shift` in each of 16 bytes. */
static inline uint8x16_t field(const uint8_t *bytes, size_t shift, int width)
{
    return vandq_u8(vshlq_u8(vld1q_u8(bytes), vdupq_n_s8((int8_t) - (int)shift)),
                    vdupq_n_u8((uint8_t)((1 << width) - 1)));
}

/* Byte i is `value` if bit i of the two bytes is set, and otherwise zero. */
static inline uint8x16_t spread_bits(const uint8_t *bits, uint8_t value)
{
    uint8x16_t which = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    return vandq_u8(vtstq_u8(vcombine_u8(vdup_n_u8(bits[0]), vdup_n_u8(bits[1])), which),
                    vdupq_n_u8(value));
}

/* Sixteen values of d (q - middle) + m. Adding -0 changes nothing, and compilers know it. */
static inline void emit(uint8x16_t q, uint8_t middle, float d, float m, float *out)
{
    int8x16_t centred = vreinterpretq_s8_u8(vsubq_u8(q, vdupq_n_u8(middle)));
    int16x8_t halves[2] = {vmovl_s8(vget_low_s8(centred)), vmovl_high_s8(centred)};
    for (size_t i = 0; i < 4; i++) {
        int32x4_t words =
            i % 2 ? vmovl_high_s16(halves[i / 2]) : vmovl_s16(vget_low_s16(halves[i / 2]));
        vst1q_f32(out + 4 * i, vaddq_f32(vmulq_n_f32(vcvtq_f32_s32(words), d), vdupq_n_f32(m)));
    }
}

#define NO_OFFSET (-0.0F)

static inline void block_Q1_0(const uint8_t *in, float *out)
{
    for (size_t i = 0; i < 8; i++) {
        emit(spread_bits(in + 2 + 2 * i, 2), 1, half_at(in), NO_OFFSET, out + 16 * i);
    }
}

static inline void block_Q2_0(const uint8_t *in, float *out)
{
    uint8x16_t quarter = vreinterpretq_u8_u32(
        vcombine_u32(vcreate_u32(0x0101010100000000), vcreate_u32(0x0303030302020202)));
    int8x16_t shifts = vreinterpretq_s8_u32(vdupq_n_u32(0xFAFCFE00));
    for (size_t i = 0; i < 4; i++) {
        uint8x16_t bytes =
            vqtbl1q_u8(vld1q_u8(in + 2), vaddq_u8(quarter, vdupq_n_u8((uint8_t)(4 * i))));
        emit(vandq_u8(vshlq_u8(bytes, shifts), vdupq_n_u8(3)), 1, half_at(in), NO_OFFSET,
             out + 16 * i);
    }
}

/* 32 nibbles, perhaps with fifth bits. */
static inline void nibbles(const uint8_t *low, const uint8_t *fifth, uint8_t middle, float d,
                           float m, float *out)
{
    for (size_t i = 0; i < 2; i++) {
        uint8x16_t q = field(low, 4 * i, 4);
        emit(fifth ? vorrq_u8(q, spread_bits(fifth + 2 * i, 16)) : q, middle, d, m, out + 16 * i);
    }
}

static inline void block_Q4_0(const uint8_t *in, float *out)
{
    nibbles(in + 2, NULL, 8, half_at(in), NO_OFFSET, out);
}

static inline void block_Q4_1(const uint8_t *in, float *out)
{
    nibbles(in + 4, NULL, 0, half_at(in), half_at(in + 2), out);
}

static inline void block_Q5_0(const uint8_t *in, float *out)
{
    nibbles(in + 6, in + 2, 16, half_at(in), NO_OFFSET, out);
}

static inline void block_Q5_1(const uint8_t *in, float *out)
{
    nibbles(in + 8, in + 4, 0, half_at(in), half_at(in + 2), out);
}

static inline void signed_bytes(const uint8_t *q, size_t count, float d, float *out)
{
    for (size_t i = 0; i < count; i += 16) {
        emit(vld1q_u8(q + i), 0, d, NO_OFFSET, out + i);
    }
}

static inline void block_Q8_0(const uint8_t *in, float *out)
{
    signed_bytes(in + 2, 32, half_at(in), out);
}

static inline void block_Q8_1(const uint8_t *in, float *out)
{
    signed_bytes(in + 4, 32, half_at(in), out);
}

static inline void block_Q8_K(const uint8_t *in, float *out)
{
    signed_bytes(in + 4, 256, wm_load_float(in), out);
}

/* A K type's run of 16, from fields that go across 32 bytes and then up to the next field. */
static inline uint8x16_t run_of(const uint8_t *bytes, int width, size_t run)
{
    size_t per_byte = 8 / (size_t)width;
    return field(bytes + run / (2 * per_byte) * 32 + run % 2 * 16,
                 run / 2 % per_byte * (size_t)width, width);
}

static inline void block_Q2_K(const uint8_t *in, float *out)
{
    float d = half_at(in + 80);
    float m = -half_at(in + 82);
    for (size_t run = 0; run < 16; run++) {
        emit(run_of(in + 16, 2, run), 0, d * (float)(in[run] & 15), m * (float)(in[run] >> 4),
             out + 16 * run);
    }
}

static inline void block_Q3_K(const uint8_t *in, float *out)
{
    float d = half_at(in + 108);
    for (size_t run = 0; run < 16; run++) {
        emit(vsliq_n_u8(run_of(in + 32, 2, run), run_of(in, 1, run), 2), 4,
             d * (float)wm_q3_scale(in + 96, run), NO_OFFSET, out + 16 * run);
    }
}

static inline void runs_of_32(const uint8_t *in, const uint8_t *fifth, const uint8_t *low,
                              float *out)
{
    uint64_t scales;
    uint64_t minimums;
    wm_unpack_scales_and_minimums(in + 4, &scales, &minimums);
    float d = half_at(in);
    float m = -half_at(in + 2);
    for (size_t run = 0; run < 16; run++) {
        uint8x16_t q = run_of(low, 4, run);
        emit(fifth ? vsliq_n_u8(q, run_of(fifth, 1, run), 4) : q, 0,
             d * (float)(uint8_t)(scales >> run / 2 * 8),
             m * (float)(uint8_t)(minimums >> run / 2 * 8), out + 16 * run);
    }
}

static inline void block_Q4_K(const uint8_t *in, float *out)
{
    runs_of_32(in, NULL, in + 16, out);
}

static inline void block_Q5_K(const uint8_t *in, float *out)
{
    runs_of_32(in, in + 16, in + 48, out);
}

static inline void block_Q6_K(const uint8_t *in, float *out)
{
    float d = half_at(in + 208);
    for (size_t run = 0; run < 16; run++) {
        uint8x16_t low = field(in + run / 8 * 64 + run % 4 * 16, run / 4 % 2 * 4, 4);
        emit(vsliq_n_u8(low, run_of(in + 128, 2, run), 4), 32, d * (float)(int8_t)in[192 + run],
             NO_OFFSET, out + 16 * run);
    }
}

VECTOR_TYPES(BLOCK_DECODER)

void wm_install_decoders_neon(wm_kernels *kernels)
{
    VECTOR_TYPES(INSTALL_BLOCK_DECODER)
}
#endif
