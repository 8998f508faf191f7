/* A conversion from start to end, and its report. */
#include "convert/convert.h"

#include "base/arguments.h"
#include "convert/runtime.h"

static bool is_reported_by(wm_output *const *outputs, size_t count, const wm_diagnostic *reported)
{
    for (size_t j = 0; j < count; j++) {
        const wm_diagnostics *earlier = &outputs[j]->catalog.diagnostics;
        for (size_t i = 0; i < earlier->count; i++) {
            if (strcmp(earlier->items[i].message, reported->message) == 0) {
                return true;
            }
        }
    }
    return false;
}

void wm_report_outputs(wm_report *report, const wm_outputs *outputs, bool written)
{
    wm_list files = {0};
    uint64_t total = 0;
    for (size_t j = 0; j < outputs->count; j++) {
        const wm_output *output = outputs->items[j];
        for (size_t i = 0; i < output->files.count; i++) {
            const wm_output_file *file = &output->files.items[i];
            wm_report_push(report, &files,
                           RECORD(report, {"path", wm_name_value(file->path)},
                                  {"size_bytes", wm_uint_value(file->size)},
                                  {"kept", wm_bool_value(file->is_kept)}));
            total += file->size;
        }
        for (size_t i = 0; i < output->catalog.diagnostics.count; i++) {
            /* The outputs share a source, so their diagnostics repeat. */
            const wm_diagnostic *reported = &output->catalog.diagnostics.items[i];
            if (!is_reported_by(outputs->items, j, reported)) {
                wm_report_repeat(report, reported, 1);
            }
        }
    }
    wm_report_set(report, "files", wm_list_value(&files));
    wm_report_set(report, "total_bytes", wm_uint_value(total));
    wm_report_set(report, "written", wm_bool_value(written));
}

double wm_bits_per_weight(const wm_catalog *catalog)
{
    uint64_t bytes = 0;
    uint64_t values = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        bytes += catalog->entries.items[i].tensor->bytes;
        values += wm_tensor_value_count(catalog->entries.items[i].tensor);
    }
    return values ? 8 * (double)bytes / (double)values : 0;
}

static wm_value describe_types(wm_report *report, const wm_output *output)
{
    const wm_mix *mix = output->quantising.mix;
    const wm_staging *staging = output->staging;
    const wm_catalog *catalog = staging ? &staging->as_named : &output->catalog;
    const char *quant = staging ? staging->quant->name : mix ? mix->name : NULL;
    wm_list tensors = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_may_quantise(tensor)) {
            wm_report_push(report, &tensors,
                           RECORD(report, {"name", wm_name_value(tensor->name)},
                                  {"dtype", wm_name_value(wm_tensor_dtype_name(tensor))}));
        }
    }
    return RECORD(report, {"path", wm_name_value(output->path)}, {"quant", wm_name_value(quant)},
                  {"bits_per_weight", wm_float_value(wm_bits_per_weight(catalog))},
                  {"forced_count", wm_uint_value(output->quantising.forced_count)},
                  {"tensors", wm_list_value(&tensors)});
}

static wm_status write_and_prove(wm_converting *self, const wm_output_files *files,
                                 wm_arena *scratch, wm_error *error)
{
    TRY(wm_write_calibrated(&self->calibrating, &self->writer));
    TRY(wm_write_stagings(&self->outputs, &self->writer, scratch, error));
    TRY(wm_write_outputs(&self->writer, files, self->outputs.count, error));
    return wm_prove_calibrated(&self->calibrating);
}

wm_status wm_write_conversion(wm_converting *self, wm_error *error)
{
    const wm_convert_options *options = &self->request.options;
    const wm_outputs *outputs = &self->outputs;
    wm_writer *writer = &self->writer;
    writer->guard = self->guard;
    writer->options = (wm_read_options){sizeof writer->options, options->threads,
                                        self->request.calibrates ? 0 : options->memory_budget,
                                        options->progress, options->progress_context};
    wm_output_files *files =
        ARENA_ARRAY(wm_report_arena(self->report), wm_output_files, outputs->count);
    TRY_ALLOC(files, error);
    for (size_t i = 0; i < outputs->count; i++) {
        files[i] = outputs->items[i]->files;
        const wm_staging *staging = outputs->items[i]->staging;
        writer->total += wm_output_bytes(&files[i]) + (staging ? staging->source.size : 0);
        for (size_t j = 0; j < files[i].count; j++) {
            TRY(wm_guard_make_folders(self->guard, files[i].items[j].path));
        }
    }
    wm_arena scratch = {0};
    wm_status status = write_and_prove(self, files, &scratch, error);
    wm_arena_free(&scratch);
    TRY(status);
    wm_remove_stagings(outputs);
    wm_report_calibrating(&self->calibrating);
    return WM_STATUS_OK;
}

/* All that can be foreseen, for a conversion that has its report and the start of its request. */
static wm_status prepare(wm_converting *self, wm_error *error)
{
    wm_request *request = &self->request;
    self->draft = wm_catalog_draft(&request->model->catalog, wm_report_arena(self->report));
    TRY(wm_resolve_request(request, &self->draft, error));
    self->report->owner.allows_outside_links =
        wm_catalog_allows(&self->draft, WM_CODE_OUTSIDE_LINK);
    TRY(wm_follow_route(request, &self->draft, &self->outputs, error));
    if (strstr(request->path, WM_MIX_MARK) && !request->variants.items[0].mix &&
        !request->has_sizes && !request->runtime) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "the " WM_MIX_MARK
                    " in '%s' stands for a GGUF's --quant or --size. Give one of "
                    "those, or take it out of the name.",
                    request->path);
    }
    self->calibrating = (wm_calibrating){request, &self->outputs, self->report, .error = error};
    TRY(wm_plan_calibrating(&self->calibrating));
    TRY(wm_claim_outputs(request, &self->outputs, self->report, &self->guard, error));
    for (size_t i = 0; self->documents && i < self->documents->files.count; i++) {
        wm_output_file *file = &self->documents->files.items[i];
        wm_overwrite_policy policy = {.output = file->path,
                                      .force = request->options.flags & WM_CONVERT_FORCE};
        TRY(wm_guard_claim(self->guard, &policy, file->path, &file->claim));
    }
    return WM_STATUS_OK;
}

/* The types depend on the measurement, which takes minutes. So the job is first prepared with
 * guessed sensitivities, to make every refusal come before that. */
static wm_status measure_sensitivities(wm_converting *self, wm_error *error)
{
    wm_converting trial = {.request = self->request, .documents = self->documents};
    wm_status status = wm_report_start(self->request.model, &trial.report, error);
    if (!status) {
        status = prepare(&trial, error);
    }
    if (!status) {
        status = wm_measure_for_sizes(&trial.calibrating, wm_report_arena(self->report),
                                      &self->request.sensitivities);
    }
    wm_report_release(trial.report);
    return status;
}

wm_status wm_prepare_conversion(wm_converting *self, wm_error *error)
{
    const wm_convert_options *options = &self->request.options;
    if (options->flags & WM_CONVERT_CALIBRATE && (options->size || options->size_count)) {
        TRY(measure_sensitivities(self, error));
    }
    TRY(prepare(self, error));
    if (self->request.quantises) {
        wm_list types = {0};
        for (size_t i = 0; i < self->request.variants.count; i++) {
            wm_report_push(self->report, &types,
                           describe_types(self->report, self->outputs.items[i]));
        }
        wm_report_set(self->report, "types", wm_list_value(&types));
    }
    return WM_STATUS_OK;
}

static wm_status convert(wm_converting *self, const wm_convert_options *given, wm_error *error)
{
    wm_convert_options *options = &self->request.options;
    REQUIRE(self->request.path, "the output", error);
    TRY(wm_options_copy(options, sizeof *options, given, error));
    TRY(wm_prepare_conversion(self, error));
    bool is_dry_run = options->flags & WM_CONVERT_DRY_RUN;
    wm_report_outputs(self->report, &self->outputs, !is_dry_run);
    if (is_dry_run) {
        wm_report_calibrating(&self->calibrating);
        return WM_STATUS_OK;
    }
    wm_status status = wm_write_conversion(self, error);
    if (!status) {
        status = wm_guard_commit(self->guard);
    }
    wm_end_calibrating(&self->calibrating, status);
    return status;
}

wm_status wm_model_convert(const wm_model *model, const char *output,
                           const wm_convert_options *options, wm_report **report, wm_error *error)
{
    wm_converting self = {.request = {.model = model, .path = output}};
    wm_status status = wm_report_start(model, &self.report, error);
    if (!status) {
        status = convert(&self, options, error);
    }
    return wm_report_finish(self.report, status, report, error);
}
