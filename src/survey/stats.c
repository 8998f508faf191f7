/* Sums are taken in doubles, about a value of the chunk, and chunks are joined by Chan's formula.
 * So a large mean costs the deviation no digits. */
#include "survey/stats.h"

#include <math.h>

#include "base/checked.h"

static void merge(void *total, const void *summary)
{
    wm_stats *a = total;
    const wm_stats *b = summary;
    if (b->count) {
        double step = b->mean - a->mean;
        double share = (double)b->count / (double)(a->count + b->count);
        a->spread += b->spread + (a->count ? step * step * share * (double)a->count : 0);
        a->mean += step * share;
        a->least = a->count && a->least < b->least ? a->least : b->least;
        a->most = a->count && a->most > b->most ? a->most : b->most;
    }
    a->count += b->count;
    a->zeros += b->zeros;
    a->nans += b->nans;
    a->infinities += b->infinities;
}

static void take_sums(wm_stats *stats, size_t count, double origin, const wm_sums *sums)
{
    double mean = sums->first / (double)count;
    double spread = isinf(sums->second) ? sums->second : sums->second - sums->first * mean;
    merge(stats, &(wm_stats){count, origin + mean, spread > 0 ? spread : 0, sums->least, sums->most,
                             sums->zeros, 0, 0});
}

/* False if the chunk needs the careful way. */
static bool add_quickly(const wm_piece *piece, size_t first, size_t count, wm_stats *stats)
{
    _Alignas(32) float values[WM_CHUNK];
    wm_sums sums;
    if (count % 8 || !wm_fits_float(piece->tensors[0]->dtype)) {
        return false;
    }
    wm_piece_floats(piece, 0, first, count, values);
    piece->kernels->sum_moments(values, count, values[0], &sums);
    if (!isfinite(sums.second)) {
        return false;
    }
    take_sums(stats, count, values[0], &sums);
    return true;
}

static void add_carefully(const wm_piece *piece, size_t first, size_t count, wm_stats *stats)
{
    double values[WM_CHUNK];
    wm_piece_doubles(piece, 0, first, count, values);
    wm_sums sums = {.least = HUGE_VAL, .most = -HUGE_VAL};
    size_t finite = 0;
    double origin = 0;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (!isfinite(value)) {
            ++*(isnan(value) ? &stats->nans : &stats->infinities);
            continue;
        }
        origin = finite++ ? origin : value;
        sums.first += value - origin;
        sums.second += (value - origin) * (value - origin);
        sums.least = value < sums.least ? value : sums.least;
        sums.most = value > sums.most ? value : sums.most;
        sums.zeros += value == 0;
    }
    if (finite) {
        take_sums(stats, finite, origin, &sums);
    }
}

static void summarise(const wm_piece *piece, void *summary)
{
    size_t reals = piece->tensors[0]->dtype == WM_DTYPE_UNKNOWN ? 0 : wm_piece_reals(piece);
    for (size_t at = 0; at < reals; at += WM_CHUNK) {
        size_t count = (size_t)wm_min(WM_CHUNK, reals - at);
        if (!add_quickly(piece, at, count, summary)) {
            add_carefully(piece, at, count, summary);
        }
    }
}

wm_status wm_gather_stats(const wm_survey *survey, wm_stats **stats)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->tensors[i]->dtype == WM_DTYPE_UNKNOWN) {
            wm_report_warn(survey->report,
                           "%s has the unknown dtype %s, so its values were not examined",
                           survey->tensors[i]->name, wm_tensor_dtype_name(survey->tensors[i]));
        }
    }
    *stats = ARENA_ARRAY(survey->arena, wm_stats, survey->count);
    return wm_scan_run(survey, &(wm_scan){survey->tensors, NULL, survey->count, sizeof **stats,
                                          summarise, merge, *stats});
}

static wm_value real_if(bool known, double real)
{
    return known ? wm_float_value(real) : (wm_value){0};
}

static wm_value count_if(bool known, uint64_t count)
{
    return known ? wm_uint_value(count) : (wm_value){0};
}

static wm_status run(wm_survey *survey, const void *context)
{
    (void)context;
    wm_report *report = survey->report;
    wm_stats *all;
    TRY(wm_select_for_survey(survey));
    TRY(wm_gather_stats(survey, &all));
    wm_list rows = {0};
    for (size_t i = 0; i < survey->count; i++) {
        const wm_tensor *tensor = survey->tensors[i];
        const wm_stats *stats = &all[i];
        bool known = tensor->dtype != WM_DTYPE_UNKNOWN;
        wm_value row = RECORD(
            report, {"name", wm_name_value(tensor->name)},
            {"dtype", wm_name_value(wm_tensor_dtype_name(tensor))},
            {"shape", wm_report_shape(report, tensor)},
            {"min", real_if(stats->count, stats->least)},
            {"max", real_if(stats->count, stats->most)},
            {"mean", real_if(stats->count, stats->mean)},
            {"std", real_if(stats->count, sqrt(stats->spread / (double)wm_max(stats->count, 1)))},
            {"zeros", count_if(known, stats->zeros)}, {"nans", count_if(known, stats->nans)},
            {"infinities", count_if(known, stats->infinities)});
        wm_report_push(report, &rows, row);
    }
    wm_report_set(report, "tensors", wm_list_value(&rows));
    return WM_STATUS_OK;
}

wm_status wm_model_stats(const wm_model *model, const wm_scan_options *options, wm_report **report,
                         wm_error *error)
{
    return wm_survey_run(model, options, run, NULL, report, error);
}
