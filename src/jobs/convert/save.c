/* Writes a model's tensors, just as they are, as one safetensors file. */
#include "base/arguments.h"
#include "catalog/model.h"
#include "output/file.h"

static wm_status fill_draft(wm_catalog *draft, const wm_model *model, const wm_pair *metadata,
                            size_t count, wm_error *error)
{
    for (size_t i = 0; i < model->catalog.entries.count; i++) {
        wm_tensor *tensor = model->catalog.entries.items[i].tensor;
        if (!wm_dtypes[tensor->dtype].in_safetensors) {
            return FAIL(error, WM_ERR_UNSUPPORTED,
                        "%.200s is %s, which safetensors cannot hold. Cast it first.", tensor->name,
                        wm_tensor_dtype_name(tensor));
        }
        TRY(wm_check_safetensors_name(tensor, "Give it another name.", error));
        TRY(wm_catalog_append(draft, tensor, error));
    }
    for (size_t i = 0; i < count; i++) {
        TRY(wm_catalog_add_metadata(draft, metadata[i].key, wm_name_value(metadata[i].value),
                                    error));
    }
    return wm_catalog_sort(draft, error);
}

static wm_status save(const wm_model *model, const wm_destination *to, const wm_pair *metadata,
                      size_t count, const wm_read_options *options, wm_report *report,
                      wm_error *error)
{
    REQUIRE(to, "the destination", error);
    REQUIRE(wm_pairs_given(metadata, count), "a key or a value of the metadata", error);
    wm_catalog draft = {.settings = &model->settings, .arena = wm_report_arena(report)};
    wm_output_files files = {0};
    TRY(fill_draft(&draft, model, metadata, count, error));
    TRY(wm_lay_out_safetensors(&draft, to->path ? to->path : "the output", 0, false, &files,
                               error));
    return wm_output_send(report, files.items, to, NULL, options, error);
}

wm_status wm_model_save(const wm_model *model, const wm_destination *to, const wm_pair *metadata,
                        size_t metadata_count, const wm_read_options *options, wm_error *error)
{
    wm_report *report;
    wm_status status = wm_report_start(model, &report, error);
    if (!status) {
        status = save(model, to, metadata, metadata_count, options, report, error);
    }
    return wm_report_finish(report, status, NULL, error);
}
