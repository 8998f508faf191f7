/* Times libggml, and our kernels on the same blocks. Prints the seconds and an answer.
 *
 *   bench_ggml LIBRARY open FILE                gguf_init_from_file
 *   bench_ggml LIBRARY ours|theirs|fill DTYPE   decodes into, or fills, 512 MiB of fresh memory
 *   bench_ggml LIBRARY avx2|encode DTYPE        encodes 64 MiB of floats: our AVX2 tier, or ggml
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"
#include "dtype/kernels.h"

enum {
    VALUES = 128 << 20,
    SAMPLE = 1 << 16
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

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

static const float *random_sample(void)
{
    static float values[SAMPLE];
    uint32_t state = 1;
    for (size_t i = 0; i < SAMPLE; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 8) * 0x1p-23F - 1;
    }
    return values;
}

typedef void (*ggml_encoder)(const float *, void *, int64_t);

static ggml_encoder find_encoder(void *library, wm_dtype dtype)
{
    ggml_encoder encode;
    char name[64];
    snprintf(name, sizeof name, "quantize_row_q%s_ref", wm_dtype_name(dtype) + 1);
    find(library, name, &encode);
    return encode;
}

/* The sample, encoded and then repeated. */
static uint8_t *make_blocks(void *library, const wm_kernels *kernels, wm_dtype dtype)
{
    const float *values = random_sample();
    size_t bytes = (size_t)SAMPLE / wm_dtypes[dtype].block_values * wm_dtypes[dtype].block_bytes;
    uint8_t *blocks = wm_buffer_alloc(bytes * (VALUES / SAMPLE));
    require(blocks);
    if (wm_dtypes[dtype].class == WM_CLASS_BLOCKS) {
        find_encoder(library, dtype)(values, blocks, SAMPLE);
    } else {
        kernels->encode[dtype](values, blocks, SAMPLE);
    }
    for (size_t i = 1; i < VALUES / SAMPLE; i++) {
        memcpy(blocks + i * bytes, blocks, bytes);
    }
    return blocks;
}

static void time_decode(void *library, const char *who, wm_dtype dtype)
{
    const size_t size = VALUES * sizeof(float);
    void (*decode)(const void *, float *, int64_t) = NULL;
    char name[64];
    snprintf(name, sizeof name, "dequantize_row_q%s", wm_dtype_name(dtype) + 1);
    if (strcmp(who, "theirs") == 0) {
        find(library, name, &decode);
    }
    wm_kernels kernels;
    wm_kernels_init(&kernels, wm_best_tier());
    const uint8_t *blocks = make_blocks(library, &kernels, dtype);
    /* See touch_memory() in harness.py. */
    float *values = wm_buffer_alloc(size);
    require(values);
    wm_buffer_free(memset(values, 1, size), size);
    values = wm_buffer_alloc(size);
    require(values);

    double start = seconds_now();
    if (decode) {
        decode(blocks, values, VALUES);
    } else if (strcmp(who, "ours") == 0) {
        kernels.decode[dtype](blocks, values, VALUES / wm_dtypes[dtype].block_values);
    } else {
        memset(values, 1, size);
    }
    double seconds = seconds_now() - start;
    double sum = 0;
    for (size_t i = 0; i < VALUES; i += 251) {
        sum += values[i] * (double)(i % 13);
    }
    if (strcmp(who, "fill") == 0 && sum > 0) {
        printf("%.6f -\n", seconds);
    } else {
        printf("%.6f %a\n", seconds, sum);
    }
}

static void time_encode(void *library, bool is_ours, wm_dtype dtype)
{
    static uint8_t blocks[SAMPLE];
    const float *values = random_sample();
    ggml_encoder encode = find_encoder(library, dtype);
    wm_kernels kernels;
    wm_kernels_init(&kernels, wm_best_tier() == WM_TIER_AVX512 ? WM_TIER_AVX2 : wm_best_tier());
    double start = seconds_now();
    for (size_t i = 0; i < VALUES / 8 / SAMPLE; i++) {
        if (is_ours) {
            require(kernels.encode[dtype](values, blocks, SAMPLE / wm_dtypes[dtype].block_values));
        } else {
            encode(values, blocks, SAMPLE);
        }
    }
    printf("%.6f -\n", seconds_now() - start);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    if (strcmp(argv[2], "open") == 0) {
        time_open(library, argv[3]);
    } else if (strcmp(argv[2], "avx2") == 0 || strcmp(argv[2], "encode") == 0) {
        time_encode(library, strcmp(argv[2], "avx2") == 0, wm_dtype_from_name(argv[3]));
    } else {
        time_decode(library, argv[2], wm_dtype_from_name(argv[3]));
    }
    return 0;
}
