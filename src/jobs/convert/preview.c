/* The tensors that a conversion to GGUF would write, as a model. Nothing is read for it. */
#include "convert/conversion.h"

wm_status wm_preview_gguf(wm_arena *arena, const wm_model *model, const wm_convert_options *options,
                          const wm_model **preview, wm_error *error)
{
    wm_model *made = wm_owner_new(sizeof *made);
    TRY_ALLOC(made && wm_model_defer(arena, made), error);
    TRY_ALLOC(wm_owner_hold(&made->owner.arena, model->settings.owner), error);
    made->owner.wording = model->owner.wording;
    made->settings = model->settings;
    made->settings.owner = &made->owner;
    wm_job job = {.model = model,
                  .options = *options,
                  .budget = options->size,
                  .error = error,
                  .target = WM_OUTPUT_GGUF,
                  .draft = wm_catalog_draft(&model->catalog, &made->owner.arena)};
    TRY(wm_describe_source(&job));
    TRY(wm_describe_output(&job));
    made->catalog = job.draft;
    made->catalog.settings = &made->settings;
    made->catalog.format = "gguf";
    made->catalog.traits = WM_FORMAT_GGUF_KEYS;
    made->metadata = wm_object_value(&made->catalog.metadata);
    /* A GGUF has no tied tensors. */
    for (size_t i = 0; i < made->catalog.entries.count; i++) {
        made->catalog.entries.items[i].tensor->tied_to = NULL;
    }
    TRY(wm_catalog_index(&made->catalog, error));
    *preview = made;
    return WM_STATUS_OK;
}
