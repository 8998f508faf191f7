/* Little-endian loads and stores at any alignment, on any host. */
#ifndef WM_BASE_BYTES_H
#define WM_BASE_BYTES_H

#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define WM_HOST_IS_LITTLE 0
#else
#define WM_HOST_IS_LITTLE 1
#endif

static inline void wm_reverse_bytes(uint8_t *bytes, size_t width)
{
    for (size_t i = 0; i < width / 2; i++) {
        uint8_t kept = bytes[i];
        bytes[i] = bytes[width - 1 - i];
        bytes[width - 1 - i] = kept;
    }
}

/* An unsigned integer of `width` bytes, from 1 to 8. */
static inline uint64_t wm_load_le(const void *bytes, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    if (!WM_HOST_IS_LITTLE) {
        wm_reverse_bytes((uint8_t *)&value, sizeof value);
    }
    return value;
}

static inline int64_t wm_sign_extend(uint64_t value, size_t width)
{
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return (int64_t)((value ^ sign) - sign);
}

static inline void wm_store_le(void *bytes, size_t width, uint64_t value)
{
    if (!WM_HOST_IS_LITTLE) {
        wm_reverse_bytes((uint8_t *)&value, sizeof value);
    }
    memcpy(bytes, &value, width);
}

static inline uint16_t wm_load16(const void *bytes)
{
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return WM_HOST_IS_LITTLE ? value : (uint16_t)wm_load_le(bytes, sizeof value);
}

static inline uint32_t wm_load32(const void *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return WM_HOST_IS_LITTLE ? value : (uint32_t)wm_load_le(bytes, sizeof value);
}

static inline uint64_t wm_load64(const void *bytes)
{
    return wm_load_le(bytes, 8);
}

static inline float wm_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t wm_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float wm_load_float(const void *bytes)
{
    return wm_float_from_bits(wm_load32(bytes));
}

static inline void wm_store_float(void *bytes, float value)
{
    if (WM_HOST_IS_LITTLE) {
        memcpy(bytes, &value, sizeof value);
    } else {
        wm_store_le(bytes, sizeof value, wm_float_bits(value));
    }
}

/* In place. */
static inline float *wm_to_host_floats(void *memory, size_t count)
{
    float *values = memory;
    for (size_t i = 0; !WM_HOST_IS_LITTLE && i < count; i++) {
        values[i] = wm_load_float(&values[i]);
    }
    return values;
}

static inline double wm_double_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t wm_double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The position of the lowest set bit. `bits` is not zero. */
static inline unsigned wm_lowest_bit(uint64_t bits)
{
#ifdef __GNUC__
    return (unsigned)__builtin_ctzll(bits);
#else
    unsigned position = 0;
    while (!(bits >> position & 1)) {
        position++;
    }
    return position;
#endif
}

/* Before a short loop over lanes. gcc would unroll it before it saw the vectors in it. */
#if defined(__GNUC__) && !defined(__clang__)
#define WM_VECTOR_LOOP _Pragma("GCC unroll 1")
#else
#define WM_VECTOR_LOOP
#endif

#endif
