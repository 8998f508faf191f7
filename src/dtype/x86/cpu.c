/* Asks the processor, and the system, whether the AVX2 tier can run. */
#include <stdatomic.h>

#include "dtype/kernels.h"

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

static bool detect(void)
{
    const uint32_t fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
    const uint32_t xmm_and_ymm = 6;
    const uint32_t avx2 = 1U << 5;
    return (identify(1, ECX) & fma_osxsave_avx_f16c) == fma_osxsave_avx_f16c &&
           (saved_state() & xmm_and_ymm) == xmm_and_ymm && (identify(7, EBX) & avx2);
}

bool wm_cpu_has_avx2(void)
{
    /* In a virtual machine each question traps, so the answer, which never changes, is kept. */
    enum {
        NOT_ASKED,
        NO,
        YES
    };
    static atomic_int answer;
    if (atomic_load(&answer) == NOT_ASKED) {
        atomic_store(&answer, detect() ? YES : NO);
    }
    return atomic_load(&answer) == YES;
}
