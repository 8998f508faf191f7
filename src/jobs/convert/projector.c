/* The second output of a conversion with --mmproj, and the warning of one without. */
#include "gguf/projector.h"

#include "convert/conversion.h"

wm_status wm_check_projector(const wm_job *job)
{
    const char *path = job->options.mmproj;
    if (!job->translates || job->options.flags & WM_CONVERT_VOCAB_ONLY) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "--mmproj applies only when a model's weights are translated to GGUF: not to "
                    "a source that is one already, nor with --container-only or --vocab-only. "
                    "Leave it out.");
    }
    const char *suffix = strrchr(wm_path_name(path), '.');
    if (!suffix || !wm_equal_ignoring_case(suffix, ".gguf") || strstr(path, "://") ||
        strstr(path, WM_MIX_MARK)) {
        return FAIL(job->error, WM_ERR_ARGUMENT,
                    "cannot write the projector to '%s'. Give --mmproj one local .gguf file, "
                    "which serves every mix.",
                    path);
    }
    return WM_STATUS_OK;
}

static wm_status fail_without_projector(const wm_job *job, const wm_config *config)
{
    wm_builder known = {.arena = job->draft.arena};
    for (const wm_projector *const *projector = wm_projectors; *projector; projector++) {
        if (!(*projector)->parts) {
            continue;
        }
        for (const char *const *name = (*projector)->wrappers; *name; name++) {
            wm_builder_format(&known, "%s%s", known.count ? ", " : "", *name);
        }
    }
    TRY_ALLOC(!known.failed, job->error);
    return FAIL(job->error, WM_ERR_UNSUPPORTED,
                "%s has the architecture '%.60s', and weightmap knows the projectors only of %s. "
                "Leave out --mmproj to convert the text model alone.",
                config->file, config->name, known.items);
}

/* --layers and the options that shape the output are the text model's alone. */
static wm_status describe(const wm_job *source, const wm_translation *text, wm_error *error,
                          wm_job *job)
{
    *job = (wm_job){.model = source->model,
                    .options = source->options,
                    .error = error,
                    .target = WM_OUTPUT_GGUF,
                    .translates = true,
                    .draft = wm_catalog_draft(&source->model->catalog, source->draft.arena)};
    job->options.layers = NULL;
    TRY(wm_select_tensors(job));
    /* The text model's selection has already reported these. */
    job->draft.diagnostics = (wm_diagnostics){0};
    return wm_translate_projector(text, &job->draft, error);
}

/* Projectors are small and sensitive, and llama.cpp's converter offers no type below Q8_0. */
static wm_dtype asked_dtype(const wm_job *source)
{
    wm_dtype dtype = source->mixes.count == 1 ? source->mix->dtype : WM_DTYPE_UNKNOWN;
    bool suits = dtype == WM_DTYPE_Q8_0 || wm_dtypes[dtype].class == WM_CLASS_FLOAT;
    return suits ? dtype : WM_DTYPE_UNKNOWN;
}

static wm_status choose_dtypes(wm_job *job, const wm_projector *projector, wm_dtype asked)
{
    wm_catalog *draft = &job->draft;
    uint64_t values[WM_DTYPE_COUNT] = {0};
    wm_dtype commonest = WM_DTYPE_F32;
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_tensor **tensor = &draft->entries.items[i].tensor;
        wm_dtype dtype = wm_projector_dtype(projector, *tensor, asked);
        /* Only the layers decide the file type: the position embedding can be larger. */
        if (wm_starts_with((*tensor)->name, "v.blk.")) {
            values[dtype] += wm_tensor_value_count(*tensor);
            commonest = values[dtype] > values[commonest] ? dtype : commonest;
        }
        TRY(wm_encode_tensor(job, draft->arena, *tensor, dtype, NULL, tensor));
    }
    return wm_put_type_keys(draft, wm_mix_of(asked ? asked : commonest), asked == WM_DTYPE_Q8_0,
                            job->error);
}

/* Suggests --mmproj only if a trial, which reads no weights, succeeds. */
static wm_status note_tower(wm_job *job, const wm_translation *text)
{
    wm_job trial;
    wm_error problem;
    wm_status status =
        text->projector->parts ? describe(job, text, &problem, &trial) : WM_ERR_UNSUPPORTED;
    if (status == WM_ERR_MEMORY || status == WM_ERR_CANCELLED) {
        return FAIL(job->error, status, "%s", problem.message);
    }
    const wm_ledger_rule rules[] = {
        {NULL, WM_CODE_LEFT_OUT,
         status ? "which the GGUF does not run: left out"
                : "which the GGUF does not run: left out. For pictures, --mmproj writes them to a "
                  "second file"}};
    return wm_ledger_report_unused(&text->tower, rules, job->error);
}

wm_status wm_lay_out_projector(wm_job *job, const wm_translation *text)
{
    if (!job->options.mmproj) {
        if (text->tower.used.count) {
            return note_tower(job, text);
        }
        return WM_STATUS_OK;
    }
    if (!text->projector || !text->projector->parts) {
        return fail_without_projector(job, &text->config);
    }
    wm_job *second = ARENA_NEW(job->draft.arena, wm_job);
    TRY_ALLOC(second, job->error);
    TRY(describe(job, text, job->error, second));
    second->output = second->weights_path = wm_arena_string(job->draft.arena, job->options.mmproj);
    TRY_ALLOC(second->output, job->error);
    TRY(choose_dtypes(second, text->projector, asked_dtype(job)));
    job->projector = second;
    return wm_lay_out_gguf(&second->draft, second->output, 0, &second->files, job->error);
}
