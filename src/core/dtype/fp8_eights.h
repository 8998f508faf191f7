/* The FP8 kernels of a vector tier, which includes this after it has defined:
 *
 *   decode_eight(type, in, out)
 *   encode_eight(type, in, out)   false if one of the values is beyond the type's finite range
 */
#define FP8_KERNELS(name)                                                              \
    static void decode_##name(const uint8_t *in, float *out, size_t count)             \
    {                                                                                  \
        size_t i = 0;                                                                  \
        for (; i + 8 <= count; i += 8) {                                               \
            decode_eight(MINIFLOAT_##name, in + i, out + i);                           \
        }                                                                              \
        for (; i < count; i++) {                                                       \
            out[i] = wm_minifloat_decode(MINIFLOAT_##name, in[i]);                     \
        }                                                                              \
    }                                                                                  \
    static bool encode_##name(const float *in, uint8_t *out, size_t count)             \
    {                                                                                  \
        bool fits = true;                                                              \
        for (size_t i = 0; i < count;) {                                               \
            if (i + 8 <= count && encode_eight(MINIFLOAT_##name, in + i, out + i)) {   \
                i += 8;                                                                \
            } else {                                                                   \
                out[i] = (uint8_t)wm_minifloat_encode(MINIFLOAT_##name, in[i], &fits); \
                i++;                                                                   \
            }                                                                          \
        }                                                                              \
        return fits;                                                                   \
    }

FP8_KERNELS(F8_E4M3)
FP8_KERNELS(F8_E5M2)
FP8_KERNELS(F8_E4M3FNUZ)
FP8_KERNELS(F8_E5M2FNUZ)

static void install_fp8(wm_kernels *kernels)
{
    INSTALL(F8_E4M3);
    INSTALL(F8_E5M2);
    INSTALL(F8_E4M3FNUZ);
    INSTALL(F8_E5M2FNUZ);
}
