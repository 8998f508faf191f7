/* Times libggml, and our decoders on the same blocks. Prints the seconds and an answer.
 *
 *     bench_ggml LIBRARY open FILE           gguf_init_from_file
 *     bench_ggml LIBRARY ours|theirs DTYPE   decodes into a 16 MiB buffer, 64 times
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"
#include "dtype/kernels.h"

enum {
    VALUES = 4 << 20,
    PASSES = 64
};

typedef struct open_parameters {
    bool no_alloc;
    void *context;
} open_parameters;

/* POSIX lets a function's address pass through a void pointer, which ISO C has no cast for. */
static void find(void *library, const char *name, void *function)
{
    void *address = library ? dlsym(library, name) : NULL;
    if (!address) {
        abort();
    }
    memcpy(function, &address, sizeof address);
}

static void time_open(void *library, const char *path)
{
    void *(*open_file)(const char *, open_parameters);
    int64_t (*count_tensors)(void *);
    find(library, "gguf_init_from_file", &open_file);
    find(library, "gguf_get_n_tensors", &count_tensors);
    double start = seconds_now();
    void *file = open_file(path, (open_parameters){true, NULL});
    printf("%.6f %" PRId64 "\n", seconds_now() - start, count_tensors(file));
}

static void time_decode(void *library, bool ours, wm_dtype dtype)
{
    void (*encode)(const float *, void *, int64_t);
    void (*decode)(const void *, float *, int64_t);
    char name[64];
    snprintf(name, sizeof name, "quantize_row_q%s_ref", wm_dtype_name(dtype) + 1);
    find(library, name, &encode);
    snprintf(name, sizeof name, "dequantize_row_q%s", wm_dtype_name(dtype) + 1);
    find(library, name, &decode);
    wm_kernels kernels;
    wm_kernels_init(&kernels, wm_best_tier());

    float *values = wm_buffer_alloc(VALUES * sizeof *values);
    uint8_t *blocks = wm_buffer_alloc(VALUES * sizeof *values);
    uint32_t state = 1;
    for (size_t i = 0; i < VALUES; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 8) * 0x1p-23F - 1;
    }
    encode(values, blocks, VALUES);
    double start = seconds_now();
    for (size_t pass = 0; pass < PASSES; pass++) {
        if (ours) {
            kernels.decode[dtype](blocks, values, VALUES / wm_dtypes[dtype].block_values);
        } else {
            decode(blocks, values, VALUES);
        }
    }
    double seconds = seconds_now() - start;
    double sum = 0;
    for (size_t i = 0; i < VALUES; i++) {
        sum += values[i] * (double)(i % 251);
    }
    printf("%.6f %a\n", seconds, sum);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    if (strcmp(argv[2], "open") == 0) {
        time_open(library, argv[3]);
    } else {
        time_decode(library, strcmp(argv[2], "ours") == 0, wm_dtype_from_name(argv[3]));
    }
    return 0;
}
