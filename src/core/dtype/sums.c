/* The summing kernels, for whatever vectors the compiler's own target has. */
#include "dtype/sum_lanes.h"

void wm_install_sums(wm_kernels *kernels)
{
    kernels->sum_moments = sum_moments;
    kernels->sum_gaps = sum_gaps;
}
