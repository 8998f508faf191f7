/* Asks the processor, and the system, which tier can run. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include <stdatomic.h>

#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

enum {
    EAX,
    EBX,
    ECX,
    EDX
};

static uint32_t identify(uint32_t leaf, int which)
{
#ifdef _MSC_VER
    int registers[4];
    __cpuidex(registers, (int)leaf, 0);
#else
    unsigned registers[4];
    __cpuid_count(leaf, 0, registers[EAX], registers[EBX], registers[ECX], registers[EDX]);
#endif
    return (uint32_t)registers[which];
}

static uint32_t saved_state(void)
{
#ifdef _MSC_VER
    return (uint32_t)_xgetbv(0);
#else
    uint32_t low;
    uint32_t high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
#endif
}

static bool has_all(uint32_t bits, uint32_t wanted)
{
    return (bits & wanted) == wanted;
}

static wm_tier detect(void)
{
    const uint32_t fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
    const uint32_t xmm_and_ymm = 0x06;
    const uint32_t masks_and_zmm = 0xE0;
    const uint32_t avx2 = 1U << 5;
    /* MSVC cannot be restricted to AVX-512F. */
    const uint32_t avx512_f_dq_cd_bw_vl = 1U << 16 | 1U << 17 | 1U << 28 | 1U << 30 | 1U << 31;
    if (!has_all(identify(1, ECX), fma_osxsave_avx_f16c) || !has_all(saved_state(), xmm_and_ymm)) {
        return WM_TIER_SCALAR;
    }
    uint32_t features = identify(7, EBX);
    if (!has_all(features, avx2)) {
        return WM_TIER_SCALAR;
    }
    if (has_all(features, avx512_f_dq_cd_bw_vl) && has_all(saved_state(), masks_and_zmm)) {
        return WM_TIER_AVX512;
    }
    return WM_TIER_AVX2;
}

/* CPUID traps in a virtual machine, so its results are cached. */
wm_tier wm_x86_tier(void)
{
    static atomic_int answer = -1;
    if (atomic_load(&answer) < 0) {
        atomic_store(&answer, (int)detect());
    }
    return (wm_tier)atomic_load(&answer);
}

bool wm_x86_has_sha(void)
{
    static atomic_int answer = -1;
    if (atomic_load(&answer) < 0) {
        atomic_store(&answer, has_all(identify(7, EBX), 1U << 29));
    }
    return atomic_load(&answer);
}
#endif
