/* Runs a calibration for a conversion's variants, with its forecast, stages and checkpoints. */
#include "convert/calibrating.h"

#include <stdio.h>

#include "convert/runtime.h"

static uint32_t layer_count(const wm_calibrating *self)
{
    const wm_hparams *hp = &self->calibration->network.config.hparams;
    return hp->layer_count + hp->decoder_layer_count;
}

wm_status wm_plan_calibrating(wm_calibrating *self)
{
    const wm_request *request = self->request;
    wm_arena *arena = wm_report_arena(self->report);
    size_t streams = 0;
    self->variants = ARENA_ARRAY(arena, wm_rounded_output, request->variants.count);
    TRY_ALLOC(self->variants, self->error);
    for (size_t i = 0; i < request->variants.count && i < self->outputs->count; i++) {
        const wm_output *output = self->outputs->items[i];
        self->variants[i].files = output->staging ? &output->staging->files : &output->files;
        self->variants[i].factors = output->quantising.factors;
        if (output->quantising.calibration) {
            self->calibration = output->quantising.calibration;
            self->variants[i].stream = request->calibrates ? ++streams : 0;
        }
    }
    wm_catalog *noted = &self->outputs->items[0]->catalog;
    if (!self->calibration && request->calibrates) {
        return wm_catalog_diagnose(noted, WM_CODE_IDLE_OPTION, self->error,
                                   "--calibrate has nothing to round: floats, Q8_0 and tensors "
                                   "that keep their type gain nothing by it");
    }
    if (!self->calibration) {
        return WM_STATUS_OK;
    }
    TRY(wm_plan_calibration(self->calibration, streams, noted, self->error));
    if (!request->calibrates) {
        return WM_STATUS_OK;
    }
    const wm_forecast *forecast = &self->calibration->forecast;
    double operations =
        forecast->operations + (request->has_sizes ? forecast->sizing_operations : 0);
    TRY(wm_forecast_seconds(&self->calibration->network, operations, &self->seconds, self->error));
    TRY_ALLOC(
        VECTOR_PUSH(arena, &self->result, (wm_member){"tokens", wm_uint_value(forecast->tokens)}) &&
            VECTOR_PUSH(arena, &self->result,
                        (wm_member){"memory_bytes", wm_uint_value(forecast->bytes)}) &&
            VECTOR_PUSH(arena, &self->result,
                        (wm_member){"seconds", wm_float_value(self->seconds)}),
        self->error);
    return WM_STATUS_OK;
}

/* ---- Stages ---- */

void wm_tell_stage(const wm_calibrating *self, const char *label, const char *forecast)
{
    const wm_convert_options *options = &self->request->options;
    if (options->stage) {
        options->stage(options->progress_context, label, forecast);
    }
}

typedef struct stage_label {
    char text[40];
} stage_label;

static stage_label label_after(const wm_calibrating *self, uint32_t layers_done)
{
    stage_label label = {"the head"};
    if (layers_done < layer_count(self)) {
        snprintf(label.text, sizeof label.text, "layer %u of %u", layers_done + 1,
                 layer_count(self));
    }
    return label;
}

/* `share` of the forecast time is to come. */
static void tell_forecast(const wm_calibrating *self, const char *label, double share)
{
    const wm_forecast *forecast = &self->calibration->forecast;
    double minutes = self->seconds / 60 * share;
    char time[40] = "a minute or so";
    char sentence[160];
    if (minutes >= 1.5) {
        snprintf(time, sizeof time, minutes < 120 ? "about %.0f minutes" : "about %.0f hours",
                 minutes < 120 ? minutes : minutes / 60);
    }
    snprintf(sentence, sizeof sentence,
             "calibrating on %" PRIu64 " tokens takes up to %s of memory, and %s", forecast->tokens,
             wm_format_size(forecast->bytes).text, time);
    wm_tell_stage(self, label, sentence);
}

wm_status wm_measure_for_sizes(wm_calibrating *self, wm_arena *arena, const double **sensitivities)
{
    const wm_convert_options *options = &self->request->options;
    *sensitivities = NULL;
    if (!self->calibration || !self->calibration->held_out.panels.count) {
        return WM_STATUS_OK;
    }
    double *measured = ARENA_ARRAY(arena, double, self->calibration->network.catalog.entries.count);
    TRY_ALLOC(measured, self->error);
    *sensitivities = measured;
    wm_writer progress = {
        .options = {.progress = options->progress, .progress_context = options->progress_context}};
    tell_forecast(self, "sensitivities", 1);
    return wm_measure_sensitivities(self->calibration, &progress, measured, self->error);
}

/* ---- Checkpoints ---- */

static wm_status after_layer(void *context, const wm_layer_state *state, wm_error *error)
{
    wm_calibrating *self = context;
    const wm_rounder *rounder = &self->calibration->rounder;
    size_t places = rounder->network->catalog.entries.count * rounder->count;
    const wm_state_part parts[WM_STATE_PARTS] = {
        {rounder->written, places * sizeof *rounder->written},
        {state->parts[0].data, state->parts[0].size},
        {state->parts[1].data, state->parts[1].size}};
    uint64_t restored = 0;
    if (state->layers_done == self->checkpoint.step) {
        TRY(wm_load_checkpoint(&self->checkpoint, parts, error));
        for (size_t i = 0; i < places; i++) {
            restored += rounder->written[i];
        }
    } else {
        TRY(wm_save_checkpoint(&self->checkpoint, state->layers_done, parts, error));
    }
    wm_tell_stage(self, label_after(self, state->layers_done).text, NULL);
    return wm_report_written(self->writer, restored, error);
}

static wm_status start_or_resume(wm_calibrating *self)
{
    wm_arena *arena = wm_report_arena(self->report);
    wm_checkpoint *checkpoint = &self->checkpoint;
    for (size_t i = 0; i < self->request->variants.count; i++) {
        const wm_output_files *files = self->variants[i].files;
        for (size_t j = 0; j < files->count; j++) {
            TRY_ALLOC(VECTOR_PUSH(arena, &checkpoint->files, &files->items[j]), self->error);
        }
    }
    TRY(wm_fingerprint(self, &checkpoint->key));
    TRY(wm_open_checkpoint(checkpoint, self->writer, arena, self->error));
    uint32_t done = (uint32_t)checkpoint->step;
    if (done) {
        wm_report_diagnose(self->report, WM_CODE_RESUMED,
                           "an earlier run had finished %u of the %u layers", done,
                           layer_count(self));
    }
    self->calibration->network.skipped_layers = done;
    self->calibration->after_layer = after_layer;
    self->calibration->context = self;
    if (self->request->sensitivities) {
        wm_tell_stage(self, label_after(self, done).text, NULL);
    } else {
        tell_forecast(self, label_after(self, done).text, 1 - done / (layer_count(self) + 1.0));
    }
    return WM_STATUS_OK;
}

wm_status wm_write_calibrated(wm_calibrating *self, wm_writer *writer)
{
    self->writer = writer;
    if (!self->calibration) {
        return WM_STATUS_OK;
    }
    if (self->request->calibrates) {
        TRY(start_or_resume(self));
    }
    return wm_run_calibration(self->calibration, writer, self->variants,
                              self->request->variants.count, self->error);
}

void wm_report_calibrating(const wm_calibrating *self)
{
    if (self->result.count) {
        wm_report_set(self->report, "calibration", wm_object_value(&self->result));
    }
}

void wm_end_calibrating(wm_calibrating *self, wm_status status)
{
    bool may_pass = status == WM_ERR_CANCELLED || status == WM_ERR_IO || status == WM_ERR_MEMORY ||
                    status == WM_ERR_EXISTS;
    if (!may_pass || !self->checkpoint.step) {
        wm_drop_checkpoint(&self->checkpoint);
    }
}
