/* A scan is a map-reduce over tensors, whose pieces depend only on their dtypes. Threads summarise
 * the pieces, and the summaries are merged in order. So a result is bit-identical whatever the
 * container, the location or the number of threads. */
#ifndef WM_CHECK_SCAN_H
#define WM_CHECK_SCAN_H

#include "catalog/report.h"
#include "dtype/convert.h"

typedef struct wm_scan_tile {
    const wm_kernels *kernels;
    const void *context; /* the scan's */
    uint64_t first;      /* the position of its first value in the tensor */
    size_t values;
    /* The second of each is the partner's, if there is one. */
    const wm_tensor *tensors[2];
    const uint8_t *data[2];
} wm_scan_tile;

/* The state of a job that reads values: verify, stats, hash or diff. */
typedef struct wm_survey {
    const wm_model *model;
    wm_scan_options options;
    wm_report *report;
    wm_error *error;
    wm_arena *arena;
    const wm_tensor **tensors; /* those that the globs match, in natural order */
    size_t count;
} wm_survey;

typedef struct wm_scan {
    const wm_tensor *const *tensors;
    const wm_tensor *const *partners; /* NULL, or for each tensor one with as many values */
    size_t count;
    size_t summary_size;
    /* On any thread. The summary starts as zeros. */
    void (*summarise)(const wm_scan_tile *piece, void *summary);
    /* Adds a summary to the total of its tensor. */
    void (*merge)(void *total, const void *summary);
    void *totals; /* for each tensor, of `summary_size` */
    /* In place of `totals`, gets each one in order, except for tensors without values. */
    wm_status (*take)(void *context, size_t position, const void *total);
    void *context;
    /* Optional. Gets the bytes of all the tensors, as in a wm_reading. */
    wm_stream_fn receive;
    void *receiver;
} wm_scan;

wm_status wm_scan_run(const wm_survey *survey, const wm_scan *scan);

/* Fails if a glob matches no tensor of either model. */
wm_status wm_check_globs(const wm_survey *survey, const wm_model *a, const wm_model *b);
wm_status wm_select_for_survey(wm_survey *survey);
void wm_warn_of_unknown_values(const wm_survey *survey, const wm_tensor *tensor);
/* Runs `job` for a public call: starts the survey, and finishes its report. */
wm_status wm_survey_run(const wm_model *model, const wm_scan_options *options,
                        wm_status (*job)(wm_survey *survey, const void *context),
                        const void *context, wm_report **report, wm_error *error);

/* ---- A piece as real numbers, a chunk at a time. A complex value is two of them. ---- */

enum {
    WM_CHUNK = 2048
};

size_t wm_scan_reals(const wm_scan_tile *piece);
/* Whether F32 holds every value of the dtype. */
bool wm_fits_float(wm_dtype dtype);
void wm_scan_floats(const wm_scan_tile *piece, size_t side, size_t first, size_t count, float *out);
void wm_scan_doubles(const wm_scan_tile *piece, size_t side, size_t first, size_t count,
                     double *out);

#endif
