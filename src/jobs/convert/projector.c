/* The second output of a conversion with --mmproj, and the warning of one without. */
#include "gguf/projector.h"

#include "convert/outputs.h"

static wm_status fail_without_projector(const wm_config *config, wm_error *error)
{
    wm_builder known = {.arena = config->arena};
    for (const wm_projector *const *projector = wm_projectors; *projector; projector++) {
        for (const char *const *name = (*projector)->wrappers; *name; name++) {
            wm_builder_format(&known, "%s%s", known.count ? ", " : "", *name);
        }
    }
    TRY_ALLOC(!known.failed, error);
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s has the architecture '%.60s', and weightmap knows the projectors only of %s. "
                "Leave out --mmproj to convert the text model alone.",
                config->file, config->name, known.items);
}

/* --layers is the text model's alone. */
static wm_status describe(const wm_request *request, const wm_translation *text, wm_catalog *draft,
                          wm_error *error)
{
    *draft = wm_catalog_draft(&request->model->catalog, text->draft->arena);
    TRY(wm_select_tensors(request, NULL, draft, error));
    /* The text model's selection has already reported these. */
    draft->diagnostics = (wm_diagnostics){0};
    return wm_translate_projector(text, draft, error);
}

/* Projectors are small and sensitive, and llama.cpp's converter offers no type below Q8_0. */
static wm_dtype asked_dtype(const wm_request *request)
{
    const wm_mix *mix = request->variants.count == 1 ? request->variants.items[0].mix : NULL;
    wm_dtype dtype = mix ? mix->dtype : WM_DTYPE_UNKNOWN;
    bool suits = dtype == WM_DTYPE_Q8_0 || wm_is_float(dtype);
    return suits ? dtype : WM_DTYPE_UNKNOWN;
}

static wm_status choose_dtypes(const wm_request *request, const wm_projector *projector,
                               wm_catalog *draft, wm_error *error)
{
    wm_dtype asked = asked_dtype(request);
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
        TRY(wm_make_cast(draft->arena, *tensor, dtype, wm_cast_flags(request), tensor, error));
    }
    return wm_put_type_keys(draft, wm_mix_of(asked ? asked : commonest), asked == WM_DTYPE_Q8_0,
                            error);
}

/* A trial, which reads no weights. It leaves in *problem why the projector cannot be written. */
static wm_status try_tower(const wm_request *request, const wm_translation *text, wm_error *problem,
                           wm_error *error)
{
    wm_catalog trial;
    problem->status = describe(request, text, &trial, problem);
    if (problem->status == WM_ERR_MEMORY || problem->status == WM_ERR_CANCELLED) {
        return wm_pass_on(problem->status, problem, error);
    }
    return WM_STATUS_OK;
}

static wm_status note_tower(const wm_translation *text, bool converts, wm_error *error)
{
    const wm_ledger_rule rules[] = {
        {NULL, WM_CODE_LEFT_OUT,
         converts
             ? "which the GGUF does not run: left out. For pictures, --mmproj writes them to a "
               "second file"
             : "which the GGUF does not run: left out"}};
    return wm_ledger_report_unused(&text->tower, rules, error);
}

wm_status wm_add_projector(const wm_request *request, const wm_translation *text,
                           wm_outputs *outputs, wm_error *error)
{
    if (!request->options.mmproj || request->may_lack_projector) {
        wm_error problem;
        if (!text->tower.used.count) {
            return WM_STATUS_OK;
        }
        TRY(try_tower(request, text, &problem, error));
        if (!request->options.mmproj) {
            return note_tower(text, !problem.status, error);
        }
        if (problem.status) {
            return wm_catalog_diagnose(text->draft, WM_CODE_PARTIAL_OUTPUT, error,
                                       "there is no projector for pictures, since %.*s",
                                       TEXT_ARGS(wm_cause_of(&problem)));
        }
    }
    if (!text->projector) {
        return fail_without_projector(&text->config, error);
    }
    wm_catalog draft;
    wm_output *output;
    TRY(describe(request, text, &draft, error));
    TRY(choose_dtypes(request, text->projector, &draft, error));
    TRY(wm_add_output(&draft, request->options.mmproj, NULL, outputs, &output, error));
    output->is_companion = true;
    return wm_lay_out_gguf(&output->catalog, output->path, 0, &output->files, error);
}
