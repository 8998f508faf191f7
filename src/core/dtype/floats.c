/* Scalar kernels between F32 and the narrower floats. Types under a byte wide are packed from
 * the least significant bit up. */
#include "dtype/kernels.h"
#include "dtype/minifloat.h"

static inline size_t values_in_block(wm_minifloat type)
{
    return type.bits == 4 ? 2 : type.bits == 6 ? 4 : 1;
}

static inline void decode(wm_minifloat type, const uint8_t *in, float *out, size_t blocks)
{
    size_t bytes = values_in_block(type) * type.bits / 8;
    for (size_t block = 0; block < blocks; block++) {
        uint32_t codes = (uint32_t)wm_load_le(in + block * bytes, bytes);
        for (size_t i = 0; i < values_in_block(type); i++) {
            *out++ = wm_minifloat_decode(type, codes >> (i * type.bits) & ((1U << type.bits) - 1));
        }
    }
}

static inline bool encode(wm_minifloat type, const float *in, uint8_t *out, size_t blocks)
{
    size_t bytes = values_in_block(type) * type.bits / 8;
    bool fits = true;
    for (size_t block = 0; block < blocks; block++) {
        uint32_t codes = 0;
        for (size_t i = 0; i < values_in_block(type); i++) {
            codes |= wm_minifloat_encode(type, *in++, &fits) << (i * type.bits);
        }
        wm_store_le(out + block * bytes, bytes, codes);
    }
    return fits;
}

#define KERNELS(name)                                                       \
    static void decode_##name(const uint8_t *in, float *out, size_t blocks) \
    {                                                                       \
        decode(MINIFLOAT_##name, in, out, blocks);                          \
    }                                                                       \
    static bool encode_##name(const float *in, uint8_t *out, size_t blocks) \
    {                                                                       \
        return encode(MINIFLOAT_##name, in, out, blocks);                   \
    }

KERNELS(F16)
KERNELS(F8_E4M3)
KERNELS(F8_E5M2)
KERNELS(F8_E4M3FNUZ)
KERNELS(F8_E5M2FNUZ)
KERNELS(F6_E2M3)
KERNELS(F6_E3M2)
KERNELS(F4)

static void decode_F32(const uint8_t *in, float *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = wm_float_from_bits(wm_load32(in + 4 * i));
    }
}

static bool encode_F32(const float *in, uint8_t *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        wm_store_le(out + 4 * i, 4, wm_float_bits(in[i]));
    }
    return true;
}

static void decode_BF16(const uint8_t *in, float *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = wm_float_from_bits((uint32_t)wm_load16(in + 2 * i) << 16);
    }
}

static bool encode_BF16(const float *in, uint8_t *out, size_t count)
{
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        wm_store_le(out + 2 * i, 2, wm_bf16_encode(in[i], &fits));
    }
    return fits;
}

static void decode_F8_E8M0(const uint8_t *in, float *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = wm_e8m0_decode(in[i]);
    }
}

/* With no mantissa to be even, a tie goes up. Zero and negative values do not fit. */
static bool encode_F8_E8M0(const float *in, uint8_t *out, size_t count)
{
    const uint32_t half = 1U << 22;
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = wm_float_bits(in[i]);
        bool is_nan = (bits & ~F32_SIGN) > F32_INFINITY;
        fits = fits && (is_nan || (bits > 0 && bits < F32_INFINITY - half));
        out[i] = (uint8_t)(is_nan ? 255 : bits < half + half / 2 ? 0 : (bits + half) >> 23);
    }
    return fits;
}

void wm_install_floats(wm_kernels *kernels)
{
    INSTALL(F32);
    INSTALL(F16);
    INSTALL(BF16);
    INSTALL(F8_E4M3);
    INSTALL(F8_E5M2);
    INSTALL(F8_E4M3FNUZ);
    INSTALL(F8_E5M2FNUZ);
    INSTALL(F8_E8M0);
    INSTALL(F6_E2M3);
    INSTALL(F6_E3M2);
    INSTALL(F4);
}
