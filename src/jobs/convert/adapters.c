/* Catches misuse of an adapter that is the source, lies beside it, or is in the output's folder. */
#include "adapter/adapter.h"
#include "catalog/sidecar.h"
#include "convert/conversion.h"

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

/* Sets *file to NULL unless the subfolder has an adapter with its config. */
static wm_status find_adapter(const wm_job *job, const char *subfolder, const char **file)
{
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter_model.bin", "adapters.safetensors"};
    const wm_settings *settings = job->draft.settings;
    wm_arena *arena = job->draft.arena;
    *file = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *name = wm_path_join(arena, subfolder, names[i]);
        wm_source *source;
        TRY_ALLOC(name, job->error);
        TRY(wm_sidecar_open(settings, arena, name, &source, job->error));
        if (i == 0 && !source) {
            break;
        }
        if (i > 0 && source) {
            *file = wm_path_join(arena, settings->folder, name);
            TRY_ALLOC(*file, job->error);
            break;
        }
    }
    return WM_STATUS_OK;
}

/* The weights may be the adapter's base, or may have it merged in already. verl's merger leaves the
 * adapter in a subfolder. A source given as a file is unambiguous. */
static wm_status check_beside_weights(wm_job *job)
{
    static const char *const places[] = {"", "lora_adapter"};
    const wm_settings *settings = job->draft.settings;
    if (!job->output || !settings->folder || strcmp(settings->location, settings->folder) != 0 ||
        wm_is_adapter(&job->draft) || wm_format_has(&job->draft, WM_FORMAT_OWN_SETTINGS) ||
        wm_merge_of(settings)) {
        return WM_STATUS_OK;
    }
    /* On a server, each place costs a request. */
    size_t count = settings->store->is_remote ? 1 : COUNT_OF(places);
    for (size_t i = 0; i < count; i++) {
        const char *file;
        TRY(find_adapter(job, places[i], &file));
        if (file) {
            return wm_catalog_diagnose(
                &job->draft, WM_CODE_ADAPTER_BESIDE_WEIGHTS, job->error,
                "%s has both weights and an adapter. To merge the two, add --lora %s. For the "
                "weights alone, give %s as the source",
                settings->location, file, job->draft.files.items[0]);
        }
    }
    return WM_STATUS_OK;
}

/* Suggests --base only if it would succeed. */
static wm_status refuse_lone_adapter(wm_job *job)
{
    bool has_only_factors;
    TRY(wm_examine_adapter(&job->draft, &job->model->catalog, &has_only_factors, job->error));
    return FAIL(
        job->error, WM_ERR_UNSUPPORTED,
        "%s is an adapter. Give it as --lora with its base, which 'weightmap info' names.%s",
        job->draft.files.items[0],
        has_only_factors ? " Add --base instead to make a GGUF of it alone." : "");
}

wm_status wm_check_adapter(wm_job *job)
{
    wm_convert_options *options = &job->options;
    if (wm_merge_of(job->draft.settings) && job->output && job->target == WM_OUTPUT_FOLDER) {
        TRY(check_output_folder(job));
    }
    if (!options->base) {
        if (job->translates && wm_is_adapter(&job->draft)) {
            return refuse_lone_adapter(job);
        }
        return check_beside_weights(job);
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
