/* Where a GGUF's MTP layers go: inside it, into a drafter's file beside it, or nowhere. */
#include "catalog/layer_name.h"
#include "convert/outputs.h"
#include "family/truncate.h"

/* llama.cpp's -hf finds a drafter by this. */
#define DRAFTER_PREFIX "mtp-"

/* A GGUF's own layers stay where they are, unless the request says otherwise. */
static wm_mtp_place place_for(const wm_request *request, const wm_config *config)
{
    if (request->mtp != WM_MTP_USUAL) {
        return request->mtp;
    }
    bool is_apart = request->route == WM_ROUTE_TO_GGUF && config->family &&
                    config->family->flags & WM_FAMILY_MTP_APART;
    return is_apart ? WM_MTP_APART : WM_MTP_INSIDE;
}

/* Leaves each with its own layers. The embedding and the head are in both. */
static wm_status divide_tensors(wm_catalog *model, wm_catalog *drafter, uint32_t first_mtp,
                                wm_error *error)
{
    size_t count = model->entries.count;
    model->entries.count = drafter->entries.count = 0;
    for (size_t i = 0; i < count; i++) {
        wm_entry entry = model->entries.items[i];
        wm_layer_name_parts parts;
        bool is_shared = !wm_parse_layer_name(entry.tensor->name, NULL, &parts);
        if (is_shared || parts.number < first_mtp) {
            model->entries.items[model->entries.count++] = entry;
        }
        if (is_shared || parts.number >= first_mtp) {
            drafter->entries.items[drafter->entries.count++] = entry;
        }
    }
    TRY(wm_catalog_index(model, error));
    return wm_catalog_index(drafter, error);
}

wm_status wm_separate_drafter(const wm_request *request, wm_catalog *draft, wm_catalog *drafter,
                              wm_error *error)
{
    *drafter = (wm_catalog){0};
    if (request->route != WM_ROUTE_TO_GGUF && request->mtp == WM_MTP_USUAL) {
        return WM_STATUS_OK;
    }
    wm_config config;
    TRY(wm_config_of_keys(draft, &config, error));
    const wm_hparams *hp = &config.hparams;
    wm_mtp_place place = place_for(request, &config);
    if (!hp->mtp_block_count && request->mtp != WM_MTP_USUAL && place != WM_MTP_NONE) {
        return wm_catalog_diagnose(draft, WM_CODE_IDLE_OPTION, error,
                                   "the output has no MTP layer, so --mtp changes nothing");
    }
    if (!hp->mtp_block_count || place == WM_MTP_INSIDE) {
        return WM_STATUS_OK;
    }
    wm_catalog separate;
    TRY_ALLOC(wm_catalog_copy(draft, &separate), error);
    TRY(divide_tensors(draft, &separate, hp->layer_count, error));
    if (place == WM_MTP_APART) {
        *drafter = separate;
    }
    return wm_remove_mtp_keys(&config, &draft->metadata, error);
}

static wm_status add_drafter(const wm_request *request, const wm_catalog *drafter, wm_output *model,
                             wm_outputs *outputs, wm_error *error)
{
    const char *name = wm_path_name(model->path);
    const char *path = wm_arena_format(drafter->arena, "%.*s" DRAFTER_PREFIX "%s",
                                       (int)(name - model->path), model->path, name);
    TRY_ALLOC(path, error);
    wm_quantising plainly = {.mix = model->quantising.mix ? model->quantising.mix
                                                          : model->quantising.nearest_mix};
    TRY(wm_add_variant(request, drafter, path, plainly, outputs, error));
    wm_output *output = outputs->items[outputs->count - 1];
    output->is_companion = true;
    /* The model's output has said whatever the options call for. */
    output->catalog.diagnostics = (wm_diagnostics){0};
    return wm_catalog_diagnose(&output->catalog, WM_CODE_DRAFTER, error,
                               "the MTP layer is in %s, which llama-server drafts with if it is "
                               "given that as -md, and --spec-type draft-mtp",
                               path);
}

wm_status wm_add_drafters(const wm_request *request, const wm_catalog *drafter, wm_outputs *outputs,
                          wm_error *error)
{
    for (size_t i = 0; request->path && drafter->entries.count && i < request->variants.count;
         i++) {
        TRY(add_drafter(request, drafter, outputs->items[i], outputs, error));
    }
    return WM_STATUS_OK;
}
