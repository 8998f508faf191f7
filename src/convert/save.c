/* Writes a model's tensors, just as they are, as one safetensors file. */
#include "base/arguments.h"
#include "model/model.h"
#include "output/document.h"
#include "output/file.h"

/* A safetensors file has no gaps, so it is its header and then its tensors. */
static wm_status stream(const wm_output_file *file, const wm_destination *to,
                        const wm_read_options *options, wm_error *error)
{
    if (!to->receive(to->context, file->header.data, file->header.size)) {
        return FAIL_CANCELLED(error);
    }
    for (size_t i = 0; i < file->tensors.count; i++) {
        TRY(wm_tensor_stream(file->tensors.items[i].tensor, to->receive, to->context, options,
                             error));
    }
    return WM_STATUS_OK;
}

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
        TRY(wm_catalog_append(draft, tensor, error));
    }
    for (size_t i = 0; i < count; i++) {
        TRY(wm_catalog_add_metadata(draft, metadata[i].key,
                                    wm_string_value(wm_text_of(metadata[i].value)), error));
    }
    return wm_catalog_sort(draft, error);
}

wm_status wm_model_save(const wm_model *model, const wm_destination *to, const wm_pair *metadata,
                        size_t metadata_count, const wm_read_options *options, wm_error *error)
{
    REQUIRE(model, "the model", error);
    REQUIRE(wm_pairs_given(metadata, metadata_count), "a key or a value of the metadata", error);
    TRY(wm_check_destination(to, NULL, error));
    wm_arena arena = {0};
    wm_catalog draft = {.settings = &model->settings, .arena = &arena};
    wm_output_files files = {0};
    wm_status status = fill_draft(&draft, model, metadata, metadata_count, error);
    if (!status) {
        status = wm_lay_out_safetensors(&draft, to->path ? to->path : "the output", 0, false,
                                        &files, error);
    }
    if (!status) {
        status = to->path ? wm_output_write(files.items, 1, options, error)
                          : stream(files.items, to, options, error);
    }
    wm_arena_free(&arena);
    return status;
}
