/* The matrix kernel's AVX-512 tier. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_AVX2
#include <immintrin.h>

typedef __m512 vector;

#define VECTOR_FLOATS 16
#define TILE_PANELS 4
#define load _mm512_loadu_ps
#define store _mm512_storeu_ps
#define broadcast _mm512_set1_ps
#define fused _mm512_fmadd_ps

#include "dtype/matmul_tiles.h"

void wm_install_matmul_avx512(wm_kernels *kernels)
{
    kernels->matmul = matmul;
}
#endif
