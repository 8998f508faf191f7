/* The summing kernels, compiled for AVX2. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include "dtype/sum_lanes.h"

void wm_install_sums_avx2(wm_kernels *kernels)
{
    kernels->sum_moments = sum_moments;
    kernels->sum_gaps = sum_gaps;
}
#endif
