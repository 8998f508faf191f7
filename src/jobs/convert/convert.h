/* A conversion resolves its options into a request, follows that request's route to some outputs,
 * and delivers them. Other jobs use the parts. */
#ifndef WM_CONVERT_CONVERT_H
#define WM_CONVERT_CONVERT_H

#include "convert/calibrating.h"
#include "output/writer.h"

/* The caller sets the report, any documents, and the start of the request. */
typedef struct wm_converting {
    wm_request request;
    wm_report *report;
    wm_output *documents; /* more files, which are claimed here and written by the caller */
    wm_outputs outputs;
    wm_calibrating calibrating;
    wm_guard *guard;
    wm_writer writer;
    wm_catalog draft;
} wm_converting;

/* Does all that comes before writing, and so makes every refusal that can be foreseen. */
wm_status wm_prepare_conversion(wm_converting *self, wm_error *error);
/* The caller then commits the guard, so that the files appear together, and ends calibrating. */
wm_status wm_write_conversion(wm_converting *self, wm_error *error);

/* Takes an empty draft through the route's passes, and appends the outputs. */
wm_status wm_follow_route(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                          wm_error *error);
/* The tensors of a conversion to GGUF, as a model that lives as long as `arena`. Without a `quant`
 * or a `size`, which here counts the tensors alone, they keep their precision. */
wm_status wm_preview_gguf(wm_arena *arena, const wm_model *model, const wm_convert_options *options,
                          const wm_model **preview, wm_error *error);
/* The same in full precision, with an MTP layer only if the GGUF `like` has one. */
wm_status wm_preview_like(wm_arena *arena, const wm_model *model, const wm_catalog *like,
                          const wm_model **preview, wm_error *error);

/* The same by the whole route, for a caller that writes the output in parts. An MTP layer that
 * would go to a file of its own is left out. */
wm_status wm_foresee_gguf(wm_arena *arena, const wm_model *model, wm_convert_options options,
                          const wm_output **output, const wm_model **foreseen, wm_error *error);

/* An output that is written, and not yet published, as a model that lives as long as `arena`. */
wm_status wm_open_written(wm_arena *arena, const wm_output *output, const wm_model **model,
                          wm_error *error);

/* Claims the files that are not kept, and marks for removal what an older output would leave. */
wm_status wm_claim_output(wm_output *output, wm_guard *guard, const wm_overwrite_policy *policy,
                          wm_error *error);
/* Claims all of a conversion's outputs, with a new guard. */
wm_status wm_claim_outputs(const wm_request *request, const wm_outputs *outputs, wm_report *report,
                           wm_guard **guard, wm_error *error);
double wm_bits_per_weight(const wm_catalog *catalog);
/* Puts their files and their diagnostics in the report. */
void wm_report_outputs(wm_report *report, const wm_outputs *outputs, bool written);

#endif
