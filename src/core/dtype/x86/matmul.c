/* The matrix kernel's AVX2 tier. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include <immintrin.h>

typedef __m256 vector;

#define VECTOR_FLOATS 8
#define TILE_PANELS 1
#define load _mm256_loadu_ps
#define store _mm256_storeu_ps
#define broadcast _mm256_set1_ps
#define fused _mm256_fmadd_ps

#include "dtype/matmul_tiles.h"

void wm_install_matmul_avx2(wm_kernels *kernels)
{
    kernels->matmul = matmul;
}
#endif
