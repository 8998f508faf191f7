/* The files beside the weights, for an output folder. Each is copied, known to be harmless to leave
 * out, or reported. */
#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "convert/model_folder.h"
#include "convert/runtime.h"
#include "gguf/card.h"
#include "gguf/merged_card.h"

static const char *const other_weights[] = {
    "*.safetensors", "*.index.json", "*.index.*.json", "*.bin",  "*.pt",      "*.pth", "*.ckpt",
    "*.gguf",        "*.npy",        "*.npz",          "*.h5",   "*.msgpack", "*.ot",  "*.onnx",
    "*.tflite",      "onnx",         "openvino",       "coreml", "original",  NULL};
static const char *const for_people[] = {".*",          "*/.*",    "*.md",  "README*",
                                         "LICEN[CS]E*", "NOTICE*", "*.png", "*.jpg",
                                         "*.pdf",       "*.chk",   NULL};
static const char *const from_training[] = {
    "trainer_state.json", "*_results.json", "checkpoint-*", "runs", "eval", "__pycache__", NULL};
/* Other weights were already reported when the model was opened. */
static const wm_ledger_rule rules[] = {
    {other_weights, WM_CODE_HARMLESS, NULL},
    {for_people, WM_CODE_HARMLESS, NULL},
    {from_training, WM_CODE_HARMLESS, NULL},
    {NULL, WM_CODE_FILE_NOT_COPIED,
     "which the output does not get; copy what the model needs of that"},
};

/* NULL when memory runs out. */
static const char *path_in(const wm_output *output, const char *name)
{
    return wm_path_join(output->catalog.arena, output->path, name);
}

/* A file is copied as a U8 tensor. */
wm_status wm_lay_out_copy(wm_output *output, const wm_settings *place, const char *name,
                          wm_error *error)
{
    wm_catalog *draft = &output->catalog;
    wm_source *source;
    TRY(wm_sidecar_open(place, draft->arena, name, &source, error));
    if (!source) {
        return WM_STATUS_OK;
    }
    wm_tensor *bytes;
    wm_output_file file = {.path = path_in(output, name)};
    TRY(wm_make_vector(draft->arena, draft->settings->owner, name, source, WM_DTYPE_U8, &bytes,
                       error));
    TRY(wm_output_add(draft->arena, &file, bytes, 1, error));
    TRY_ALLOC(file.path && VECTOR_PUSH(draft->arena, &output->files, file), error);
    return WM_STATUS_OK;
}

/* config.json is corrected, and after dequantising so is Meta's params.json. */
static wm_status add_settings(const wm_request *request, wm_output *output, const char *name,
                              bool is_config, wm_error *error)
{
    wm_catalog *draft = &output->catalog;
    const wm_value *found;
    TRY(wm_sidecar_json(draft->settings, draft->arena, name, &found, error));
    wm_value settings = found ? *found : (wm_value){0};
    if (is_config && settings.type == WM_VALUE_OBJECT) {
        TRY(wm_correct_config(request, draft, &settings, error));
        if (output->staging) {
            TRY(wm_add_runtime_settings(request, output, &settings, error));
        }
    } else if (wm_value_find(found, "quantization") ||
               wm_value_find(found, "quantization_config")) {
        wm_remove_quantisation(&settings);
    } else {
        return found ? wm_lay_out_copy(output, draft->settings, name, error) : WM_STATUS_OK;
    }
    return wm_lay_out_json(draft->arena, path_in(output, name), settings, &output->files, error);
}

static wm_status add_companion(const wm_request *request, wm_output *output, const char *name,
                               wm_error *error)
{
    wm_catalog *draft = &output->catalog;
    bool is_dequantised = wm_catalog_has_flag(draft, WM_OPEN_DEQUANTIZE);
    bool is_config = strcmp(name, "config.json") == 0;
    if (is_config || (is_dequantised && strcmp(name, "params.json") == 0)) {
        return add_settings(request, output, name, is_config, error);
    }
    bool is_outdated = is_dequantised && wm_companion_of(name) == WM_COMPANION_QUANTISED;
    /* transformers would apply a merged adapter a second time. */
    is_outdated |= draft->settings->overlay && wm_starts_with(name, "adapter_");
    bool is_there = output->is_in_place && wm_path_name(name) != name;
    /* An adapter's weights are a sidecar of its base, but not of the adapter itself. */
    const char *weights = wm_weights_name_for(draft->files.items[0]);
    if (is_outdated || is_there || strncmp(name, weights, strcspn(weights, ".") + 1) == 0) {
        return WM_STATUS_OK;
    }
    return wm_lay_out_copy(output, draft->settings, name, error);
}

static wm_status account_for(wm_output *output, const wm_model_folder *folder,
                             const wm_strings *handled, wm_error *error)
{
    const wm_settings *settings = output->catalog.settings;
    wm_ledger ledger = {.catalog = &output->catalog, .place = wm_path_or_dot(settings->folder)};
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        TRY(wm_ledger_enter(&ledger, name, error));
        if (wm_companion_of(name) || wm_strings_contain(handled, name)) {
            wm_ledger_use(&ledger, name);
        }
    }
    for (size_t i = 0; i < output->catalog.files.count; i++) {
        wm_ledger_use(&ledger, wm_path_name(output->catalog.files.items[i]));
    }
    if (folder->usual.count) {
        TRY(wm_catalog_diagnose(
            &output->catalog, WM_CODE_FILE_NOT_COPIED, error,
            "%s was not listed, so only files of the usual names are copied from it",
            ledger.place));
    }
    return wm_ledger_report_unused(&ledger, rules, error);
}

static bool is_for_tokenizer(const char *name)
{
    return wm_companion_of(name) &&
           (wm_is_tokenizer_file(name) || wm_glob_matches("tokenization_*.py", name));
}

/* Adds the names that only an adapter's folder has. The rest come from there if it has them. */
static wm_status list_adapters_files(wm_output *output, wm_model_folder *folder, wm_error *error)
{
    const wm_overlay *overlay = output->catalog.settings->overlay;
    wm_model_folder own = {0};
    if (overlay && overlay->tokenizer) {
        TRY(wm_list_model_folder(overlay->tokenizer, output->catalog.arena, &own, error));
    }
    for (size_t i = 0; i < own.names.count + own.usual.count; i++) {
        const char *name =
            i < own.names.count ? own.names.items[i] : own.usual.items[i - own.names.count];
        if ((is_for_tokenizer(name) || strcmp(name, "generation_config.json") == 0) &&
            !wm_strings_contain(&folder->names, name) &&
            !wm_strings_contain(&folder->usual, name)) {
            TRY_ALLOC(VECTOR_PUSH(output->catalog.arena, &folder->names, name), error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status copy_tokenizer(wm_output *output, const char *vocab_folder, wm_error *error)
{
    wm_settings place = *output->catalog.settings;
    place.store = wm_local_store();
    place.folder = vocab_folder;
    wm_model_folder folder;
    TRY(wm_list_model_folder(&place, output->catalog.arena, &folder, error));
    bool has_tokens = false;
    for (size_t i = 0; i < folder.names.count; i++) {
        const char *name = folder.names.items[i];
        if (is_for_tokenizer(name)) {
            TRY(wm_lay_out_copy(output, &place, name, error));
            has_tokens = has_tokens || wm_is_vocabulary_file(name);
        }
    }
    if (!has_tokens) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "there is no tokenizer in %s. Give --vocab-dir a folder with a tokenizer.json "
                    "or a tokenizer.model.",
                    place.folder);
    }
    return WM_STATUS_OK;
}

static wm_status add_module_weight(wm_output *output, const wm_generated_file *made,
                                   wm_error *error)
{
    wm_catalog module = wm_catalog_draft(&output->catalog, output->catalog.arena);
    const char *path = path_in(output, made->name);
    TRY_ALLOC(path, error);
    TRY(wm_catalog_append(&module, made->tensor, error));
    return wm_lay_out_safetensors(&module, path, 0, false, &output->files, error);
}

static wm_status add_merged_card(wm_output *output, wm_error *error)
{
    wm_builder text = {.arena = output->catalog.arena};
    bool has_card;
    if (!wm_has_merged_card(&output->catalog)) {
        return WM_STATUS_OK;
    }
    TRY(wm_find_other_card(output->catalog.arena, output->path, &has_card, error));
    if (has_card) {
        return WM_STATUS_OK;
    }
    TRY(wm_write_merged_card(&output->catalog, &text, error));
    return wm_lay_out_text(path_in(output, WM_CARD_FILE), &text, &output->files, error);
}

/* Nothing is copied from beside the source, even if the output goes there. */
wm_status wm_lay_out_generated(const wm_request *request, wm_output *output,
                               const wm_generated_files *generated, wm_error *error)
{
    TRY(add_merged_card(output, error));
    for (size_t i = 0; i < generated->count; i++) {
        const wm_generated_file *made = &generated->items[i];
        if (made->tensor) {
            TRY(add_module_weight(output, made, error));
        } else {
            TRY(wm_lay_out_text(path_in(output, made->name), &made->text, &output->files, error));
        }
    }
    const char *vocab_folder = request->options.vocab_folder;
    return vocab_folder ? copy_tokenizer(output, vocab_folder, error) : WM_STATUS_OK;
}

wm_status wm_lay_out_sidecars(const wm_request *request, wm_output *output,
                              const wm_strings *handled, wm_error *error)
{
    if (!request->share) {
        TRY(add_merged_card(output, error));
    }
    const wm_settings *settings = output->catalog.settings;
    output->is_in_place = settings->address && !settings->store->is_remote &&
                          wm_is_same_file(settings->address, output->path);
    /* Files beside a ggml file describe other tensor names and another row order. */
    if (!settings->folder || wm_format_has(&output->catalog, WM_FORMAT_OWN_SETTINGS)) {
        return WM_STATUS_OK;
    }
    wm_model_folder folder;
    TRY(wm_list_model_folder(settings, output->catalog.arena, &folder, error));
    TRY(list_adapters_files(output, &folder, error));
    for (size_t i = 0; i < folder.names.count; i++) {
        if (wm_companion_of(folder.names.items[i])) {
            TRY(add_companion(request, output, folder.names.items[i], error));
        }
    }
    for (size_t i = 0; i < folder.usual.count; i++) {
        TRY(add_companion(request, output, folder.usual.items[i], error));
    }
    /* The neighbours of a lone file, such as other downloads, have nothing to do with it. */
    bool is_lone = !output->files.count && !request->model->catalog.pipeline &&
                   strcmp(settings->location, settings->folder) != 0;
    return is_lone || output->is_in_place ? WM_STATUS_OK
                                          : account_for(output, &folder, handled, error);
}
