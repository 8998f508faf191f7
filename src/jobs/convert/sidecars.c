/* The files beside the weights, for an output folder. Each is copied, known to be harmless to leave
 * out, or reported. */
#include "catalog/ledger.h"
#include "catalog/sidecar.h"
#include "convert/conversion.h"
#include "convert/model_folder.h"
#include "gguf/card.h"
#include "gguf/merged_card.h"
#include "syntax/json_write.h"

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

static wm_status add_file(wm_job *job, const char *name, wm_output_file *file)
{
    file->path = wm_path_join(job->draft.arena, job->output, name);
    TRY_ALLOC(file->path && VECTOR_PUSH(job->draft.arena, &job->files, *file), job->error);
    return WM_STATUS_OK;
}

/* A file is copied as a U8 tensor. */
static wm_status add_copy(wm_job *job, const wm_settings *place, const char *name)
{
    wm_catalog *draft = &job->draft;
    wm_source *source;
    TRY(wm_sidecar_open(place, draft->arena, name, &source, job->error));
    if (!source) {
        return WM_STATUS_OK;
    }
    wm_tensor *bytes;
    wm_output_file file = {0};
    TRY(wm_make_vector(draft->arena, draft->settings->owner, name, source, WM_DTYPE_U8, &bytes,
                       job->error));
    TRY(wm_output_add(draft->arena, &file, bytes, 1, job->error));
    return add_file(job, name, &file);
}

static wm_status add_json(wm_job *job, const char *name, const wm_value *value)
{
    wm_builder text = {.arena = job->draft.arena};
    wm_output_file file = {0};
    TRY(wm_json_write(&text, value, true, job->error));
    TRY(wm_output_set_header(&file, &text, 1, job->error));
    return add_file(job, name, &file);
}

static wm_status add_dequantised_params(wm_job *job, const char *name)
{
    wm_catalog *draft = &job->draft;
    const wm_value *found;
    TRY(wm_sidecar_json(draft->settings, draft->arena, name, &found, job->error));
    if (!wm_value_find(found, "quantization") && !wm_value_find(found, "quantization_config")) {
        return add_copy(job, draft->settings, name);
    }
    wm_value params = *found;
    wm_remove_quantisation(&params);
    return add_json(job, name, &params);
}

static wm_status add_config(wm_job *job)
{
    wm_catalog *draft = &job->draft;
    const wm_value *found;
    TRY(wm_sidecar_json(draft->settings, draft->arena, "config.json", &found, job->error));
    if (wm_value_type_of(found) != WM_VALUE_OBJECT) {
        if (found) {
            return add_copy(job, draft->settings, "config.json");
        }
        return WM_STATUS_OK;
    }
    wm_value config = *found;
    TRY(wm_correct_config(job, &config));
    return add_json(job, "config.json", &config);
}

wm_status wm_lay_out_copy(wm_job *job, const char *name)
{
    return add_copy(job, job->draft.settings, name);
}

/* An adapter's weights are a sidecar of its base, but not of the adapter itself. */
static bool is_the_model(const wm_job *job, const char *name)
{
    const char *own = wm_weights_name_for(job->draft.files.items[0]);
    return strncmp(name, own, strcspn(own, ".") + 1) == 0;
}

static wm_status add_companion(wm_job *job, const char *name)
{
    if (strcmp(name, "config.json") == 0) {
        return add_config(job);
    }
    if (strcmp(name, "params.json") == 0 && wm_catalog_has_flag(&job->draft, WM_OPEN_DEQUANTIZE)) {
        return add_dequantised_params(job, name);
    }
    bool is_outdated = wm_companion_of(name) == WM_COMPANION_QUANTISED &&
                       wm_catalog_has_flag(&job->draft, WM_OPEN_DEQUANTIZE);
    /* transformers would apply a merged adapter a second time. */
    is_outdated |= job->draft.settings->overlay && wm_starts_with(name, "adapter_");
    bool is_there = job->is_in_place && wm_path_name(name) != name;
    if (is_outdated || is_there || is_the_model(job, name)) {
        return WM_STATUS_OK;
    }
    return add_copy(job, job->draft.settings, name);
}

static wm_status account_for(wm_job *job, const wm_model_folder *folder)
{
    const wm_settings *settings = job->draft.settings;
    wm_ledger ledger = {.catalog = &job->draft,
                        .place = *settings->folder ? settings->folder : "."};
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        TRY(wm_ledger_enter(&ledger, name, job->error));
        if (wm_companion_of(name) || wm_strings_contain(&job->accounted, name)) {
            wm_ledger_use(&ledger, name);
        }
    }
    for (size_t i = 0; i < job->draft.files.count; i++) {
        wm_ledger_use(&ledger, wm_path_name(job->draft.files.items[i]));
    }
    if (folder->usual.count) {
        TRY(wm_catalog_diagnose(
            &job->draft, WM_CODE_FILE_NOT_COPIED, job->error,
            "%s was not listed, so only files of the usual names are copied from it",
            ledger.place));
    }
    return wm_ledger_report_unused(&ledger, rules, job->error);
}

static bool is_for_tokenizer(const char *name)
{
    return wm_companion_of(name) &&
           (wm_is_tokenizer_file(name) || wm_glob_matches("tokenization_*.py", name));
}

/* Adds the names that only an adapter's folder has. The rest come from there if it has them. */
static wm_status list_adapters_files(wm_job *job, wm_model_folder *folder)
{
    const wm_overlay *overlay = job->draft.settings->overlay;
    wm_model_folder own = {0};
    if (overlay && overlay->tokenizer) {
        TRY(wm_list_model_folder(overlay->tokenizer, job->draft.arena, &own, job->error));
    }
    for (size_t i = 0; i < own.names.count + own.usual.count; i++) {
        const char *name =
            i < own.names.count ? own.names.items[i] : own.usual.items[i - own.names.count];
        if ((is_for_tokenizer(name) || strcmp(name, "generation_config.json") == 0) &&
            !wm_strings_contain(&folder->names, name) &&
            !wm_strings_contain(&folder->usual, name)) {
            TRY_ALLOC(VECTOR_PUSH(job->draft.arena, &folder->names, name), job->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status copy_tokenizer(wm_job *job)
{
    wm_settings place = *job->draft.settings;
    place.store = wm_local_store();
    place.folder = job->options.vocab_folder;
    wm_model_folder folder;
    TRY(wm_list_model_folder(&place, job->draft.arena, &folder, job->error));
    bool has_tokens = false;
    for (size_t i = 0; i < folder.names.count; i++) {
        const char *name = folder.names.items[i];
        if (is_for_tokenizer(name)) {
            TRY(add_copy(job, &place, name));
            has_tokens = has_tokens || wm_is_vocabulary_file(name);
        }
    }
    if (!has_tokens) {
        return FAIL(job->error, WM_ERR_INCOMPLETE,
                    "there is no tokenizer in %s. Give --vocab-dir a folder with a tokenizer.json "
                    "or a tokenizer.model.",
                    place.folder);
    }
    return WM_STATUS_OK;
}

static wm_status add_module_weight(wm_job *job, const wm_generated_file *made)
{
    wm_catalog module = wm_catalog_draft(&job->draft, job->draft.arena);
    const char *path = wm_path_join(module.arena, job->output, made->name);
    TRY_ALLOC(path, job->error);
    TRY(wm_catalog_append(&module, made->tensor, job->error));
    return wm_lay_out_safetensors(&module, path, 0, false, &job->files, job->error);
}

/* With --target nothing is copied from beside the source, even if the output goes there. */
static wm_status add_made_files(wm_job *job)
{
    for (size_t i = 0; i < job->generated_files.count; i++) {
        wm_generated_file *made = &job->generated_files.items[i];
        wm_output_file file = {0};
        if (made->tensor) {
            TRY(add_module_weight(job, made));
            continue;
        }
        TRY(wm_output_set_header(&file, &made->text, 1, job->error));
        TRY(add_file(job, made->name, &file));
    }
    if (job->options.vocab_folder) {
        return copy_tokenizer(job);
    }
    return WM_STATUS_OK;
}

static wm_status add_merged_card(wm_job *job)
{
    wm_builder text = {.arena = job->draft.arena};
    wm_output_file file = {0};
    bool has_card;
    TRY(wm_find_other_card(job->draft.arena, job->output, &has_card, job->error));
    if (has_card) {
        return WM_STATUS_OK;
    }
    TRY(wm_write_merged_card(&job->draft, &text, job->error));
    TRY(wm_output_set_header(&file, &text, 1, job->error));
    return add_file(job, WM_CARD_FILE, &file);
}

wm_status wm_lay_out_sidecars(wm_job *job)
{
    if (wm_has_merged_card(&job->draft) && !job->share) {
        TRY(add_merged_card(job));
    }
    if (job->options.target) {
        return add_made_files(job);
    }
    const wm_settings *settings = job->draft.settings;
    wm_os_identity source;
    wm_os_identity output;
    job->is_in_place = settings->address && !settings->store->is_remote &&
                       wm_os_identify(settings->address, true, &source) &&
                       wm_os_identify(job->output, true, &output) && wm_os_same(source, output);
    /* Files beside a ggml file describe other tensor names and another row order. */
    if (!settings->folder || wm_format_has(&job->draft, WM_FORMAT_OWN_SETTINGS)) {
        return WM_STATUS_OK;
    }
    wm_model_folder folder;
    TRY(wm_list_model_folder(settings, job->draft.arena, &folder, job->error));
    TRY(list_adapters_files(job, &folder));
    for (size_t i = 0; i < folder.names.count; i++) {
        if (wm_companion_of(folder.names.items[i])) {
            TRY(add_companion(job, folder.names.items[i]));
        }
    }
    for (size_t i = 0; i < folder.usual.count; i++) {
        TRY(add_companion(job, folder.usual.items[i]));
    }
    /* The neighbours of a lone file, such as other downloads, have nothing to do with it. */
    bool is_lone = !job->files.count && !job->model->catalog.pipeline &&
                   strcmp(settings->location, settings->folder) != 0;
    return is_lone || job->is_in_place ? WM_STATUS_OK : account_for(job, &folder);
}
