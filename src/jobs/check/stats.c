/* Each chunk's sums are taken in doubles, shifted by one of its values, and chunks are merged by
 * Chan's parallel variance formula. So a large mean does not cause cancellation. */
#include "check/stats.h"

#include <math.h>

#include "base/checked.h"
#include "check/layout.h"

static void merge(void *total, const void *summary)
{
    wm_stats *a = total;
    const wm_stats *b = summary;
    if (b->count) {
        double step = b->mean - a->mean;
        double share = (double)b->count / (double)(a->count + b->count);
        a->m2 += b->m2 + (a->count ? step * step * share * (double)a->count : 0);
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
    double m2 = isinf(sums->second) ? sums->second : sums->second - sums->first * mean;
    merge(stats, &(wm_stats){count, origin + mean, m2 > 0 ? m2 : 0, sums->least, sums->most,
                             sums->zeros, 0, 0});
}

/* The fast path, in F32. False if the chunk needs the F64 path. */
static bool add_f32(const wm_scan_tile *piece, size_t first, size_t count, wm_stats *stats)
{
    _Alignas(32) float values[WM_CHUNK];
    wm_sums sums;
    if (count % 8 || !wm_fits_float(piece->tensors[0]->dtype)) {
        return false;
    }
    wm_scan_floats(piece, 0, first, count, values);
    piece->kernels->sum_moments(values, count, values[0], &sums);
    if (!isfinite(sums.second)) {
        return false;
    }
    take_sums(stats, count, values[0], &sums);
    return true;
}

static void add_f64(const wm_scan_tile *piece, size_t first, size_t count, wm_stats *stats)
{
    double values[WM_CHUNK];
    wm_scan_doubles(piece, 0, first, count, values);
    wm_sums sums = {.least = HUGE_VAL, .most = -HUGE_VAL};
    size_t finite = 0;
    double origin = 0;
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        if (!isfinite(value)) {
            if (isnan(value)) {
                stats->nans++;
            } else {
                stats->infinities++;
            }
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

static void summarise(const wm_scan_tile *piece, void *summary)
{
    size_t reals = piece->tensors[0]->dtype == WM_DTYPE_UNKNOWN ? 0 : wm_scan_reals(piece);
    for (size_t at = 0; at < reals; at += WM_CHUNK) {
        size_t count = (size_t)wm_min(WM_CHUNK, reals - at);
        if (!add_f32(piece, at, count, summary)) {
            add_f64(piece, at, count, summary);
        }
    }
}

wm_status wm_stats_start(const wm_survey *survey, wm_stats_table *table)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->tensors[i]->dtype == WM_DTYPE_UNKNOWN) {
            wm_warn_of_unknown_values(survey, survey->tensors[i]);
        }
    }
    table->stats = ARENA_ARRAY(survey->arena, wm_stats, survey->count);
    table->is_done = ARENA_ARRAY(survey->arena, bool, survey->count);
    TRY_ALLOC(table->stats && table->is_done, survey->error);
    return WM_STATUS_OK;
}

static wm_status scan_layout(const wm_survey *survey, wm_stats_table *table,
                             const wm_layout *layout, wm_stream_fn receive, void *receiver)
{
    wm_stats *found = ARENA_ARRAY(survey->arena, wm_stats, layout->tensors.count);
    TRY(wm_scan_run(survey, &(wm_scan){.tensors = layout->tensors.items,
                                       .count = layout->tensors.count,
                                       .summary_size = sizeof *found,
                                       .summarise = summarise,
                                       .merge = merge,
                                       .totals = found,
                                       .receive = receive,
                                       .receiver = receiver}));
    for (size_t i = 0; i < layout->tensors.count; i++) {
        size_t position = layout->positions.items[i];
        if (position != WM_NO_TENSOR) {
            table->stats[position] = found[i];
            table->is_done[position] = true;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_stats_of_file(const wm_survey *survey, wm_stats_table *table, wm_source *file,
                           wm_stream_fn receive, void *receiver)
{
    wm_layout layout = {0};
    TRY(wm_lay_out_file(survey, file, &layout));
    return scan_layout(survey, table, &layout, receive, receiver);
}

wm_status wm_stats_finish(const wm_survey *survey, wm_stats_table *table)
{
    wm_layout rest = {0};
    for (size_t i = 0; i < survey->count; i++) {
        if (!table->is_done[i]) {
            TRY(wm_layout_add(survey, &rest, survey->tensors[i], i));
        }
    }
    return scan_layout(survey, table, &rest, NULL, NULL);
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
    wm_stats_table table;
    TRY(wm_select_for_survey(survey));
    TRY(wm_stats_start(survey, &table));
    TRY(wm_stats_finish(survey, &table));
    wm_list rows = {0};
    for (size_t i = 0; i < survey->count; i++) {
        const wm_tensor *tensor = survey->tensors[i];
        const wm_stats *stats = &table.stats[i];
        bool known = tensor->dtype != WM_DTYPE_UNKNOWN;
        wm_value row = RECORD(
            report, {"name", wm_name_value(tensor->name)},
            {"dtype", wm_name_value(wm_tensor_dtype_name(tensor))},
            {"shape", wm_report_shape(report, tensor)},
            {"min", real_if(stats->count, stats->least)},
            {"max", real_if(stats->count, stats->most)},
            {"mean", real_if(stats->count, stats->mean)},
            {"std", real_if(stats->count, sqrt(stats->m2 / (double)wm_max(stats->count, 1)))},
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
