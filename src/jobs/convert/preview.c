/* A conversion's GGUF as a model, before it exists or before it is published. A preview reads
 * nothing as a dry run. Otherwise it compares a stored head that is tied with the embedding. */
#include "convert/convert.h"
#include "scheme/scheme.h"

/* The routes' passes that decide names, shapes and dtypes. The tokenizer is skipped. */
static wm_status describe(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    TRY(wm_select_tensors(request, NULL, draft, error));
    if (request->route == WM_ROUTE_TO_GGUF) {
        wm_translation text = {.draft = draft,
                               .source_metadata = &request->model->metadata,
                               .options = &request->options,
                               .trusts_ties = request->options.flags & WM_CONVERT_DRY_RUN,
                               .keeps_mtp = request->mtp != WM_MTP_NONE,
                               .error = error};
        TRY(wm_translate_weights(&text));
        TRY(wm_separate_drafter(request, draft, &(wm_catalog){0}, error));
    } else {
        TRY(wm_fold_scales(request, draft, &(bool){false}, error));
        TRY(wm_dequantize(draft, error));
        TRY(wm_carry_metadata(request, draft, error));
    }
    wm_quantising quantising = {.mix = request->variants.items[0].mix,
                                .budget = request->options.size};
    return request->quantises ? wm_choose_dtypes(request, draft, &quantising, error) : WM_STATUS_OK;
}

/* An empty model with the settings of another, which it keeps alive. */
static wm_status start_model(wm_arena *arena, const wm_catalog *like, wm_model **model,
                             wm_error *error)
{
    wm_model *made = *model = wm_model_alloc();
    TRY_ALLOC(made && wm_model_defer(arena, made), error);
    TRY_ALLOC(wm_owner_hold(&made->owner.arena, like->settings->owner), error);
    made->owner.wording = like->settings->owner->wording;
    made->settings = *like->settings;
    made->settings.owner = &made->owner;
    made->catalog = wm_catalog_draft(like, &made->owner.arena);
    return WM_STATUS_OK;
}

static wm_status finish_as_gguf(wm_model *made, wm_error *error)
{
    made->catalog.settings = &made->settings;
    made->catalog.format = "gguf";
    made->catalog.traits = WM_FORMAT_GGUF_KEYS;
    made->metadata = wm_object_value(&made->catalog.metadata);
    /* A GGUF has no tied tensors. */
    for (size_t i = 0; i < made->catalog.entries.count; i++) {
        made->catalog.entries.items[i].tensor->tied_to = NULL;
    }
    return wm_catalog_index(&made->catalog, error);
}

wm_status wm_preview_gguf(wm_arena *arena, const wm_model *model, const wm_convert_options *options,
                          const wm_model **preview, wm_error *error)
{
    wm_model *made;
    TRY(start_model(arena, &model->catalog, &made, error));
    *preview = made;
    wm_request request = {.model = model, .options = *options};
    TRY(wm_resolve_request(&request, &made->catalog, error));
    TRY(describe(&request, &made->catalog, error));
    return finish_as_gguf(made, error);
}

wm_status wm_foresee_gguf(wm_arena *arena, const wm_model *model, wm_convert_options options,
                          const wm_output **output, const wm_model **foreseen, wm_error *error)
{
    wm_request *request = ARENA_NEW(arena, wm_request);
    wm_catalog *draft = ARENA_NEW(arena, wm_catalog);
    wm_outputs outputs = {0};
    TRY_ALLOC(request && draft, error);
    *request = (wm_request){.model = model, .path = "model.gguf", .options = options};
    *draft = wm_catalog_draft(&model->catalog, arena);
    TRY(wm_resolve_request(request, draft, error));
    TRY(wm_follow_route(request, draft, &outputs, error));
    if (outputs.count > 1) {
        options.mtp = "none";
        return wm_foresee_gguf(arena, model, options, output, foreseen, error);
    }
    wm_model *made;
    *output = outputs.items[0];
    TRY(start_model(arena, &model->catalog, &made, error));
    *foreseen = made;
    made->catalog.metadata = (*output)->catalog.metadata;
    TRY_ALLOC(
        VECTOR_APPEND(made->catalog.arena, &made->catalog.entries, &(*output)->catalog.entries),
        error);
    return finish_as_gguf(made, error);
}

wm_status wm_open_written(wm_arena *arena, const wm_output *output, const wm_model **model,
                          wm_error *error)
{
    wm_model *made;
    TRY(start_model(arena, &output->catalog, &made, error));
    *model = made;
    made->settings.location = output->files.items[0].path;
    made->settings.overlay = NULL;
    made->catalog.metadata = output->catalog.metadata;
    TRY(wm_list_written(output, &made->catalog, error));
    return finish_as_gguf(made, error);
}

wm_status wm_preview_like(wm_arena *arena, const wm_model *model, const wm_catalog *like,
                          const wm_model **preview, wm_error *error)
{
    wm_convert_options options = {.mtp = wm_catalog_any_matches(like, "blk.*.nextn.*") ? "inside"
                                                                                       : "none"};
    return wm_preview_gguf(arena, model, &options, preview, error);
}
