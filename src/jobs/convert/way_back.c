/* The steps of a conversion that has the target "transformers". */
#include "convert/conversion.h"

#define TARGET "transformers"

static wm_status check_target(const wm_job *job)
{
    const wm_convert_options *options = &job->options;
    if (strcmp(options->target, TARGET) != 0) {
        return FAIL(job->error, WM_ERR_ARGUMENT, "--target can only be " TARGET ", not '%.100s'",
                    options->target);
    }
    if (job->target != WM_OUTPUT_FOLDER) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--target writes several files, and '%s' names one. Name a folder.",
                    job->output);
    }
    if (!wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--target is for a GGUF, and %s is none. Leave it out to keep the model's "
                    "names, or first convert the model to GGUF.",
                    job->draft.files.items[0]);
    }
    return WM_STATUS_OK;
}

wm_status wm_check_to_transformers(const wm_job *job)
{
    const wm_convert_options *options = &job->options;
    TRY(check_target(job));
    if (options->flags & WM_CONVERT_CONTAINER_ONLY) {
        return FAIL(job->error, WM_ERR_ARGUMENT, "give --target or --container-only, not both");
    }
    if (options->dtype && !wm_torch_dtype_name(options->dtype)) {
        return FAIL(
            job->error, WM_ERR_ARGUMENT,
            "transformers loads no model in %s. Make --dtype one of F16, BF16, F32 and F64.",
            wm_dtype_name(options->dtype));
    }
    return WM_STATUS_OK;
}

/* transformers loads every tensor in the config's dtype. A GGUF with 16-bit matrices has F32
 * vectors only because llama.cpp needs them. Dequantised blocks need F32. */
static wm_dtype loading_dtype(const wm_job *job)
{
    if (job->options.dtype) {
        return job->options.dtype;
    }
    uint64_t values[WM_DTYPE_COUNT] = {0};
    for (size_t i = 0; i < job->draft.entries.count; i++) {
        const wm_tensor *tensor = job->draft.entries.items[i].tensor;
        if (wm_dtypes[tensor->dtype].class == WM_CLASS_BLOCKS) {
            return WM_DTYPE_F32;
        }
        values[tensor->dtype] += wm_tensor_value_count(tensor);
    }
    if (values[WM_DTYPE_F16] > values[WM_DTYPE_F32] && !values[WM_DTYPE_BF16]) {
        return WM_DTYPE_F16;
    }
    if (values[WM_DTYPE_BF16] > values[WM_DTYPE_F32] && !values[WM_DTYPE_F16]) {
        return WM_DTYPE_BF16;
    }
    return WM_DTYPE_F32;
}

wm_status wm_describe_to_transformers(wm_job *job)
{
    TRY(wm_carry_metadata(job));
    if (job->first_layers) {
        TRY(wm_check_last_layer(job));
        TRY(wm_shorten_metadata(job));
    }
    TRY(wm_edit_metadata(job));
    wm_reverse_translation request = {.draft = &job->draft,
                                      .dtype = wm_torch_dtype_name(loading_dtype(job)),
                                      .skips_tokenizer = job->options.vocab_folder != NULL,
                                      .files = &job->generated_files,
                                      .error = job->error};
    TRY(wm_translate_back(&request));
    return wm_choose_dtypes(job);
}

wm_status wm_note_gguf_names(wm_job *job)
{
    if (!wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS) ||
        !(wm_catalog_any_matches(&job->draft, "token_embd.weight") ||
          wm_catalog_any_matches(&job->draft, "blk.[0-9]*"))) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(&job->draft, WM_CODE_FOREIGN_NAMES, job->error,
                               "%s has llama.cpp's names and forms, and no config; --target " TARGET
                               " writes a folder that transformers loads",
                               job->output);
}
