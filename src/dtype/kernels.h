/* The table of kernels. It is filled with plain C, and each faster tier then overwrites the
 * entries that it has. Every tier gives the same bits. No kernel needs aligned data. */
#ifndef WM_DTYPE_KERNELS_H
#define WM_DTYPE_KERNELS_H

#include "dtype/dtype.h"

typedef void (*wm_decode_fn)(const uint8_t *in, float *out, size_t blocks);
/* False if a value does not fit the type; the output is then unspecified. */
typedef bool (*wm_encode_fn)(const float *in, uint8_t *out, size_t blocks);

typedef struct wm_sums {
    double first;  /* of the distances from an origin */
    double second; /* of their squares; not finite if a value is not */
    double least;
    double most;
    uint64_t zeros;
} wm_sums;

typedef struct wm_gaps {
    double a_squares;
    double b_squares;
    double squares; /* of the differences; not finite if a value is not */
    double largest;
} wm_gaps;

/* What a small integer q stands for: scale (q - zero) - offset. */
typedef struct wm_scaling {
    float scale;
    float zero;
    float offset;
} wm_scaling;

static inline float wm_scale_code(wm_scaling by, uint8_t code)
{
    return by.scale * ((float)code - by.zero) - by.offset;
}

typedef struct wm_kernels {
    wm_decode_fn decode[WM_DTYPE_COUNT];
    wm_encode_fn encode[WM_DTYPE_COUNT];
    /* The count is a multiple of 8. */
    void (*sum_moments)(const float *values, size_t count, double origin, wm_sums *sums);
    void (*sum_gaps)(const float *a, const float *b, size_t count, wm_gaps *gaps);
    /* Writes little-endian F32. The count is a multiple of 32. */
    void (*scale_codes)(const uint8_t *codes, size_t count, const wm_scaling *by, uint8_t *out);
} wm_kernels;

typedef enum wm_tier {
    WM_TIER_SCALAR,
    WM_TIER_AVX2,
    WM_TIER_NEON
} wm_tier;

wm_tier wm_best_tier(void);
void wm_kernels_init(wm_kernels *kernels, wm_tier tier);

/* Each file of kernels calls them decode_NAME and encode_NAME, and installs them with these. */
#define INSTALL_DECODER(name) (kernels->decode[WM_DTYPE_##name] = decode_##name)
#define INSTALL_ENCODER(name) (kernels->encode[WM_DTYPE_##name] = encode_##name)
#define INSTALL(name) (INSTALL_DECODER(name), INSTALL_ENCODER(name))

void wm_install_floats(wm_kernels *kernels);
void wm_install_linear_decoders(wm_kernels *kernels);
void wm_install_codebook_decoders(wm_kernels *kernels);

void wm_install_encoders(wm_kernels *kernels);
void wm_install_sums(wm_kernels *kernels);

bool wm_cpu_has_avx2(void);
void wm_install_encoders_avx2(wm_kernels *kernels);
void wm_install_decoders_avx2(wm_kernels *kernels);
void wm_install_floats_avx2(wm_kernels *kernels);
void wm_install_sums_avx2(wm_kernels *kernels);

void wm_install_encoders_neon(wm_kernels *kernels);
void wm_install_decoders_neon(wm_kernels *kernels);
void wm_install_floats_neon(wm_kernels *kernels);

#endif
