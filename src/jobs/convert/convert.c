/* The steps of a conversion, in order, and its report. */
#include <stdio.h>

#include "adapter/adapter.h"
#include "base/address.h"
#include "base/arguments.h"
#include "convert/conversion.h"
#include "convert/loadable.h"
#include "convert/merged_tokens.h"
#include "quantise/budget.h"
#include "scheme/scheme.h"
#include "tokenizer/vocabulary.h"

static wm_status check_options(wm_job *job)
{
    const uint32_t known = WM_CONVERT_FORCE | WM_CONVERT_DRY_RUN | WM_CONVERT_SATURATE |
                           WM_CONVERT_KEEP_REST | WM_CONVERT_CONTAINER_ONLY | WM_CONVERT_VOCAB_ONLY;
    wm_convert_options *options = &job->options;
    bool to_gguf = job->target == WM_OUTPUT_GGUF;
    bool from_gguf = wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS);
    job->translates = to_gguf && !from_gguf && !wm_format_has(&job->draft, WM_FORMAT_FINAL_NAMES) &&
                      !(options->flags & WM_CONVERT_CONTAINER_ONLY);
    REQUIRE(wm_strings_given(options->only, options->only_count) &&
                wm_strings_given(options->drop, options->drop_count),
            "a glob", job->error);
    REQUIRE(wm_pairs_given(options->renames, options->rename_count), "a side of a renaming",
            job->error);
    REQUIRE(wm_keys_given(options->metadata, options->metadata_count), "a key of the metadata",
            job->error);
    TRY(wm_require_local(options->vocab_folder, "--vocab-dir", job->error));
    if (options->flags & ~known || (options->dtype && !wm_dtype_name(options->dtype))) {
        return FAIL(job->error, WM_ERR_ARGUMENT, "unknown flag or dtype for a conversion");
    }
    if (options->target) {
        TRY(wm_check_to_transformers(job));
    }
    if (options->mmproj) {
        TRY(wm_check_projector(job));
    }
    if (job->model->catalog.is_standard && (job->translates || job->target == WM_OUTPUT_FOLDER)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "a GGUF that runs and a folder with a config are made from the model's own "
                    "names. Leave out --standard.");
    }
    if (job->model->catalog.pipeline) {
        TRY(wm_check_pipeline(job));
    }
    if (job->output && job->translates && wm_format_has(&job->draft, WM_FORMAT_GRAPH)) {
        return FAIL(job->error, WM_ERR_UNSUPPORTED,
                    "%s is an exported graph, whose weights may be renamed, fused or transposed. "
                    "Convert the model that it was exported from, or keep the tensors alone with "
                    "--container-only.",
                    job->draft.files.items[0]);
    }
    if (options->quant && options->dtype) {
        return FAIL(job->error, WM_ERR_ARGUMENT, "give --quant or --dtype, not both");
    }
    if (!to_gguf && (options->quant || wm_dtypes[options->dtype].class == WM_CLASS_BLOCKS ||
                     options->flags & WM_CONVERT_VOCAB_ONLY)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--quant, block dtypes and --vocab-only need an output that ends in .gguf. For "
                    "safetensors, use --dtype with a float type.");
    }
    TRY(wm_check_adapter(job));
    if (!job->translates &&
        ((options->vocab_folder && !options->target) || options->context_length ||
         options->norm_eps > 0 || options->rope_base > 0)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--vocab-dir, --context-length, --norm-eps and --rope-base apply only when a "
                    "model is translated to GGUF, and the first also with --target. Change "
                    "existing keys with --set.");
    }
    /* In a GGUF that runs, vectors stay F32 whatever is asked for. */
    if (options->dtype && (job->translates || (to_gguf && from_gguf) ||
                           wm_dtypes[options->dtype].class == WM_CLASS_BLOCKS)) {
        options->quant = wm_dtype_name(options->dtype);
        options->dtype = WM_DTYPE_UNKNOWN;
    }
    return wm_check_quantising(job);
}

/* A preview needs only the tensors' sizes, so it skips the tokenizer. */
static wm_status translate(wm_job *job)
{
    wm_translation translation = {.draft = &job->draft,
                                  .source_metadata = &job->model->metadata,
                                  .options = &job->options,
                                  .layers = job->first_layers,
                                  .error = job->error};
    if (!job->output) {
        return wm_translate_weights(&translation);
    }
    TRY(wm_translate(&translation));
    return wm_lay_out_projector(job, &translation);
}

/* llama.cpp scales and rotates some matrices of a GGUF at run time. A copy keeps those scales and
 * rotations; any other output needs plain weights. */
static wm_status fold_gguf_scales(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    if (!wm_format_has(draft, WM_FORMAT_GGUF_KEYS) ||
        wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE)) {
        return WM_STATUS_OK;
    }
    bool is_for_llama_cpp = job->target == WM_OUTPUT_GGUF;
    if (!is_for_llama_cpp) {
        TRY(wm_require_unrotated(draft, job->error));
    }
    if (!is_for_llama_cpp || job->quantises) {
        TRY(wm_fold_ggml_scales(draft, &job->is_dequantised, job->error));
    }
    return WM_STATUS_OK;
}

wm_status wm_describe_source(wm_job *job)
{
    TRY(check_options(job));
    TRY(wm_select_tensors(job));
    if (job->options.base) {
        return wm_translate_adapter(&job->draft, job->options.base, job->error);
    }
    TRY(wm_skip_rounding(job));
    TRY(fold_gguf_scales(job));
    if (job->first_layers && !job->translates) {
        TRY(wm_shorten_tensors(job));
    }
    if (job->options.target) {
        return wm_describe_to_transformers(job);
    }
    if (!job->output && !job->translates) {
        TRY(wm_dequantize(&job->draft, job->error));
    }
    if (job->translates) {
        TRY(translate(job));
    } else {
        TRY(wm_carry_metadata(job));
    }
    if (job->first_layers && (job->translates || wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS))) {
        TRY(wm_shorten_metadata(job));
    }
    TRY(wm_check_trained_tokens(job));
    if (job->quantises) {
        return wm_prepare_quantising(job);
    }
    return WM_STATUS_OK;
}

wm_status wm_describe_output(wm_job *job)
{
    if (job->options.target) {
        return WM_STATUS_OK;
    }
    /* A preview without a mix is of the tensors in the types that they have. */
    if (job->output || job->quantises) {
        TRY(wm_choose_dtypes(job));
    }
    return wm_edit_metadata(job);
}

static wm_status note_unknown_family(wm_job *job)
{
    wm_value metadata = wm_object_value(&job->draft.metadata);
    const char *name = wm_value_string(wm_value_find(&metadata, "general.architecture"));
    if (name && strcmp(name, "unknown") != 0) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(&job->draft, WM_CODE_CONTAINER_ONLY, job->error,
                               "%s names no architecture, so llama.cpp will not run it: "
                               "--container-only keeps the tensors alone, under the source's names",
                               job->output);
}

/* Some diagnostics are only warnings when inspecting a model, but prevent converting it. */
static wm_status check_source(const wm_job *job)
{
    const wm_diagnostics *reported = &job->model->catalog.diagnostics;
    for (size_t i = 0; i < reported->count; i++) {
        wm_code code = wm_find_code(reported->items[i].code);
        if (wm_codes[code].flags & WM_STOPS_OUTPUT && !wm_catalog_allows(&job->draft, code)) {
            return wm_refuse(code, reported->items[i].message, job->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status start(wm_job *job, const char *output, const wm_convert_options *options)
{
    TRY(wm_options_copy(&job->options, sizeof job->options, options, job->error));
    TRY(wm_read_allowed(job->draft.arena, job->options.allow, job->options.allow_count,
                        &job->draft.allowed, job->error));
    TRY(check_source(job));
    TRY(wm_choose_target(job, output));
    return wm_describe_source(job);
}

static wm_status lay_out_folder(wm_job *job)
{
    if (!job->options.target && !job->share) {
        TRY(wm_note_gguf_names(job));
    }
    TRY(wm_lay_out_sidecars(job));
    size_t sidecars = job->files.count;
    TRY(wm_lay_out_safetensors(&job->draft, job->weights_path, job->options.max_shard_bytes,
                               job->share != NULL, &job->files, job->error));
    if (job->files.count > sidecars + 1 &&
        wm_starts_with(wm_path_name(job->weights_path), "adapter")) {
        return wm_catalog_diagnose(&job->draft, WM_CODE_WILL_NOT_LOAD, job->error,
                                   "PEFT loads no adapter that is in shards, as %s would be. Leave "
                                   "out --max-shard-size",
                                   job->output);
    }
    return WM_STATUS_OK;
}

static wm_status lay_out_files(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    wm_error *error = job->error;
    if (wm_writes_pipeline(job)) {
        return wm_lay_out_pipeline(job);
    }
    if (job->target == WM_OUTPUT_FOLDER && !job->options.target && !job->share) {
        TRY(wm_fit_names_to_config(job));
    }
    TRY(wm_describe_output(job));
    if (job->target == WM_OUTPUT_GGUF && job->options.flags & WM_CONVERT_CONTAINER_ONLY) {
        TRY(note_unknown_family(job));
    }
    if (job->target == WM_OUTPUT_GGUF) {
        TRY(wm_check_loadable(job));
    }
    if (job->target == WM_OUTPUT_FOLDER) {
        return lay_out_folder(job);
    }
    uint64_t most = job->options.max_shard_bytes;
    return job->target == WM_OUTPUT_GGUF
               ? wm_lay_out_gguf(draft, job->weights_path, most, &job->files, error)
               : wm_lay_out_safetensors(draft, job->weights_path, most, job->share != NULL,
                                        &job->files, error);
}

wm_status wm_lay_out(wm_job *job, const char *output, const wm_convert_options *options)
{
    TRY(start(job, output, options));
    return lay_out_files(job);
}

/* Copies a job, so that its draft can be changed without affecting the source's. */
static wm_status branch(const wm_job *source, wm_job *job)
{
    wm_catalog *draft = &job->draft;
    *job = *source;
    draft->names = (wm_table){0};
    draft->diagnostics.capacity = draft->diagnostics.count;
    draft->entries.capacity = draft->entries.count;
    draft->metadata.capacity = draft->metadata.count;
    draft->entries.items =
        wm_arena_copy(draft->arena, draft->entries.items, draft->entries.count * sizeof(wm_entry));
    draft->metadata.items = wm_arena_copy(draft->arena, draft->metadata.items,
                                          draft->metadata.count * sizeof(wm_member));
    TRY_ALLOC(draft->entries.items && draft->metadata.items, job->error);
    return WM_STATUS_OK;
}

/* The same, with `name` in place of each {quant} in the output's name. */
static wm_status branch_as(const wm_job *source, const char *name, wm_job *job)
{
    wm_text path =
        wm_text_replacing(source->draft.arena, wm_text_of(source->output), WM_MIX_MARK, name);
    TRY_ALLOC(path.data, source->error);
    TRY(branch(source, job));
    job->output = job->weights_path = path.data;
    return WM_STATUS_OK;
}

static wm_status lay_out_mix(const wm_job *source, const wm_named_mix *named, wm_job *job)
{
    TRY(branch_as(source, named->name, job));
    job->mix = named->mix;
    return lay_out_files(job);
}

/* In the largest unit that divides it, as it was most likely typed: "90MiB", "4500MB". */
static wm_size_text format_size(uint64_t bytes)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } units[] = {{"GiB", 1 << 30}, {"GB", 1000000000}, {"MiB", 1 << 20}, {"MB", 1000000},
                 {"KiB", 1 << 10}, {"KB", 1000},       {"B", 1}};
    size_t unit = 0;
    while (bytes % units[unit].bytes) {
        unit++;
    }
    wm_size_text size;
    snprintf(size.text, sizeof size.text, "%" PRIu64 "%s", bytes / units[unit].bytes,
             units[unit].name);
    return size;
}

/* The headers' size is known only after layout, so the budget is reduced until the file fits. */
static wm_status lay_out_within_size(const wm_job *source, wm_job *job)
{
    uint64_t size = source->options.size;
    for (uint64_t budget = size;;) {
        TRY(branch_as(source, format_size(size).text, job));
        job->budget = budget;
        TRY(lay_out_files(job));
        uint64_t total = wm_output_bytes(&job->files);
        uint64_t tensors = 0;
        for (size_t i = 0; i < job->draft.entries.count; i++) {
            const wm_tensor *tensor = job->draft.entries.items[i].tensor;
            tensors += wm_padded_bytes(tensor, tensor->dtype);
        }
        if (total <= size) {
            return WM_STATUS_OK;
        }
        if (tensors > budget || budget == 1) {
            return FAIL(job->error, WM_ERR_ARGUMENT,
                        "no GGUF of %s fits in %s. The least that can be met is --size %" PRIu64
                        " (%s).",
                        job->draft.files.items[0], wm_format_size(size).text, total,
                        wm_format_size(total).text);
        }
        budget = total - tensors < size ? size - (total - tensors) : 1;
    }
}

static bool is_reported_by(wm_job *const *jobs, size_t count, const wm_diagnostic *reported)
{
    for (size_t j = 0; j < count; j++) {
        const wm_diagnostics *earlier = &jobs[j]->draft.diagnostics;
        for (size_t i = 0; i < earlier->count; i++) {
            if (strcmp(earlier->items[i].message, reported->message) == 0) {
                return true;
            }
        }
    }
    return false;
}

void wm_report_jobs(wm_report *report, wm_job *const *jobs, size_t count, bool written)
{
    wm_list files = {0};
    uint64_t total = 0;
    for (size_t j = 0; j < count; j++) {
        for (size_t i = 0; i < jobs[j]->files.count; i++) {
            const wm_output_file *file = &jobs[j]->files.items[i];
            wm_report_push(report, &files,
                           RECORD(report, {"path", wm_name_value(file->path)},
                                  {"size_bytes", wm_uint_value(file->size)},
                                  {"kept", wm_bool_value(file->is_kept)}));
        }
        for (size_t i = 0; i < jobs[j]->draft.diagnostics.count; i++) {
            /* The outputs share a source, so their diagnostics repeat. */
            const wm_diagnostic *reported = &jobs[j]->draft.diagnostics.items[i];
            if (!is_reported_by(jobs, j, reported)) {
                wm_report_repeat(report, reported, 1);
            }
        }
        total += wm_output_bytes(&jobs[j]->files);
    }
    wm_report_set(report, "files", wm_list_value(&files));
    wm_report_set(report, "total_bytes", wm_uint_value(total));
    wm_report_set(report, "written", wm_bool_value(written));
}

static wm_status run(const wm_model *model, const char *output, const wm_convert_options *options,
                     wm_report *report, wm_error *error)
{
    REQUIRE(output, "the output", error);
    wm_job job = {.model = model,
                  .error = error,
                  .draft = wm_catalog_draft(&model->catalog, wm_report_arena(report))};
    TRY(start(&job, output, options));
    if (strstr(output, WM_MIX_MARK) && !job.mixes.count && !job.options.size) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "the " WM_MIX_MARK
                    " in '%s' stands for a GGUF's --quant or --size. Give one of "
                    "those, or take it out of the name.",
                    output);
    }
    if (!job.quantises) {
        TRY(lay_out_files(&job));
        return wm_deliver(&job, (wm_job *[]){&job}, 1, report);
    }
    size_t count = job.mixes.count ? job.mixes.count : 1;
    wm_job **outputs = ARENA_ARRAY(job.draft.arena, wm_job *, count);
    wm_list types = {0};
    TRY_ALLOC(outputs, error);
    for (size_t i = 0; i < count; i++) {
        outputs[i] = ARENA_NEW(job.draft.arena, wm_job);
        TRY_ALLOC(outputs[i], error);
        if (job.mixes.count) {
            TRY(lay_out_mix(&job, &job.mixes.items[i], outputs[i]));
        } else if (job.options.size) {
            TRY(lay_out_within_size(&job, outputs[i]));
        } else {
            TRY(branch(&job, outputs[i]));
            TRY(lay_out_files(outputs[i]));
        }
        wm_report_push(report, &types, wm_describe_types(report, outputs[i]));
    }
    wm_report_set(report, "types", wm_list_value(&types));
    return wm_deliver(&job, outputs, count, report);
}

wm_status wm_model_convert(const wm_model *model, const char *output,
                           const wm_convert_options *options, wm_report **report, wm_error *error)
{
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = run(model, output, options, made, error);
    }
    return wm_report_finish(made, status, report, error);
}
