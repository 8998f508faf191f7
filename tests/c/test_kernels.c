/* Every tier of kernels gives the scalar tier's bits, and that one rounds to nearest even. */
#include <math.h>

#include "base/bytes.h"
#include "check.h"
#include "dtype/convert.h"
#include "quantise/hessian.h"

static wm_kernels reference;
static wm_kernels best;

static void decoders_agree_on_every_pattern(void)
{
    /* Every 16-bit pattern, and so every 8-bit one, and then random bytes. */
    enum {
        SIZE = 4 << 16
    };
    uint8_t *in = (uint8_t *)memory_for(SIZE + 1) + 1;
    for (size_t i = 0; i < SIZE / 2; i++) {
        wm_store_le(in + 2 * i, 2, i < 65536 ? i : random_below(65536));
    }
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        if (!reference.decode[dtype]) {
            continue;
        }
        on_case("%s", wm_dtypes[dtype].name);
        size_t blocks = (size_t)SIZE / wm_dtypes[dtype].block_bytes - 3;
        size_t values = blocks * wm_dtypes[dtype].block_values;
        float *want = memory_for(4 * values);
        float *got = memory_for(4 * values);
        reference.decode[dtype](in, want, blocks);
        best.decode[dtype](in, got, blocks);
        for (size_t i = 0; i < values; i++) {
            /* Which NaN a sum of two gives is up to the compiler. */
            bool any_nan =
                wm_dtypes[dtype].class == WM_CLASS_BLOCKS && isnan(got[i]) && isnan(want[i]);
            CHECK(any_nan || wm_float_bits(got[i]) == wm_float_bits(want[i]));
        }
    }
}

static void encoders_agree_around_every_pattern(void)
{
    /* Each upper half, with the lower halves on and beside the ties of F16 and BF16. */
    static const uint16_t lows[] = {0,      1,      0x0FFF, 0x1000, 0x1001, 0x3000,
                                    0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xF000, 0xFFFF};
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        if (!reference.encode[dtype] || wm_dtypes[dtype].class != WM_CLASS_FLOAT) {
            continue;
        }
        on_case("%s", wm_dtypes[dtype].name);
        for (size_t i = 0; i < 65536 * COUNT_OF(lows); i++) {
            /* Twelve values take both the vector loop and its tail. */
            float in[12] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
            in[i % 11] =
                wm_float_from_bits((uint32_t)(i / COUNT_OF(lows)) << 16 | lows[i % COUNT_OF(lows)]);
            uint8_t want[sizeof in] = {0};
            uint8_t got[sizeof in] = {0};
            size_t blocks = COUNT_OF(in) / wm_dtypes[dtype].block_values;
            bool fits = reference.encode[dtype](in, want, blocks);
            CHECK_EQUAL(best.encode[dtype](in, got, blocks), fits);
            CHECK(!fits || memcmp(got, want, sizeof got) == 0);
        }
    }
}

static void block_encoders_agree(void)
{
    /* Runs of zeros, of equal values and of every magnitude, and a last group that is not full. */
    enum {
        COUNT = 256 * 300 + 96
    };
    float *values = memory_for(4 * COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        float noise = i / 32 % 7 ? (float)random_below(2001) - 1000 : (float)(i / 224 % 3) - 1;
        values[i] = ldexpf(noise, 4 - (int)(i / 512));
    }
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        if (!reference.encode[dtype] || wm_dtypes[dtype].class != WM_CLASS_BLOCKS) {
            continue;
        }
        on_case("%s", wm_dtypes[dtype].name);
        uint8_t *want = memory_for(2 * COUNT);
        uint8_t *got = memory_for(2 * COUNT);
        bool is_narrow = dtype == WM_DTYPE_NVFP4 || dtype == WM_DTYPE_FP4_G16;
        size_t skipped = is_narrow ? 3 * 512 : 0; /* they are too large for it */
        size_t blocks = (COUNT - skipped) / wm_dtypes[dtype].block_values;
        CHECK(reference.encode[dtype](values + skipped, want, blocks) &&
              best.encode[dtype](values + skipped, got, blocks));
        CHECK(memcmp(got, want, 2 * COUNT) == 0);
        float bad[256] = {[77] = NAN};
        CHECK(!reference.encode[dtype](bad, want, 256 / wm_dtypes[dtype].block_values));
        bad[77] = 1e30F;
        CHECK(!best.encode[dtype](bad, want, 256 / wm_dtypes[dtype].block_values));
    }
}

static float random_float(void)
{
    return ((float)random_below(20001) - 10000) / 7001;
}

static void fill_search(wm_search *search, float *weights, int round)
{
    *search = (wm_search){.row_count = 1 + (size_t)round % WM_SEARCH_ROWS,
                          .column_count = WM_SEARCH_COLUMNS,
                          .weights = weights,
                          .out_stride = 2 * WM_SEARCH_COLUMNS};
    for (size_t i = 0; i < COUNT_OF(search->values); i++) {
        float value = i / 32 % 7 ? random_float() : (float)(i / 224 % 3) - 1;
        search->values[i] = ldexpf(value, 8 - 3 * round);
    }
    for (size_t i = 0; i < WM_SEARCH_COLUMNS; i++) {
        weights[i] = ldexpf(1.1F, (int)random_below(30) - 23);
    }
}

static void searches_agree(void)
{
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        for (int round = 0; reference.search[dtype] && round < 16; round++) {
            on_case("%s, round %d", wm_dtypes[dtype].name, round);
            float weights[WM_SEARCH_COLUMNS];
            wm_search searches[2];
            uint8_t blocks[2][2 * WM_SEARCH_ROWS * WM_SEARCH_COLUMNS] = {{0}};
            fill_search(&searches[0], weights, round);
            searches[1] = searches[0];
            searches[0].out = blocks[0];
            searches[1].out = blocks[1];
            CHECK(reference.search[dtype](&searches[0]) && best.search[dtype](&searches[1]));
            CHECK(memcmp(blocks[0], blocks[1], sizeof blocks[0]) == 0);
        }
    }
}

enum {
    FED_ROWS = 37,
    FED_COLUMNS = 512,
    FED_PANELS = 2
};

/* The sum of the squared errors that a rounding leaves in the matrix's outputs. */
static double output_error(wm_dtype dtype, const float *values, const uint8_t *blocks,
                           wm_activations inputs)
{
    static float rounded[FED_ROWS * FED_COLUMNS];
    reference.decode[dtype](blocks, rounded, COUNT_OF(rounded) / wm_dtypes[dtype].block_values);
    double total = 0;
    for (size_t i = 0; i < (size_t)FED_ROWS * FED_PANELS * WM_PANEL; i++) {
        size_t first = i % FED_ROWS * FED_COLUMNS;
        double sum = 0;
        for (size_t c = 0; c < FED_COLUMNS; c++) {
            sum += (double)((rounded[first + c] - values[first + c]) *
                            *wm_at(inputs, i / FED_ROWS, c));
        }
        total += sum * sum;
    }
    return total;
}

/* Each type's codes must come back to their own columns, from the order that they are rounded in.
 * Inputs of zero tell nothing, and so give the rounding without feedback. */
static void check_feedback(bool is_dense)
{
    static float values[FED_ROWS * FED_COLUMNS];
    static wm_lanes channels[2][FED_PANELS * FED_COLUMNS];
    static wm_lanes carried[WM_PANEL_GROUP * (FED_COLUMNS + FED_PANELS * WM_PANEL)];
    static uint8_t blocks[3][2 * FED_ROWS * FED_COLUMNS];
    static wm_network networks[3];
    /* One factor serves the grids that have the same run, and a codebook or none. */
    wm_hessian factors[2 * WM_SEARCH_COLUMNS / 16][3] = {0};
    wm_activations inputs[3];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        values[i] = random_float();
        ((float *)channels[0])[i % (sizeof channels[0] / sizeof(float))] = random_float();
    }
    for (size_t i = 0; i < 3; i++) {
        inputs[i] = (wm_activations){channels[i / 2], FED_COLUMNS, FED_COLUMNS, FED_PANELS};
        networks[i].kernels = i ? best : reference;
        networks[i].threads = 1 + (unsigned)i;
    }
    for (wm_dtype dtype = 0; dtype < WM_DTYPE_COUNT; dtype++) {
        const wm_grid *grid = wm_grid_of(dtype);
        if (!reference.search[dtype]) {
            continue;
        }
        on_case("%s", wm_dtypes[dtype].name);
        wm_hessian *hessians = factors[grid->run / 16 * 2 - (grid->codebook ? 2 : 1)];
        for (size_t i = 0; i < 3; i++) {
            if (!hessians[i].columns) {
                CHECK_OK((is_dense ? wm_factor_dense : wm_factor_low_rank)(
                    &hessians[i], &networks[i], inputs[i], (wm_activations){0}, grid, &last_error));
            }
            CHECK(wm_round_rows(&hessians[i], &networks[i].kernels, dtype, values, FED_ROWS,
                                carried, blocks[i]));
        }
        CHECK(memcmp(blocks[0], blocks[1], sizeof blocks[0]) == 0);
        CHECK(output_error(dtype, values, blocks[1], inputs[0]) <
              0.5 * output_error(dtype, values, blocks[2], inputs[0]));
    }
    for (size_t i = 0; i < 3 * COUNT_OF(factors); i++) {
        wm_arena_free(&factors[i / 3][i % 3].arena);
    }
}

static void feedback_agrees_and_beats_none(void)
{
    check_feedback(false);
    check_feedback(true);
}

/* The sizes leave a part of a tile over each way, and a second block of depth. */
static void matrix_products_agree(void)
{
    enum {
        ROWS = 13,
        DEPTH = 1030,
        PANELS = 6
    };
    static float weights[ROWS][DEPTH + 3];
    static wm_lanes in[PANELS][DEPTH + 1];
    static wm_lanes out[2][PANELS][ROWS + 2];
    for (size_t i = 0; i < sizeof in / sizeof(float); i++) {
        ((float *)weights)[i % (sizeof weights / sizeof(float))] = random_float();
        ((float *)in)[i] = random_float();
    }
    for (size_t tier = 0; tier < 2; tier++) {
        wm_matmul job = {weights[0], DEPTH + 3,    ROWS,     DEPTH,  in[0],
                         DEPTH + 1,  out[tier][0], ROWS + 2, PANELS, false};
        (tier ? &best : &reference)->matmul(&job);
        job.accumulates = true;
        (tier ? &best : &reference)->matmul(&job);
    }
    for (size_t i = 0; i < (size_t)PANELS * (ROWS + 2) * WM_PANEL; i++) {
        size_t t = i % WM_PANEL;
        size_t row = i / WM_PANEL % (ROWS + 2);
        size_t panel = i / WM_PANEL / (ROWS + 2);
        double want = 0;
        for (size_t k = 0; row < ROWS && k < DEPTH; k++) {
            want += 2 * (double)weights[row][k] * (double)in[panel][k][t];
        }
        CHECK(out[0][panel][row][t] == out[1][panel][row][t]);
        CHECK(fabs((double)out[0][panel][row][t] - want) < 1e-3);
    }
}

/* The product is a little under half of the sum's last place, and a double cannot tell. */
static void each_term_is_rounded_once(void)
{
    for (size_t tier = 0; tier < 2; tier++) {
        const float weight = 1 + 0x1p-23F;
        wm_lanes in = {0x1p-24F - 0x1p-47F};
        wm_lanes out = {1 + 0x1p-23F};
        (tier ? &best : &reference)
            ->matmul(&(wm_matmul){&weight, 1, 1, 1, &in, 1, &out, 1, 1, true});
        CHECK(out[0] == 1 + 0x1p-23F);
    }
}

static void added_products_agree(void)
{
    enum {
        RANK = 5,
        COLUMNS = 37,
        STRIDE = 40
    };
    float left[WM_PRODUCT_ROWS * RANK];
    float right[RANK * STRIDE];
    for (size_t i = 0; i < COUNT_OF(right); i++) {
        left[i % COUNT_OF(left)] = random_float();
        right[i] = random_float();
    }
    for (size_t rows = 1; rows <= WM_PRODUCT_ROWS; rows++) {
        const wm_addend addend = {left, right, rows, RANK, COLUMNS, STRIDE, 0.3F};
        float values[2][WM_PRODUCT_ROWS * COLUMNS];
        for (size_t i = 0; i < COUNT_OF(values[0]); i++) {
            values[0][i] = values[1][i] = (float)(i % 3);
        }
        reference.add_product(&addend, values[0]);
        best.add_product(&addend, values[1]);
        for (size_t i = 0; i < rows * COLUMNS; i++) {
            double want = (double)(i % 3);
            for (size_t k = 0; k < RANK; k++) {
                want += 0.3 * (double)left[i / COLUMNS * RANK + k] *
                        (double)right[k * STRIDE + i % COLUMNS];
            }
            CHECK(values[0][i] == values[1][i] && fabs((double)values[0][i] - want) < 1e-4);
        }
    }
}

static void sums_agree(void)
{
    float values[2][512];
    for (size_t i = 0; i < 1024; i++) {
        values[i / 512][i % 512] = ldexpf((float)random_below(201) - 100, (int)random_below(40));
    }
    wm_sums sums[2];
    wm_gaps gaps[2];
    for (size_t tier = 0; tier < 2; tier++) {
        (tier ? &best : &reference)->sum_moments(values[0], 512, 3, &sums[tier]);
        (tier ? &best : &reference)->sum_gaps(values[0], values[1], 512, &gaps[tier]);
    }
    CHECK(sums[0].first == sums[1].first && sums[0].second == sums[1].second &&
          sums[0].least == sums[1].least && sums[0].most == sums[1].most &&
          sums[0].zeros == sums[1].zeros);
    CHECK(gaps[0].a_squares == gaps[1].a_squares && gaps[0].b_squares == gaps[1].b_squares &&
          gaps[0].squares == gaps[1].squares && gaps[0].largest == gaps[1].largest);
}

static void scaled_codes_agree(void)
{
    uint8_t codes[256];
    for (size_t i = 0; i < sizeof codes; i++) {
        codes[i] = (uint8_t)i;
    }
    /* None of these products is exact, so a fused multiply-add would differ. */
    const wm_scaling by = {0.1F, 7, 1.3F};
    uint8_t want[4 * sizeof codes];
    uint8_t got[sizeof want + 1];
    reference.scale_codes(codes, sizeof codes, &by, want);
    best.scale_codes(codes, sizeof codes, &by, got + 1);
    CHECK(memcmp(got + 1, want, sizeof want) == 0);
    CHECK(wm_load_float(want + (size_t)4 * 7) == -by.offset);
}

static float decoded(wm_dtype dtype, uint32_t code)
{
    uint8_t bytes[4];
    float values[4];
    wm_store_le(bytes, 4, code);
    reference.decode[dtype](bytes, values, 1);
    return values[0];
}

/* The code that a double casts to, or -1 if it does not fit. */
static int64_t encoded(wm_dtype dtype, double value, bool saturate)
{
    uint8_t in[32] = {0};
    uint8_t out[8] = {0};
    wm_store_le(in, 8, wm_double_bits(value));
    bool fits = wm_convert(&best, (wm_conversion){WM_DTYPE_F64, dtype, saturate}, in, out,
                           wm_dtypes[dtype].block_values);
    return fits ? (int64_t)wm_load64(out) : -1;
}

static void doubles_round_once_to_nearest_even(void)
{
    static const struct {
        wm_dtype dtype;
        uint32_t top_code;
        float largest;
        float least;
    } types[] = {
        {WM_DTYPE_F16, 0x7BFF, 65504, 0x1p-24F},
        {WM_DTYPE_BF16, 0x7F7F, 0x1.FEp127F, 0x1p-133F},
        {WM_DTYPE_F8_E4M3, 0x7E, 448, 0x1p-9F},
        {WM_DTYPE_F8_E5M2, 0x7B, 57344, 0x1p-16F},
        {WM_DTYPE_F8_E4M3FNUZ, 0x7F, 240, 0x1p-10F},
        {WM_DTYPE_F8_E5M2FNUZ, 0x7F, 57344, 0x1p-17F},
        {WM_DTYPE_F6_E2M3, 0x1F, 7.5F, 0.125F},
        {WM_DTYPE_F6_E3M2, 0x1F, 28, 0.0625F},
        {WM_DTYPE_F4, 7, 6, 0.5F},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        wm_dtype dtype = types[i].dtype;
        on_case("%s", wm_dtypes[dtype].name);
        CHECK(decoded(dtype, 1) == types[i].least &&
              decoded(dtype, types[i].top_code) == types[i].largest);
        for (uint32_t code = 0; code < types[i].top_code; code++) {
            double tie = ((double)decoded(dtype, code) + decoded(dtype, code + 1)) / 2;
            CHECK_EQUAL(encoded(dtype, decoded(dtype, code), false), code);
            CHECK_EQUAL(encoded(dtype, nextafter(tie, 0), false), code);
            CHECK_EQUAL(encoded(dtype, tie, false), code + code % 2);
            CHECK_EQUAL(encoded(dtype, nextafter(tie, INFINITY), false), code + 1);
        }
        CHECK_EQUAL(encoded(dtype, 2.0 * types[i].largest, false), -1);
        CHECK_EQUAL(encoded(dtype, 1e300, true), types[i].top_code);
    }
    CHECK_EQUAL(encoded(WM_DTYPE_F32, 1e39, false), -1);
    CHECK_EQUAL(encoded(WM_DTYPE_F16, -INFINITY, false), 0xFC00);
    CHECK_EQUAL(encoded(WM_DTYPE_F8_E4M3, INFINITY, false), -1);
    CHECK_EQUAL(encoded(WM_DTYPE_F4, NAN, true), -1);
    CHECK_EQUAL(encoded(WM_DTYPE_F8_E8M0, -1, false), -1);
    for (uint32_t code = 0; code < 256; code++) {
        CHECK_EQUAL(encoded(WM_DTYPE_F8_E8M0, decoded(WM_DTYPE_F8_E8M0, code), false), code);
    }
}

static void large_integers_round_once(void)
{
    /* One above a tie of BF16, by less than a double can hold. */
    uint8_t in[8];
    uint8_t out[2];
    wm_store_le(in, 8, ((uint64_t)1 << 62) + ((uint64_t)1 << 54) + 1);
    CHECK(wm_convert(&best, (wm_conversion){WM_DTYPE_I64, WM_DTYPE_BF16, false}, in, out, 1));
    CHECK(decoded(WM_DTYPE_BF16, wm_load16(out)) == 0x1.02p62F);
}

static void every_tier_gives_the_same_sha256(void)
{
    wm_kernels kernels;
    wm_kernels_init(&kernels, wm_best_tier());
    uint8_t blocks[5 * WM_SHA256_BLOCK + 1];
    for (size_t i = 0; i < sizeof blocks; i++) {
        blocks[i] = (uint8_t)random_below(256);
    }
    wm_sha256 plain;
    wm_sha256_start(&plain);
    wm_sha256 fast = plain;
    wm_sha256_compress(plain.state, blocks + 1, 5);
    kernels.compress_sha256(fast.state, blocks + 1, 5);
    CHECK(memcmp(plain.state, fast.state, sizeof plain.state) == 0);
}

void run_tests(void)
{
    RUN(every_tier_gives_the_same_sha256);
    wm_kernels_init(&reference, WM_TIER_SCALAR);
    wm_kernels_init(&best, wm_best_tier());
#if defined(__AARCH64EL__)
    CHECK(best.decode[WM_DTYPE_Q4_K] != reference.decode[WM_DTYPE_Q4_K]);
#endif
    RUN(sums_agree);
    RUN(scaled_codes_agree);
    RUN(decoders_agree_on_every_pattern);
    RUN(encoders_agree_around_every_pattern);
    RUN(block_encoders_agree);
    RUN(searches_agree);
    RUN(feedback_agrees_and_beats_none);
    RUN(matrix_products_agree);
    RUN(each_term_is_rounded_once);
    RUN(added_products_agree);
    RUN(doubles_round_once_to_nearest_even);
    RUN(large_integers_round_once);
    if (wm_best_tier() == WM_TIER_AVX512) {
        /* AVX-512 has just given the scalar tier's bits for these inputs, and is far quicker. */
        reference = best;
        wm_kernels_init(&best, WM_TIER_AVX2);
        RUN(block_encoders_agree);
        RUN(searches_agree);
        RUN(feedback_agrees_and_beats_none);
        RUN(matrix_products_agree);
        RUN(added_products_agree);
    }
}
