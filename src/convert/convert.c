/* The steps of a conversion, in order, and its report. */
#include "arch/architecture.h"
#include "convert/conversion.h"

struct wm_report {
    wm_owner owner;
    wm_job job;
};

static wm_status choose_target(wm_job *job, const char *output)
{
    static const char *const other_formats[] = {"*.pt",  "*.pth",  "*.bin",  "*.ckpt", "*.npy",
                                                "*.npz", "*.onnx", "*.ggml", "*.json"};
    wm_arena *arena = job->draft.arena;
    const char *suffix = strrchr(wm_path_name(output), '.');
    bool is_folder = wm_os_kind_of(output) == WM_OS_FOLDER;
    job->target = is_folder || !suffix                             ? WM_TARGET_FOLDER
                  : wm_equal_ignoring_case(suffix, ".gguf")        ? WM_TARGET_GGUF
                  : wm_equal_ignoring_case(suffix, ".safetensors") ? WM_TARGET_SAFETENSORS
                                                                   : WM_TARGET_FOLDER;
    if (!*output || strstr(output, "://") ||
        (!is_folder && wm_any_glob_matches(other_formats, COUNT_OF(other_formats), output))) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "cannot write '%s'. Name a local .safetensors file, a .gguf file or a folder.",
                    output);
    }
    job->output = wm_arena_string(arena, output);
    job->weights_path = job->target == WM_TARGET_FOLDER
                            ? wm_path_join(arena, output, "model.safetensors")
                            : job->output;
    TRY_ALLOC(job->output && job->weights_path, job->error);
    return WM_STATUS_OK;
}

static wm_status check_options(wm_job *job)
{
    const uint32_t known = WM_CONVERT_FORCE | WM_CONVERT_DRY_RUN | WM_CONVERT_SATURATE |
                           WM_CONVERT_KEEP_REST | WM_CONVERT_CONTAINER_ONLY | WM_CONVERT_VOCAB_ONLY;
    wm_convert_options *options = &job->options;
    const char *format = job->draft.format;
    bool to_gguf = job->target == WM_TARGET_GGUF;
    bool from_gguf = strcmp(format, "gguf") == 0;
    job->translates = to_gguf && !from_gguf && strcmp(format, "memory") != 0 &&
                      !(options->flags & WM_CONVERT_CONTAINER_ONLY);
    if (options->flags & ~known || (options->dtype && !wm_dtype_name(options->dtype))) {
        return FAIL(job->error, WM_ERR_ARGUMENT, "unknown flag or dtype for a conversion");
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
    if (!job->translates && (options->vocab_folder || options->context_length ||
                             options->norm_eps > 0 || options->rope_base > 0)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--vocab-dir, --context-length, --norm-eps and --rope-base apply only when a "
                    "model is translated to GGUF. Change existing keys with --set.");
    }
    /* In a GGUF that runs, vectors stay F32 whatever is asked for. */
    if (options->dtype && (job->translates || (to_gguf && from_gguf) ||
                           wm_dtypes[options->dtype].class == WM_CLASS_BLOCKS)) {
        options->quant = wm_dtype_name(options->dtype);
        options->dtype = WM_DTYPE_UNKNOWN;
    }
    return options->quant ? wm_find_mix(options->quant, &job->mix, job->error) : WM_STATUS_OK;
}

static wm_status run(wm_job *job, const char *output, const wm_convert_options *options)
{
    wm_catalog *draft = &job->draft;
    wm_error *error = job->error;
    TRY(wm_options_copy(&job->options, sizeof job->options, options, error));
    TRY(choose_target(job, output));
    TRY(check_options(job));
    TRY(wm_select_tensors(job));
    TRY(job->translates
            ? wm_translate(draft, &job->model->metadata, &job->options, job->first_layers, error)
            : wm_carry_metadata(job));
    TRY(wm_choose_dtypes(job));
    TRY(wm_edit_metadata(job));
    TRY(job->target == WM_TARGET_FOLDER ? wm_lay_out_sidecars(job) : WM_STATUS_OK);
    TRY((job->target == WM_TARGET_GGUF ? wm_lay_out_gguf : wm_lay_out_safetensors)(
        draft, job->weights_path, job->options.max_shard_bytes, &job->files, error));
    return job->options.flags & WM_CONVERT_DRY_RUN ? WM_STATUS_OK : wm_deliver(job);
}

wm_status wm_model_convert(const wm_model *model, const char *output,
                           const wm_convert_options *options, wm_report **report, wm_error *error)
{
    if (report) {
        *report = NULL;
    }
    wm_report *made = wm_owner_new(sizeof *made);
    TRY_ALLOC(made, error);
    const wm_catalog *source = &model->catalog;
    made->job = (wm_job){
        .model = model,
        .error = error,
        .draft = {.settings = source->settings,
                  .arena = &made->owner.arena,
                  .format = source->format,
                  .files = source->files},
    };
    wm_status status = run(&made->job, output, options);
    if (!status && report) {
        *report = made;
    } else {
        wm_report_release(made);
    }
    return status;
}

void wm_report_release(wm_report *report)
{
    if (report) {
        wm_owner_release(&report->owner);
    }
}

const char *wm_report_file(const wm_report *report, size_t index, uint64_t *bytes)
{
    if (index >= report->job.files.count) {
        return NULL;
    }
    *bytes = report->job.files.items[index].size;
    return report->job.files.items[index].path;
}

const char *wm_report_warning(const wm_report *report, size_t index)
{
    const wm_strings *warnings = &report->job.draft.warnings;
    return index < warnings->count ? warnings->items[index] : NULL;
}
