/* A conversion's part in the estimate and in --calibrate. Where it has neither, these do nothing.
 */
#ifndef WM_CONVERT_CALIBRATING_H
#define WM_CONVERT_CALIBRATING_H

#include "convert/outputs.h"
#include "output/checkpoint.h"

/* The caller sets the first four. */
typedef struct wm_calibrating {
    const wm_request *request;
    const wm_outputs *outputs;
    wm_report *report;
    wm_error *error;

    wm_calibration *calibration; /* or NULL */
    wm_rounded_output *variants;
    wm_writer *writer;
    wm_checkpoint checkpoint;
    double seconds; /* as forecast */
    wm_members result;
} wm_calibrating;

/* Refuses a job that would not fit its memory. */
wm_status wm_plan_calibrating(wm_calibrating *self);
/* In place of writing, for a job with --size. *sensitivities is in `arena`, or NULL if the model
 * has no divergence to go by. */
wm_status wm_measure_for_sizes(wm_calibrating *self, wm_arena *arena, const double **sensitivities);
/* Writes the matrices, ahead of the writer. */
wm_status wm_write_calibrated(wm_calibrating *self, wm_writer *writer);
/* Measures the finished files, before they are published. */
wm_status wm_prove_calibrated(wm_calibrating *self);
void wm_report_calibrating(const wm_calibrating *self);
/* Keeps the work so far if a job that ended with this status may get further next time. */
void wm_end_calibrating(wm_calibrating *self, wm_status status);

/* ---- Shared by its files ---- */

/* `forecast` is NULL but for the first. */
void wm_tell_stage(const wm_calibrating *self, const char *label, const char *forecast);
/* A key that changes with all that the outputs' bytes depend on. */
wm_status wm_fingerprint(const wm_calibrating *self, uint64_t *key);

#endif
