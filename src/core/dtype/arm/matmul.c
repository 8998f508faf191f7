/* The matrix kernel's NEON tier. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_NEON
#include <arm_neon.h>

typedef float32x4_t vector;

#define VECTOR_FLOATS 4
#define TILE_PANELS 1
#define load vld1q_f32
#define store vst1q_f32
#define broadcast vdupq_n_f32
#define fused(a, b, sum) vfmaq_f32(sum, b, a)

#include "dtype/matmul_tiles.h"

void wm_install_matmul_neon(wm_kernels *kernels)
{
    kernels->matmul = matmul;
}
#endif
