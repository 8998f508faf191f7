/* Chooses the kernels for this processor. */
#include "dtype/kernels.h"

wm_tier wm_best_tier(void)
{
#if defined(WM_HAVE_AVX2)
    return wm_x86_tier();
#elif defined(WM_HAVE_NEON)
    return WM_TIER_NEON;
#else
    return WM_TIER_SCALAR;
#endif
}

void wm_kernels_init(wm_kernels *kernels, wm_tier tier)
{
    *kernels = (wm_kernels){.compress_sha256 = wm_sha256_compress};
    wm_install_floats(kernels);
    wm_install_encoders(kernels);
    wm_install_sums(kernels);
    wm_install_matmul(kernels);
    wm_install_linear_decoders(kernels);
    wm_install_codebook_decoders(kernels);
    wm_install_group_decoders(kernels);
    if (tier != WM_TIER_SCALAR) {
#if defined(WM_HAVE_NEON)
        wm_install_floats_neon(kernels);
        wm_install_encoders_neon(kernels);
        wm_install_decoders_neon(kernels);
        wm_install_matmul_neon(kernels);
        wm_install_sha256_neon(kernels);
#elif defined(WM_HAVE_AVX2)
        wm_install_floats_avx2(kernels);
        wm_install_sums_avx2(kernels);
        wm_install_matmul_avx2(kernels);
        wm_install_encoders_avx2(kernels);
        wm_install_decoders_avx2(kernels);
        if (wm_x86_has_sha()) {
            wm_install_sha256_x86(kernels);
        }
        if (tier == WM_TIER_AVX512) {
            wm_install_encoders_avx512(kernels);
            wm_install_matmul_avx512(kernels);
        }
#endif
    }
}

wm_sha256 wm_fastest_sha256(void)
{
    wm_kernels kernels;
    wm_sha256 digest;
    wm_kernels_init(&kernels, wm_best_tier());
    wm_sha256_start(&digest);
    digest.compress = kernels.compress_sha256;
    return digest;
}
