/* Measures the distance between two tensors' values. */
#include "check/distance.h"

#include <math.h>

#include "base/checked.h"

bool wm_can_compare(const wm_tensor *a, const wm_tensor *b)
{
    if (a->dtype == WM_DTYPE_UNKNOWN || b->dtype == WM_DTYPE_UNKNOWN) {
        return a->bytes == b->bytes &&
               strcmp(wm_tensor_dtype_name(a), wm_tensor_dtype_name(b)) == 0;
    }
    return (wm_dtypes[a->dtype].class == WM_CLASS_COMPLEX) ==
           (wm_dtypes[b->dtype].class == WM_CLASS_COMPLEX);
}

void wm_distance_merge(void *total, const void *summary)
{
    wm_distance *a = total;
    const wm_distance *b = summary;
    a->gaps.a_squares += b->gaps.a_squares;
    a->gaps.b_squares += b->gaps.b_squares;
    a->gaps.squares += b->gaps.squares;
    a->gaps.largest = a->gaps.largest > b->gaps.largest ? a->gaps.largest : b->gaps.largest;
    a->count += b->count;
}

/* The fast path, in F32. False if the chunk needs the F64 path. */
static bool measure_f32(const wm_scan_tile *piece, size_t first, size_t count, wm_gaps *gaps)
{
    _Alignas(32) float values[2][WM_CHUNK];
    if (count % 8 || !wm_fits_float(piece->tensors[0]->dtype) ||
        !wm_fits_float(piece->tensors[1]->dtype)) {
        return false;
    }
    wm_scan_floats(piece, 0, first, count, values[0]);
    wm_scan_floats(piece, 1, first, count, values[1]);
    piece->kernels->sum_gaps(values[0], values[1], count, gaps);
    return isfinite(gaps->squares);
}

/* The rounding error of converting a 64-bit integer to a double. */
static double residue(const wm_scan_tile *piece, size_t side, size_t index, double rounded)
{
    wm_dtype dtype = piece->tensors[side]->dtype;
    if (dtype != WM_DTYPE_I64 && dtype != WM_DTYPE_U64) {
        return 0;
    }
    uint64_t magnitude = fabs(rounded) < 0x1p64 ? (uint64_t)fabs(rounded) : 0;
    return (double)(int64_t)(wm_load64(piece->data[side] + 8 * index) -
                             (rounded < 0 ? 0 - magnitude : magnitude));
}

static void measure_f64(const wm_scan_tile *piece, size_t first, size_t count, wm_gaps *gaps)
{
    double values[2][WM_CHUNK];
    wm_scan_doubles(piece, 0, first, count, values[0]);
    wm_scan_doubles(piece, 1, first, count, values[1]);
    *gaps = (wm_gaps){0};
    for (size_t i = 0; i < count; i++) {
        double a = values[0][i];
        double b = values[1][i];
        double gap = a == b || (isnan(a) && isnan(b)) ? 0 : HUGE_VAL;
        if (isfinite(a) && isfinite(b)) {
            gap = fabs(a - b + (residue(piece, 0, first + i, a) - residue(piece, 1, first + i, b)));
            gaps->a_squares += a * a;
            gaps->b_squares += b * b;
        }
        gaps->squares += gap * gap;
        gaps->largest = gap > gaps->largest ? gap : gaps->largest;
    }
}

static void summarise(const wm_scan_tile *piece, void *summary)
{
    if (piece->tensors[0]->dtype == WM_DTYPE_UNKNOWN) {
        ((wm_distance *)summary)->gaps.largest =
            memcmp(piece->data[0], piece->data[1], piece->values) == 0 ? 0 : HUGE_VAL;
        return;
    }
    size_t reals = wm_scan_reals(piece);
    for (size_t at = 0; at < reals; at += WM_CHUNK) {
        size_t count = (size_t)wm_min(WM_CHUNK, reals - at);
        wm_distance chunk = {.count = count};
        if (!measure_f32(piece, at, count, &chunk.gaps)) {
            measure_f64(piece, at, count, &chunk.gaps);
        }
        wm_distance_merge(summary, &chunk);
    }
}

wm_status wm_measure_distances(const wm_survey *survey, const wm_tensor *const *tensors,
                               const wm_tensor *const *partners, size_t count,
                               wm_distance *distances)
{
    return wm_scan_run(survey, &(wm_scan){.tensors = tensors,
                                          .partners = partners,
                                          .count = count,
                                          .summary_size = sizeof(wm_distance),
                                          .summarise = summarise,
                                          .merge = wm_distance_merge,
                                          .totals = distances});
}

wm_value wm_distance_largest(const wm_distance *distance)
{
    return distance->count ? wm_float_value(distance->gaps.largest) : (wm_value){0};
}

wm_value wm_distance_rms(const wm_distance *distance)
{
    return distance->count ? wm_float_value(sqrt(distance->gaps.squares / (double)distance->count))
                           : (wm_value){0};
}

wm_value wm_distance_relative(const wm_distance *distance)
{
    if (!(distance->gaps.a_squares > 0)) {
        return (wm_value){0};
    }
    return wm_float_value(sqrt(distance->gaps.squares / distance->gaps.a_squares));
}

/* 1 - cosine similarity. Using the squared differences avoids cancellation for close tensors. */
wm_value wm_distance_cosine(const wm_distance *distance)
{
    double a = sqrt(distance->gaps.a_squares);
    double b = sqrt(distance->gaps.b_squares);
    double result =
        a * b > 0 ? (distance->gaps.squares - (a - b) * (a - b)) / (2 * a * b) : HUGE_VAL;
    return isfinite(result) ? wm_float_value(result < 0 ? 0 : result) : (wm_value){0};
}
