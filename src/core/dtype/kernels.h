/* The table of kernels. It is filled with plain C, and each faster tier then overwrites the
 * entries that it has. Every tier gives the same bits. No kernel needs aligned data. */
#ifndef WM_DTYPE_KERNELS_H
#define WM_DTYPE_KERNELS_H

#include "base/sha256.h"
#include "dtype/dtype.h"
#include "dtype/matmul.h"

#ifdef _MSC_VER
#define ALWAYS_INLINE static __forceinline
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif

/* Chosen by the compiler's macros, since one build can be for several architectures. */
#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define WM_HAVE_AVX2
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define WM_HAVE_NEON
#endif

typedef void (*wm_decode_fn)(const uint8_t *in, float *out, size_t blocks);
/* False if a value does not fit the type; the output is then unspecified. */
typedef bool (*wm_encode_fn)(const float *in, uint8_t *out, size_t blocks);

enum {
    WM_SEARCH_ROWS = 16,
    WM_SEARCH_COLUMNS = 256,
    WM_FEEDBACK_STEP = 32,
    WM_PRODUCT_ROWS = 4
};

/* The next columns of some rows, to be encoded with the least weighted error. */
typedef struct wm_search {
    float values[WM_SEARCH_ROWS * WM_SEARCH_COLUMNS]; /* a row has WM_SEARCH_COLUMNS places */
    size_t row_count;                                 /* the other rows must be finite */
    size_t column_count;                              /* whole blocks */
    const float *weights; /* of each column's squared error; above zero */
    /* NULL, or for each place the column that its value is from. A run's values stay together, and
     * a codebook's octets keep their order. */
    const uint8_t *order;
    uint8_t *out;
    size_t out_stride;
} wm_search;

/* False if a value does not fit the type. */
typedef bool (*wm_search_fn)(wm_search *search);

/* GPTQ's error feedback for a search's columns, by the LDL factor of a Hessian. Each value is
 * rounded so as to cancel the errors that are carried into its column. The columns go in steps of
 * WM_FEEDBACK_STEP.
 *
 * For a Hessian D + UU', U' times the errors is carried. For a dense one it is the errors. */
typedef struct wm_feedback {
    void (*matmul)(const wm_matmul *job);
    size_t rank;            /* of U; or for a dense one, the columns before the search's */
    size_t stride;          /* of the gains, and of what is carried */
    const float *gains;     /* for each column, whose value moves by -gains . carried */
    const float *loads;     /* for each step, its rows of U, transposed; NULL for a dense one */
    const float *couplings; /* for each column, the gain of each earlier error of its step */
    wm_lanes *carried;      /* for each search */
} wm_feedback;

/* scale * left right, for at most WM_PRODUCT_ROWS rows. */
typedef struct wm_addend {
    const float *left;  /* `rank` to a row */
    const float *right; /* `stride` to a row */
    size_t rows;
    size_t rank;
    size_t columns;
    size_t stride;
    float scale;
} wm_addend;

typedef struct wm_sums {
    double first;  /* the sum of the differences from an origin */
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
    wm_search_fn search[WM_DTYPE_COUNT];
    /* WM_PANEL_GROUP searches of the same columns. */
    bool (*search_with_feedback)(wm_dtype dtype, wm_search *searches, const wm_feedback *feedback);
    /* `values` has WM_PRODUCT_ROWS rows of the addend's columns. */
    void (*add_product)(const wm_addend *addend, float *values);
    /* The count is a multiple of 8. */
    void (*sum_moments)(const float *values, size_t count, double origin, wm_sums *sums);
    void (*sum_gaps)(const float *a, const float *b, size_t count, wm_gaps *gaps);
    /* Writes little-endian F32. The count is a multiple of 32. */
    void (*scale_codes)(const uint8_t *codes, size_t count, const wm_scaling *by, uint8_t *out);
    void (*matmul)(const wm_matmul *job);
    wm_sha256_fn compress_sha256;
} wm_kernels;

typedef enum wm_tier {
    WM_TIER_SCALAR,
    WM_TIER_AVX2,
    WM_TIER_AVX512, /* AVX2, with wider block encoders and matrix kernel */
    WM_TIER_NEON
} wm_tier;

wm_tier wm_best_tier(void);
void wm_kernels_init(wm_kernels *kernels, wm_tier tier);
/* A digest that has been started, on the best tier. */
wm_sha256 wm_fastest_sha256(void);

/* Each file of kernels calls them decode_NAME and encode_NAME, and installs them with these. */
#define INSTALL_DECODER(name) (kernels->decode[WM_DTYPE_##name] = decode_##name)
#define INSTALL_ENCODER(name) (kernels->encode[WM_DTYPE_##name] = encode_##name)
#define INSTALL(name) (INSTALL_DECODER(name), INSTALL_ENCODER(name))

void wm_install_floats(wm_kernels *kernels);
void wm_install_linear_decoders(wm_kernels *kernels);
void wm_install_codebook_decoders(wm_kernels *kernels);
void wm_install_group_decoders(wm_kernels *kernels);

void wm_install_encoders(wm_kernels *kernels);
void wm_install_sums(wm_kernels *kernels);
void wm_install_matmul(wm_kernels *kernels);

wm_tier wm_x86_tier(void);
bool wm_x86_has_sha(void);
void wm_install_sha256_x86(wm_kernels *kernels);
void wm_install_encoders_avx512(wm_kernels *kernels);
void wm_install_encoders_avx2(wm_kernels *kernels);
void wm_install_decoders_avx2(wm_kernels *kernels);
void wm_install_floats_avx2(wm_kernels *kernels);
void wm_install_sums_avx2(wm_kernels *kernels);
void wm_install_matmul_avx2(wm_kernels *kernels);
void wm_install_matmul_avx512(wm_kernels *kernels);

void wm_install_encoders_neon(wm_kernels *kernels);
void wm_install_decoders_neon(wm_kernels *kernels);
void wm_install_floats_neon(wm_kernels *kernels);
void wm_install_matmul_neon(wm_kernels *kernels);
void wm_install_sha256_neon(wm_kernels *kernels);

#endif
