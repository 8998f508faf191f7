/* What guides quantising: another GGUF's types, and an importance matrix or an estimate. */
#include "catalog/companion.h"
#include "convert/passes.h"
#include "dtype/grids.h"
#include "quantise/importance.h"
#include "tensor/quantised.h"

static void remove_imatrix_keys(wm_catalog *draft)
{
    static const char *const keys[] = {"quantize.imatrix.file", "quantize.imatrix.dataset",
                                       "quantize.imatrix.entries_count",
                                       "quantize.imatrix.chunks_count"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        wm_remove_member(&draft->metadata, keys[i]);
    }
}

static wm_status read_imatrix(const wm_request *request, wm_catalog *draft,
                              wm_quantising *quantising, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    quantising->importances = ARENA_ARRAY(draft->arena, const wm_tensor *, draft->entries.count);
    TRY_ALLOC(quantising->importances, error);
    remove_imatrix_keys(draft);
    bool is_partial = options->layers || options->only_count || options->drop_count ||
                      draft->entries.count == 0 || request->model->catalog.incomplete;
    return wm_read_importance(request->imatrix, draft, is_partial ? request->model : NULL,
                              quantising->importances, error);
}

/* Floats and Q8_0 have no search, and so nothing to gain. */
static bool may_gain_by_estimate(const wm_request *request, const wm_catalog *draft)
{
    const wm_convert_options *options = &request->options;
    bool may_search = request->has_sizes || options->tensor_type_count || options->types_from;
    for (size_t i = 0; i < request->variants.count; i++) {
        const wm_mix *mix = request->variants.items[i].mix;
        may_search = may_search || (mix && wm_grid_of(mix->dtype));
    }
    return may_search && draft->entries.count;
}

wm_status wm_settle_calibration(wm_catalog *catalog, wm_quantising *quantising, wm_error *error)
{
    for (size_t i = 0; quantising->calibration && i < catalog->entries.count; i++) {
        if (wm_is_quantiser(catalog->entries.items[i].tensor)) {
            remove_imatrix_keys(catalog);
            bool is_full = quantising->calibration->options.is_full;
            return wm_catalog_add_metadata(catalog, "quantize.imatrix.file",
                                           wm_name_value(is_full ? "calibration" : "estimate"),
                                           error);
        }
    }
    quantising->calibration = NULL;
    return WM_STATUS_OK;
}

wm_calibration_options wm_calibration_wanted(const wm_request *request)
{
    const wm_convert_options *options = &request->options;
    return (wm_calibration_options){.is_full = request->calibrates,
                                    .threads = options->threads,
                                    .text = options->text,
                                    .tokens = options->tokens,
                                    .memory = request->calibrates ? options->memory_budget : 0};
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
    if (request->imatrix) {
        return read_imatrix(request, draft, quantising, error);
    }
    if (request->estimates_importance && may_gain_by_estimate(request, draft)) {
        return wm_prepare_calibration(draft, wm_calibration_wanted(request),
                                      &quantising->calibration, error);
    }
    return WM_STATUS_OK;
}
