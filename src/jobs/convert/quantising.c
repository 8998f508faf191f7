/* The files that guide quantising: another GGUF's types, and the importance matrix. */
#include "catalog/companion.h"
#include "catalog/report.h"
#include "convert/passes.h"
#include "quantise/importance.h"

static wm_status announce_estimate(const wm_request *request, wm_catalog *draft, wm_error *error)
{
    const wm_settings *settings = draft->settings;
    TRY(wm_check_estimate(draft, error));
    TRY(wm_catalog_add_metadata(draft, "quantize.imatrix.file", wm_name_value("estimate"), error));
    if (!settings->store || !settings->store->is_remote) {
        return WM_STATUS_OK;
    }
    static const char twice[] = "an estimate reads the weights twice, so they are fetched twice; a "
                                "download first, or an importance file, avoids that";
    /* A warning would only be shown after the transfer, so give notice now. */
    if (settings->options.notice && !(request->options.flags & WM_CONVERT_DRY_RUN)) {
        settings->options.notice(settings->options.notice_context, twice);
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(draft, WM_CODE_FETCHED_TWICE, error, "%s", twice);
}

static wm_status find_guides(const wm_request *request, wm_catalog *draft, wm_guide **guides,
                             wm_error *error)
{
    static const char *const keys[] = {"quantize.imatrix.file", "quantize.imatrix.dataset",
                                       "quantize.imatrix.entries_count",
                                       "quantize.imatrix.chunks_count"};
    const wm_convert_options *options = &request->options;
    *guides = ARENA_ARRAY(draft->arena, wm_guide, draft->entries.count);
    TRY_ALLOC(*guides, error);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        wm_remove_member(&draft->metadata, keys[i]);
    }
    if (request->estimates_importance) {
        return announce_estimate(request, draft, error);
    }
    bool is_partial = options->layers || options->only_count || options->drop_count ||
                      draft->entries.count == 0 || request->model->catalog.incomplete;
    return wm_read_importance(request->imatrix, draft, is_partial ? request->model : NULL, *guides,
                              error);
}

wm_status wm_prepare_quantising(const wm_request *request, wm_catalog *draft,
                                wm_quantising *quantising, wm_error *error)
{
    *quantising = (wm_quantising){0};
    if (request->quantises) {
        TRY(wm_catalog_sort(draft, error));
    }
    if (request->options.types_from) {
        const wm_model *other;
        TRY(wm_open_companion(draft, request->options.types_from, &other, error));
        quantising->other_types = &other->catalog;
    }
    if (request->imatrix || request->estimates_importance) {
        return find_guides(request, draft, &quantising->guides, error);
    }
    return WM_STATUS_OK;
}
