/* bench_matmul THREADS TOKENS ROWS COLUMNS times a layer's matrix product, and prints its best time
 * and a checksum. The values are small integers, so every order of adding gives the same. */
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"
#include "eval/network.h"

enum {
    REPEATS = 10
};

static int measure(const wm_network *network, wm_arena *arena, size_t tokens, size_t rows,
                   size_t columns)
{
    wm_activations in;
    wm_activations out;
    float *weights = ARENA_ARRAY(arena, float, (uint64_t)rows *columns);
    if (!weights || !wm_allocate_activations(arena, tokens / WM_PANEL, columns, &in) ||
        !wm_allocate_activations(arena, tokens / WM_PANEL, rows, &out)) {
        return 1;
    }
    for (size_t i = 0; i < rows * columns; i++) {
        weights[i] = (float)(i % 7) - 2;
    }
    for (size_t i = 0; i < tokens * columns; i++) {
        *wm_at(in, i / columns, i % columns) = (float)(i % 5) - 1;
    }
    double best = 1e9;
    for (int i = 0; i < REPEATS; i++) {
        double start = seconds_now();
        if (wm_multiply_rows(network, weights, in, out, NULL)) {
            return 1;
        }
        double taken = seconds_now() - start;
        best = taken < best ? taken : best;
    }
    double sum = 0;
    for (size_t i = 0; i < tokens * rows; i++) {
        sum += (double)*wm_at(out, i / rows, i % rows) * (double)(i % 3);
    }
    printf("%g %.0f\n", best, sum);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        return 2;
    }
    static wm_network network;
    network.threads = (unsigned)strtoul(argv[1], NULL, 10);
    wm_kernels_init(&network.kernels, wm_best_tier());
    wm_arena arena = {0};
    int status = measure(&network, &arena, strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10),
                         strtoul(argv[4], NULL, 10));
    wm_arena_free(&arena);
    return status;
}
