/* The routes of a conversion. Each is a list of passes that ends in outputs. */
#include "adapter/adapter.h"
#include "convert/convert.h"
#include "convert/runtime.h"
#include "family/truncate.h"
#include "scheme/scheme.h"

/* The start of the routes that begin with the source's own names and keys. */
static wm_status carry_over(const wm_request *request, wm_catalog *draft, bool *has_folded,
                            wm_error *error)
{
    TRY(wm_note_partial_gguf(request, draft, error));
    TRY(wm_skip_rounding(request, draft, error));
    TRY(wm_fold_scales(request, draft, has_folded, error));
    TRY(wm_truncate_tensors(request->model, draft, request->first_layers, error));
    return wm_carry_metadata(request, draft, error);
}

static wm_status copy(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                      wm_error *error)
{
    bool has_folded;
    wm_catalog drafter;
    wm_quantising quantising;
    TRY(carry_over(request, draft, &has_folded, error));
    if (wm_format_has(draft, WM_FORMAT_GGUF_KEYS)) {
        TRY(wm_shorten_metadata(request, draft, error));
    }
    TRY(wm_check_trained_tokens(request, draft, error));
    TRY(wm_separate_drafter(request, draft, &drafter, error));
    TRY(wm_prepare_quantising(request, draft, &quantising, error));
    if (request->container == WM_CONTAINER_FOLDER && !request->share) {
        TRY(wm_fit_names_to_config(request, draft, error));
    }
    TRY(wm_check_cast(request, draft, has_folded, error));
    TRY(wm_add_variants(request, draft, quantising, outputs, error));
    return wm_add_drafters(request, &drafter, outputs, error);
}

static wm_status to_gguf(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                         wm_error *error)
{
    wm_translation text = {.draft = draft,
                           .source_metadata = &request->model->metadata,
                           .options = &request->options,
                           .layers = request->first_layers,
                           .keeps_mtp = request->mtp != WM_MTP_NONE && !request->first_layers,
                           .error = error};
    wm_outputs projector = {0};
    wm_catalog drafter;
    wm_quantising quantising;
    TRY(wm_skip_rounding(request, draft, error));
    TRY(wm_translate(&text));
    TRY(wm_add_projector(request, &text, &projector, error));
    TRY(wm_shorten_metadata(request, draft, error));
    TRY(wm_check_trained_tokens(request, draft, error));
    TRY(wm_separate_drafter(request, draft, &drafter, error));
    TRY(wm_prepare_quantising(request, draft, &quantising, error));
    TRY(wm_add_variants(request, draft, quantising, outputs, error));
    TRY(wm_add_drafters(request, &drafter, outputs, error));
    if (projector.count) {
        TRY_ALLOC(VECTOR_PUSH(draft->arena, outputs, projector.items[0]), error);
    }
    return WM_STATUS_OK;
}

/* --set and --unset apply to the GGUF's keys, before config.json is made from them. */
static wm_status to_transformers(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                                 wm_error *error)
{
    bool has_folded;
    TRY(carry_over(request, draft, &has_folded, error));
    TRY(wm_check_last_layer(request, draft, error));
    TRY(wm_shorten_metadata(request, draft, error));
    TRY(wm_edit_metadata(request, draft, error));
    wm_generated_files generated = {0};
    wm_reverse_translation back = {.draft = draft,
                                   .dtype = wm_torch_dtype_name(wm_loading_dtype(request, draft)),
                                   .skips_tokenizer = request->options.vocab_folder != NULL,
                                   .files = &generated,
                                   .error = error};
    TRY(wm_translate_back(&back));
    TRY(wm_check_cast(request, draft, has_folded, error));
    TRY(wm_choose_dtypes(request, draft, &(wm_quantising){0}, error));

    wm_output *folder;
    TRY(wm_add_output(draft, request->path, request->weights_name, outputs, &folder, error));
    TRY(wm_lay_out_generated(request, folder, &generated, error));
    return wm_lay_out_weights(request, folder, error);
}

static wm_status to_runtime(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                            wm_error *error)
{
    wm_runtime_model *model = ARENA_NEW(draft->arena, wm_runtime_model);
    TRY_ALLOC(model, error);
    *model = (wm_runtime_model){.request = request, .draft = draft, .error = error};
    TRY(wm_check_cast(request, draft, false, error));
    TRY(wm_require_usual_tensors(draft, &request->model->metadata, error));
    TRY(wm_carry_metadata(request, draft, error));
    TRY(wm_check_trained_tokens(request, draft, error));
    TRY(wm_prepare_runtime_model(model));
    return wm_add_runtime_outputs(model, outputs);
}

static wm_status adapter(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                         wm_error *error)
{
    TRY(wm_translate_adapter(draft, request->options.base, error));
    TRY(wm_check_cast(request, draft, false, error));
    return wm_add_variants(request, draft, (wm_quantising){0}, outputs, error);
}

static wm_status pipeline(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                          wm_error *error)
{
    TRY(wm_skip_rounding(request, draft, error));
    TRY(wm_check_trained_tokens(request, draft, error));
    return wm_add_pipeline(request, draft, outputs, error);
}

wm_status wm_follow_route(const wm_request *request, wm_catalog *draft, wm_outputs *outputs,
                          wm_error *error)
{
    typedef wm_status (*route_fn)(const wm_request *, wm_catalog *, wm_outputs *, wm_error *);
    static const route_fn routes[] = {
        [WM_ROUTE_COPY] = copy,
        [WM_ROUTE_TO_GGUF] = to_gguf,
        [WM_ROUTE_TO_TRANSFORMERS] = to_transformers,
        [WM_ROUTE_TO_RUNTIME] = to_runtime,
        [WM_ROUTE_DENOISER] = wm_add_denoisers,
        [WM_ROUTE_ADAPTER] = adapter,
        [WM_ROUTE_PIPELINE] = pipeline,
    };
    TRY(wm_select_tensors(request, request->selected, draft, error));
    return routes[request->route](request, draft, outputs, error);
}
