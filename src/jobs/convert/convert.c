/* A conversion from start to end, and its report. */
#include "convert/convert.h"

#include "base/arguments.h"
#include "catalog/title.h"
#include "eval/score.h"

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

static wm_value describe_types(wm_report *report, const wm_output *output)
{
    const wm_mix *mix = output->quantising.mix;
    wm_list tensors = {0};
    uint64_t bytes = 0;
    uint64_t values = 0;
    for (size_t i = 0; i < output->catalog.entries.count; i++) {
        const wm_tensor *tensor = output->catalog.entries.items[i].tensor;
        bytes += tensor->bytes;
        values += wm_tensor_value_count(tensor);
        if (wm_may_quantise(tensor)) {
            wm_report_push(report, &tensors,
                           RECORD(report, {"name", wm_name_value(tensor->name)},
                                  {"dtype", wm_name_value(wm_tensor_dtype_name(tensor))}));
        }
    }
    return RECORD(
        report, {"path", wm_name_value(output->path)},
        {"quant", wm_name_value(mix ? mix->name : NULL)},
        {"bits_per_weight", wm_float_value(values ? 8 * (double)bytes / (double)values : 0)},
        {"forced_count", wm_uint_value(output->quantising.forced_count)},
        {"tensors", wm_list_value(&tensors)});
}

static wm_status write_by_estimate(const wm_request *request, const wm_outputs *outputs,
                                   const wm_output_files *files, wm_writer *writer,
                                   wm_report *report, wm_error *error)
{
    wm_estimate *estimate = NULL;
    bool is_at_chance;
    for (size_t i = 0; !estimate && i < outputs->count; i++) {
        estimate = outputs->items[i]->quantising.estimate;
    }
    if (!estimate) {
        return WM_STATUS_OK;
    }
    TRY(wm_run_estimate(estimate, writer, files, request->variants.count, &is_at_chance, error));
    /* A model's first layers alone are not expected to predict. */
    if (is_at_chance && !request->first_layers) {
        wm_report_diagnose(report, WM_CODE_NO_BETTER_THAN_CHANCE,
                           "%s predicts ordinary text no better than chance. " WM_CHANCE_ADVICE,
                           wm_catalog_title(&request->model->catalog));
    }
    return WM_STATUS_OK;
}

/* The files appear together, once all of them are written. */
static wm_status write_outputs(const wm_request *request, const wm_outputs *outputs,
                               wm_guard *guard, wm_report *report, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    wm_writer writer = {.guard = guard,
                        .options = {sizeof writer.options, options->threads, options->memory_budget,
                                    options->progress, options->progress_context}};
    wm_output_files *files = ARENA_ARRAY(wm_report_arena(report), wm_output_files, outputs->count);
    TRY_ALLOC(files, error);
    for (size_t i = 0; i < outputs->count; i++) {
        files[i] = outputs->items[i]->files;
        writer.total += wm_output_bytes(&files[i]);
        for (size_t j = 0; j < files[i].count; j++) {
            TRY(wm_guard_make_folders(guard, files[i].items[j].path));
        }
    }
    TRY(write_by_estimate(request, outputs, files, &writer, report, error));
    TRY(wm_write_outputs(&writer, files, outputs->count, error));
    return wm_guard_commit(guard);
}

static wm_status convert(const wm_model *model, const char *path, const wm_convert_options *options,
                         wm_report *report, wm_error *error)
{
    REQUIRE(path, "the output", error);
    wm_request request = {.model = model, .path = path};
    wm_catalog draft = wm_catalog_draft(&model->catalog, wm_report_arena(report));
    TRY(wm_options_copy(&request.options, sizeof request.options, options, error));
    TRY(wm_resolve_request(&request, &draft, error));
    report->owner.allows_outside_links = wm_catalog_allows(&draft, WM_CODE_OUTSIDE_LINK);
    wm_outputs outputs = {0};
    wm_guard *guard;
    TRY(wm_follow_route(&request, &draft, &outputs, error));
    if (strstr(path, WM_MIX_MARK) && !request.variants.items[0].mix && !request.has_sizes) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "the " WM_MIX_MARK
                    " in '%s' stands for a GGUF's --quant or --size. Give one of "
                    "those, or take it out of the name.",
                    path);
    }
    TRY(wm_claim_outputs(&request, &outputs, report, &guard, error));
    if (request.quantises) {
        wm_list types = {0};
        for (size_t i = 0; i < request.variants.count; i++) {
            wm_report_push(report, &types, describe_types(report, outputs.items[i]));
        }
        wm_report_set(report, "types", wm_list_value(&types));
    }
    bool is_dry_run = request.options.flags & WM_CONVERT_DRY_RUN;
    wm_report_outputs(report, &outputs, !is_dry_run);
    return is_dry_run ? WM_STATUS_OK : write_outputs(&request, &outputs, guard, report, error);
}

wm_status wm_model_convert(const wm_model *model, const char *output,
                           const wm_convert_options *options, wm_report **report, wm_error *error)
{
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = convert(model, output, options, made, error);
    }
    return wm_report_finish(made, status, report, error);
}
