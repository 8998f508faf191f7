/* From a draft to the files of each variant. */
#include "convert/outputs.h"

#include "quantise/budget.h"

wm_status wm_add_output(const wm_catalog *draft, const char *path, const char *weights_name,
                        wm_outputs *outputs, wm_output **output, wm_error *error)
{
    wm_arena *arena = draft->arena;
    wm_output *made = *output = ARENA_NEW(arena, wm_output);
    TRY_ALLOC(made && VECTOR_PUSH(arena, outputs, made), error);
    made->is_folder = weights_name != NULL;
    made->path = wm_arena_string(arena, path);
    made->weights_path = made->is_folder ? wm_path_join(arena, path, weights_name) : made->path;
    TRY_ALLOC(made->path && made->weights_path && wm_catalog_copy(draft, &made->catalog), error);
    return WM_STATUS_OK;
}

wm_status wm_lay_out_weights(const wm_request *request, wm_output *output, wm_error *error)
{
    return wm_lay_out_safetensors(&output->catalog, output->weights_path,
                                  request->options.max_shard_bytes, request->share != NULL,
                                  &output->files, error);
}

static wm_status lay_out_gguf(const wm_request *request, wm_output *output, wm_error *error)
{
    wm_catalog *catalog = &output->catalog;
    const char *name = wm_value_string(wm_member_value(&catalog->metadata, "general.architecture"));
    if (request->options.flags & WM_CONVERT_CONTAINER_ONLY &&
        (!name || strcmp(name, "unknown") == 0)) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_CONTAINER_ONLY, error,
            "%s names no architecture, so llama.cpp will not run it: "
            "--container-only keeps the tensors alone, under the source's names",
            output->path));
    }
    TRY(wm_check_loadable(request, output->path, catalog, error));
    return wm_lay_out_gguf(catalog, output->path, request->options.max_shard_bytes, &output->files,
                           error);
}

static wm_status lay_out_folder(const wm_request *request, wm_output *output, wm_error *error)
{
    wm_catalog *catalog = &output->catalog;
    if (wm_format_has(catalog, WM_FORMAT_GGUF_KEYS) &&
        (wm_catalog_any_matches(catalog, "token_embd.weight") ||
         wm_catalog_any_matches(catalog, "blk.[0-9]*"))) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_FOREIGN_NAMES, error,
                                "%s has llama.cpp's names and forms, and no config; --target "
                                "transformers writes a folder that transformers loads",
                                output->path));
    }
    TRY(wm_lay_out_sidecars(request, output, &(wm_strings){0}, error));
    size_t sidecars = output->files.count;
    TRY(wm_lay_out_weights(request, output, error));
    if (output->files.count > sidecars + 1 && wm_starts_with(request->weights_name, "adapter")) {
        return wm_catalog_diagnose(catalog, WM_CODE_WILL_NOT_LOAD, error,
                                   "PEFT loads no adapter that is in shards, as %s would be. Leave "
                                   "out --max-shard-size",
                                   output->path);
    }
    return WM_STATUS_OK;
}

wm_status wm_add_variant(const wm_request *request, const wm_catalog *draft, const char *path,
                         wm_quantising quantising, wm_outputs *outputs, wm_error *error)
{
    wm_output *output;
    TRY(wm_add_output(draft, path, request->weights_name, outputs, &output, error));
    output->quantising = quantising;
    TRY(wm_choose_dtypes(request, &output->catalog, &output->quantising, error));
    TRY(wm_settle_calibration(&output->catalog, &output->quantising, error));
    TRY(wm_edit_metadata(request, &output->catalog, error));
    switch (request->container) {
    case WM_CONTAINER_GGUF:
        return lay_out_gguf(request, output, error);
    case WM_CONTAINER_FOLDER:
        return lay_out_folder(request, output, error);
    default:
        return wm_lay_out_weights(request, output, error);
    }
}

/* The headers' size is known only after layout, so the budget is reduced until the files fit. */
static wm_status add_within_size(const wm_request *request, const wm_catalog *draft,
                                 const char *path, uint64_t size, wm_quantising quantising,
                                 wm_outputs *outputs, wm_error *error)
{
    for (quantising.budget = size;; outputs->count--) {
        TRY(wm_add_variant(request, draft, path, quantising, outputs, error));
        const wm_output *trial = outputs->items[outputs->count - 1];
        uint64_t total = wm_output_bytes(&trial->files);
        uint64_t tensors = 0;
        for (size_t i = 0; i < trial->catalog.entries.count; i++) {
            const wm_tensor *tensor = trial->catalog.entries.items[i].tensor;
            tensors += wm_padded_bytes(tensor, tensor->dtype);
        }
        if (total <= size) {
            return WM_STATUS_OK;
        }
        if (tensors > quantising.budget || quantising.budget == 1) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "no GGUF of %s fits in %s. The least that can be met is --size %" PRIu64
                        " (%s).",
                        draft->files.items[0], wm_format_size(size).text, total,
                        wm_format_size(total).text);
        }
        quantising.budget = total - tensors < size ? size - (total - tensors) : 1;
    }
}

/* The bytes that a variant may take; 0 for no limit. */
static wm_status find_size(const wm_request *request, const wm_catalog *draft,
                           const wm_variant *variant, wm_quantising quantising, uint64_t *size,
                           wm_error *error)
{
    wm_outputs trial = {0};
    *size = variant->size;
    quantising.mix = variant->as_large_as;
    if (quantising.mix) {
        TRY(wm_add_variant(request, draft, variant->path, quantising, &trial, error));
        *size = wm_output_bytes(&trial.items[0]->files);
    }
    return WM_STATUS_OK;
}

wm_status wm_add_variants(const wm_request *request, const wm_catalog *draft,
                          wm_quantising quantising, wm_outputs *outputs, wm_error *error)
{
    for (size_t i = 0; i < request->variants.count; i++) {
        const wm_variant *variant = &request->variants.items[i];
        uint64_t size;
        quantising.mix = variant->mix;
        TRY(find_size(request, draft, variant, quantising, &size, error));
        if (size) {
            TRY(add_within_size(request, draft, variant->path, size, quantising, outputs, error));
        } else {
            TRY(wm_add_variant(request, draft, variant->path, quantising, outputs, error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_list_written(const wm_output *output, wm_catalog *written, wm_error *error)
{
    for (size_t i = 0; i < output->files.count; i++) {
        const wm_output_file *file = &output->files.items[i];
        wm_source *bytes;
        TRY(wm_open_unpublished(written->arena, file, &bytes, error));
        for (size_t j = 0; j < file->tensors.count; j++) {
            const wm_tensor *tensor = file->tensors.items[j].tensor;
            wm_tensor *stored;
            TRY(wm_make_stored_like(written->arena, tensor, bytes, file->offsets.items[j], &stored,
                                    error));
            TRY(wm_catalog_append_as(written, stored, tensor->name, error));
        }
    }
    return WM_STATUS_OK;
}
