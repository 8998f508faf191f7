/* The steps of a conversion that have to do with adapters: of one alone, or of a merged model. */
#include "adapter/adapter.h"
#include "convert/conversion.h"
#include "format/format.h"
#include "translate/translate.h"

static bool is_adapter(const wm_catalog *catalog)
{
    return wm_starts_with(wm_path_name(catalog->files.items[0]), "adapter_model") &&
           wm_catalog_any_matches(catalog, "*.lora_*");
}

static bool is_plain_float(wm_dtype dtype)
{
    return dtype == WM_DTYPE_F32 || dtype == WM_DTYPE_F16 || dtype == WM_DTYPE_BF16;
}

static wm_status check_output_folder(wm_job *job)
{
    const char *config = wm_path_join(job->draft.arena, job->output, "adapter_config.json");
    TRY_ALLOC(config, job->error);
    if (wm_os_kind_of(config) != WM_OS_REGULAR) {
        return WM_STATUS_OK;
    }
    return FAIL(job->error, WM_ERR_ARGUMENT,
                "%s holds an adapter, which transformers would apply a second time to a merged "
                "model there. Choose another folder.",
                job->output);
}

wm_status wm_check_adapter(wm_job *job)
{
    wm_convert_options *options = &job->options;
    if (job->draft.settings->overlay && job->output && job->target == WM_TARGET_FOLDER) {
        TRY(check_output_folder(job));
    }
    if (!options->base) {
        if (job->translates && is_adapter(&job->model->catalog)) {
            return FAIL(job->error, WM_ERR_UNSUPPORTED,
                        "%s is an adapter. Add --base to make a GGUF of it alone, or give it as "
                        "--lora with its base; 'weightmap info' names that.",
                        job->draft.files.items[0]);
        }
        return WM_STATUS_OK;
    }
    if (!job->translates) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--base makes a .gguf file from PEFT's adapter. To merge an adapter, give the "
                    "base as the source, and the adapter as --lora.");
    }
    if (options->quant) {
        const wm_mix *mix;
        TRY(wm_find_mix(options->quant, &mix, job->error));
        options->dtype = mix->dtype;
        options->quant = NULL;
    }
    if (options->size || options->imatrix || options->tensor_type_count || options->types_from ||
        options->mmproj || options->vocab_folder || options->flags & WM_CONVERT_VOCAB_ONLY ||
        (options->dtype && !is_plain_float(options->dtype))) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "an adapter has no tokenizer or projector, and its rows are too short for "
                    "blocks. With --base, choose only a --dtype: F32, F16 or BF16.");
    }
    job->translates = false;
    return WM_STATUS_OK;
}

wm_status wm_carry_tokenizer(wm_job *job)
{
    const wm_overlay *overlay = job->draft.settings->overlay;
    if (!overlay || !job->output || !wm_format_has(&job->draft, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    if (overlay->has_tokens) {
        return wm_replace_tokenizer(&(wm_translation){.draft = &job->draft,
                                                      .source_metadata = &job->model->metadata,
                                                      .options = &job->options,
                                                      .error = job->error});
    }
    if (wm_find_member(&overlay->config, "vocab_size")) {
        return FAIL(
            job->error, WM_ERR_INCOMPLETE,
            "an adapter resizes the vocabulary of %s, and has no tokenizer. Save that beside it.",
            job->draft.files.items[0]);
    }
    if (!overlay->tokenizer) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        &job->draft, WM_CODE_TOKENIZER_CONFLICT, job->error,
        "%s has no whole tokenizer, so the base's is kept, with its chat template "
        "and its stop tokens; --set-file changes such keys",
        overlay->tokenizer->folder);
}
