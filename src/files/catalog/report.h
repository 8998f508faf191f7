/* A report is the result of a job, as a tree of values. Out of memory is a sticky error, which
 * wm_report_finish() returns. */
#ifndef WM_CATALOG_REPORT_H
#define WM_CATALOG_REPORT_H

#include "catalog/model.h"

typedef VECTOR(wm_value) wm_list;

struct wm_report {
    wm_owner owner;
    wm_members members;
    wm_list diagnostics;
    wm_list warnings; /* the diagnostics' messages, except notes */
    bool writes;      /* the job can write files, so it says which were replaced and removed */
    wm_list replaced;
    wm_list removed;
    wm_store_warning_reader store_warnings; /* of the model's store */
    wm_value value;
    bool failed;
};

/* The report keeps the model alive, so it can refer to the model's names. Even if this fails,
 * the job ends with wm_report_finish(). */
wm_status wm_report_start(const wm_model *model, wm_report **report, wm_error *error);
/* The same, for a job on a tensor of that owner. */
wm_status wm_report_start_on(wm_owner *subject, wm_report **report, wm_error *error);
/* Ends a job that gave `status`: hands the report to `result`, or releases it. Both may be NULL. */
wm_status wm_report_finish(wm_report *report, wm_status status, wm_report **result,
                           wm_error *error);

static inline wm_arena *wm_report_arena(wm_report *report)
{
    return &report->owner.arena;
}

void wm_report_set(wm_report *report, const char *key, wm_value value);
void wm_report_push(wm_report *report, wm_list *list, wm_value value);
/* Appends a message, reworded for the caller's interface. */
void wm_report_push_message(wm_report *report, wm_list *list, wm_value message);
/* As wm_catalog_diagnose(), for a note or a warning of a job that has no catalog. */
void wm_report_diagnose(wm_report *report, wm_code code, const char *format, ...) WM_PRINTF(3, 4);
/* Copies diagnostics into the report. */
void wm_report_repeat(wm_report *report, const wm_diagnostic *recorded, size_t count);
/* A string, in the report's memory. */
wm_value wm_report_format(wm_report *report, const char *format, ...) WM_PRINTF(2, 3);
wm_value wm_report_shape(wm_report *report, const wm_tensor *tensor);

/* An object of the members given, as in RECORD(report, {"name", name}, {"size", size}). */
#define RECORD(report, ...)                                    \
    wm_report_record(report, (const wm_member[]){__VA_ARGS__}, \
                     sizeof((const wm_member[]){__VA_ARGS__}) / sizeof(wm_member))
wm_value wm_report_record(wm_report *report, const wm_member *members, size_t count);

static inline wm_value wm_list_value(const wm_list *list)
{
    return wm_array_value(list->items, list->count);
}

/* Reserves the memory that finishing the report needs. The guard calls it before changing a file,
 * since a job must not fail afterwards. */
wm_status wm_report_reserve(wm_report *report, wm_error *error);

#endif
