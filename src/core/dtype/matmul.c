/* The matrix kernel in plain C. */
#include <math.h>

typedef float vector;

#define VECTOR_FLOATS 1
#define TILE_PANELS 1
#define load(floats) (*(floats))
#define store(floats, v) (*(floats) = (v))
#define broadcast(x) (x)
#define fused fmaf

#include "dtype/matmul_tiles.h"

void wm_install_matmul(wm_kernels *kernels)
{
    kernels->matmul = matmul;
}
