/* SHA-256 with the cryptographic extension. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_NEON
#include <arm_neon.h>

#ifdef __linux__
#include <sys/auxv.h>
#endif

static uint32x4_t load_big_endian(const uint8_t *from)
{
    return vreinterpretq_u32_u8(vrev32q_u8(vld1q_u8(from)));
}

static void compress(uint32_t *state, const uint8_t *blocks, size_t count)
{
    uint32x4_t abcd = vld1q_u32(state);
    uint32x4_t efgh = vld1q_u32(state + 4);
    for (; count; count--, blocks += WM_SHA256_BLOCK) {
        uint32x4_t abcd_before = abcd;
        uint32x4_t efgh_before = efgh;
        /* The next sixteen words of the schedule. */
        uint32x4_t first = load_big_endian(blocks);
        uint32x4_t second = load_big_endian(blocks + 16);
        uint32x4_t third = load_big_endian(blocks + 32);
        uint32x4_t fourth = load_big_endian(blocks + 48);
        for (size_t round = 0; round < 64; round += 4) {
            uint32x4_t inputs = vaddq_u32(first, vld1q_u32(wm_sha256_round_constants + round));
            uint32x4_t earlier = abcd;
            abcd = vsha256hq_u32(abcd, efgh, inputs);
            efgh = vsha256h2q_u32(efgh, earlier, inputs);
            uint32x4_t next = vsha256su1q_u32(vsha256su0q_u32(first, second), third, fourth);
            first = second;
            second = third;
            third = fourth;
            fourth = next;
        }
        abcd = vaddq_u32(abcd, abcd_before);
        efgh = vaddq_u32(efgh, efgh_before);
    }
    vst1q_u32(state, abcd);
    vst1q_u32(state + 4, efgh);
}

static bool has_extension(void)
{
#if defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_SHA2;
#elif defined(__APPLE__)
    return true;
#else
    return false;
#endif
}

void wm_install_sha256_neon(wm_kernels *kernels)
{
    if (has_extension()) {
        kernels->compress_sha256 = compress;
    }
}
#endif
