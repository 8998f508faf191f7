/* NEON kernels between F32 and the 8- and 16-bit floats, eight values at a time. Each follows its
 * scalar version in minifloat.h, which also takes the last few values. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_NEON
#include <arm_neon.h>

#include "dtype/minifloat.h"

static inline uint16x8_t load_words(const uint8_t *bytes)
{
    return vreinterpretq_u16_u8(vld1q_u8(bytes));
}

static inline uint32x4_t load_bits(const float *values)
{
    return vreinterpretq_u32_f32(vld1q_f32(values));
}

static inline uint32x4_t magnitude_of(uint32x4_t bits)
{
    return vandq_u32(bits, vdupq_n_u32(~F32_SIGN));
}

static inline uint32x4_t shift_right(uint32x4_t bits, uint32_t count)
{
    return vshlq_u32(bits, vdupq_n_s32(-(int32_t)count));
}

/* Shifts right, rounding to nearest even. */
static inline uint32x4_t round_off(uint32x4_t bits, uint32_t dropped)
{
    uint32x4_t odd = vandq_u32(shift_right(bits, dropped), vdupq_n_u32(1));
    return shift_right(vaddq_u32(vaddq_u32(bits, odd), vdupq_n_u32((1U << (dropped - 1)) - 1)),
                       dropped);
}

static inline float32x4_t from_halves(uint16x4_t halves)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

static void decode_F16(const uint8_t *in, float *out, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        vst1q_f32(out + i, from_halves(vget_low_u16(load_words(in + 2 * i))));
        vst1q_f32(out + i + 4, from_halves(vget_high_u16(load_words(in + 2 * i))));
    }
    for (; i < count; i++) {
        out[i] = wm_minifloat_decode(MINIFLOAT_F16, wm_load16(in + 2 * i));
    }
}

static void decode_BF16(const uint8_t *in, float *out, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        vst1q_f32(out + i,
                  vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(load_words(in + 2 * i)), 16)));
        vst1q_f32(out + i + 4, vreinterpretq_f32_u32(vshll_high_n_u16(load_words(in + 2 * i), 16)));
    }
    for (; i < count; i++) {
        out[i] = wm_float_from_bits((uint32_t)wm_load16(in + 2 * i) << 16);
    }
}

static inline uint16x4_t to_bf16(uint32x4_t bits)
{
    uint32x4_t is_nan = vcgtq_u32(magnitude_of(bits), vdupq_n_u32(F32_INFINITY));
    uint32x4_t quiet = vshrq_n_u32(vorrq_u32(bits, vdupq_n_u32(F32_QUIET_NAN)), 16);
    return vmovn_u32(vbslq_u32(is_nan, quiet, round_off(bits, 16)));
}

static inline bool encode_words(bool is_bf16, const float *in, uint8_t *out, size_t count)
{
    uint32_t too_large = is_bf16 ? F32_INFINITY - 0x8000 : wm_float_bits(65520.0F);
    uint32x4_t unfit = vdupq_n_u32(0);
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t bits = load_bits(in + i);
        uint32x4_t beyond = vsubq_u32(magnitude_of(bits), vdupq_n_u32(too_large));
        unfit = vorrq_u32(unfit, vcltq_u32(beyond, vdupq_n_u32(F32_INFINITY - too_large)));
        uint16x4_t words =
            is_bf16 ? to_bf16(bits) : vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(in + i)));
        vst1_u8(out + 2 * i, vreinterpret_u8_u16(words));
    }
    bool fits = !vmaxvq_u32(unfit);
    for (; i < count; i++) {
        wm_store_le(out + 2 * i, 2,
                    is_bf16 ? wm_bf16_encode(in[i], &fits)
                            : wm_minifloat_encode(MINIFLOAT_F16, in[i], &fits));
    }
    return fits;
}

static bool encode_F16(const float *in, uint8_t *out, size_t count)
{
    return encode_words(false, in, out, count);
}

static bool encode_BF16(const float *in, uint8_t *out, size_t count)
{
    return encode_words(true, in, out, count);
}

/* An FP8 magnitude, moved into the fields of an F32, is its value times a power of two. A
 * subnormal one is a subnormal there too, and those cost Arm no time. */
static inline float32x4_t decode_lanes(wm_minifloat type, uint16x4_t words)
{
    if (type.specials == WM_SPECIALS_IEEE) {
        return from_halves(vshl_n_u16(words, 8));
    }
    uint32x4_t codes = vmovl_u16(words);
    uint32x4_t magnitude = vandq_u32(codes, vdupq_n_u32(0x7F));
    uint32x4_t fields = vshlq_u32(magnitude, vdupq_n_s32(23 - (int32_t)type.mantissa_bits));
    float32x4_t value =
        vmulq_n_f32(vreinterpretq_f32_u32(fields), wm_power_of_two(127 - (int)type.bias));
    uint32x4_t is_nan = type.specials == WM_SPECIALS_FN ? vceqq_u32(magnitude, vdupq_n_u32(0x7F))
                                                        : vceqq_u32(codes, vdupq_n_u32(0x80));
    uint32x4_t bits = vbslq_u32(is_nan, vdupq_n_u32(F32_QUIET_NAN), vreinterpretq_u32_f32(value));
    return vreinterpretq_f32_u32(vbslq_u32(vdupq_n_u32(F32_SIGN), vshlq_n_u32(codes, 24), bits));
}

static inline void decode_eight(wm_minifloat type, const uint8_t *in, float *out)
{
    uint16x8_t words = vmovl_u8(vld1_u8(in));
    vst1q_f32(out, decode_lanes(type, vget_low_u16(words)));
    vst1q_f32(out + 4, decode_lanes(type, vget_high_u16(words)));
}

/* Clears *fits if a value is beyond the type's finite range. */
static inline uint16x4_t encode_lanes(wm_minifloat type, const float *in, bool *fits)
{
    uint32x4_t bits = magnitude_of(load_bits(in));
    uint32x4_t normal = vsubq_u32(round_off(bits, 23 - type.mantissa_bits),
                                  vdupq_n_u32((127 - type.bias) << type.mantissa_bits));
    float32x4_t anchor = vdupq_n_f32(wm_power_of_two(23 + wm_minifloat_step(type)));
    uint32x4_t subnormal =
        vsubq_u32(vreinterpretq_u32_f32(vaddq_f32(vreinterpretq_f32_u32(bits), anchor)),
                  vreinterpretq_u32_f32(anchor));
    uint32x4_t code =
        vbslq_u32(vcltq_u32(bits, vdupq_n_u32((128 - type.bias) << 23)), subnormal, normal);
    uint32x4_t sign = vandq_u32(vshrq_n_u32(load_bits(in), 24), vdupq_n_u32(0x80));
    *fits = *fits && vmaxvq_u32(code) <= type.largest;
    return vmovn_u32(vorrq_u32(
        code, type.specials == WM_SPECIALS_FNUZ ? vandq_u32(sign, vtstq_u32(code, code)) : sign));
}

static inline bool encode_eight(wm_minifloat type, const float *in, uint8_t *out)
{
    bool fits = true;
    uint16x4_t first = encode_lanes(type, in, &fits);
    vst1_u8(out, vmovn_u16(vcombine_u16(first, encode_lanes(type, in + 4, &fits))));
    return fits;
}

#include "dtype/fp8_eights.h"

void wm_install_floats_neon(wm_kernels *kernels)
{
    INSTALL(F16);
    INSTALL(BF16);
    install_fp8(kernels);
}
#endif
