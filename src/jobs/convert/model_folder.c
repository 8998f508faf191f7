/* The names in a model's folder, and in the subfolders that its libraries load. */
#include "convert/model_folder.h"

#include "catalog/ledger.h"
#include "catalog/pipeline.h"
#include "catalog/sidecar.h"
#include "scheme/scheme.h"

#define TEMPLATES "additional_chat_templates"

const char *const wm_weights_names[] = {"model.safetensors", "diffusion_pytorch_model.safetensors",
                                        "adapter_model.safetensors", NULL};

/* These are requested one by one if the folder cannot be listed. */
static const char *const usual[] = {"config.json",
                                    "generation_config.json",
                                    "params.json",
                                    "adapter_config.json",
                                    "preprocessor_config.json",
                                    "processor_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "tokenizer.model",
                                    "spiece.model",
                                    "sentencepiece.bpe.model",
                                    "tekken.json",
                                    "vocab.json",
                                    "vocab.txt",
                                    "merges.txt",
                                    "quantize_config.json",
                                    "quant_config.json",
                                    WM_ROTATION_FILE,
                                    "modules.json",
                                    "config_sentence_transformers.json",
                                    "sentence_bert_config.json",
                                    NULL};
static const char *const usual_in_module[] = {"config.json", "model.safetensors",
                                              "pytorch_model.bin", NULL};
static const char *const rarer[] = {"adapter_model.safetensors",
                                    "adapter_model.bin",
                                    "audio_tokenizer_config.json",
                                    "video_preprocessor_config.json",
                                    "sentence_*_config.json",
                                    "normalizer.json",
                                    "tokenizer.model.v[0-9]*",
                                    "sentencepiece.model",
                                    "spm.model",
                                    "source.spm",
                                    "target.spm",
                                    "bpe.codes",
                                    "tiktoken.model",
                                    "*.tiktoken",
                                    NULL};
static const char *const quantised[] = {"quantize_config.json", "quant_config.json",
                                        "quantization_config.json", "hf_quant_config.json", NULL};
static const char *const code[] = {"configuration_*.py", "modeling_*.py", "tokenization_*.py",
                                   "*processing_*.py",   "custom_st.py",  NULL};

const char *wm_weights_name_for(const char *source_path)
{
    for (const char *const *name = wm_weights_names; *name; name++) {
        if (strncmp(wm_path_name(source_path), *name, strcspn(*name, ".")) == 0) {
            return *name;
        }
    }
    return wm_weights_names[0];
}

const char *wm_kind_of_weights(const char *name)
{
    static const struct {
        const char *description;
        const char *globs[6];
    } kinds[] = {
        {"a model",
         {"model.safetensors*", "model-[0-9]*.safetensors", "pytorch_model*.bin",
          "consolidated*.safetensors", "consolidated.*.pth"}},
        {"an adapter", {"adapter_model*.safetensors", "adapter_model.bin", "adapters.safetensors"}},
        {"a diffusers component",
         {"diffusion_pytorch_model*.safetensors", "diffusion_pytorch_model*.bin"}},
        {"a diffusers pipeline", {WM_PIPELINE_INDEX}},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (wm_globs_match(kinds[i].globs, name)) {
            return kinds[i].description;
        }
    }
    return NULL;
}

wm_companion wm_companion_of(const char *name)
{
    const char *last = wm_path_name(name);
    if (wm_globs_match(quantised, last)) {
        return WM_COMPANION_QUANTISED;
    }
    if (wm_globs_match(usual, last) || wm_globs_match(rarer, last) ||
        wm_glob_matches(TEMPLATES "/[!.]*.jinja", name) ||
        (last != name && wm_globs_match(usual_in_module, last))) {
        return WM_COMPANION_DATA;
    }
    return wm_globs_match(code, last) ? WM_COMPANION_CODE : WM_COMPANION_NONE;
}

typedef struct listing {
    const wm_settings *place;
    wm_arena *arena;
    wm_model_folder *folder;
    wm_error *error;
} listing;

static wm_status add_name(const listing *self, wm_strings *names, const char *subfolder,
                          const char *name)
{
    const char *path = wm_path_join(self->arena, subfolder, name);
    TRY_ALLOC(path && VECTOR_PUSH(self->arena, names, path), self->error);
    return WM_STATUS_OK;
}

static wm_status add_usual_names(const listing *self, const char *subfolder)
{
    for (const char *const *name = *subfolder ? usual_in_module : usual; *name; name++) {
        TRY(add_name(self, &self->folder->usual, subfolder, *name));
    }
    return WM_STATUS_OK;
}

static wm_status add_names(const listing *self, const char *subfolder)
{
    const wm_store *store = self->place->store;
    if (store->lists_on_request) {
        return add_usual_names(self, subfolder);
    }
    const char *path = *subfolder ? wm_path_join(self->arena, self->place->folder, subfolder)
                                  : self->place->folder;
    wm_strings names = {0};
    TRY_ALLOC(path, self->error);
    wm_status status = store->list(store, self->arena, path, &names, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY && wm_strings_sort(self->arena, &names), self->error);
    if (status == WM_ERR_NOT_FOUND) {
        /* A module without settings has an empty folder, which Git does not keep. */
        if (*subfolder && store->check_absent) {
            return store->check_absent(store, self->arena, path, self->error);
        }
        return WM_STATUS_OK;
    }
    if (status) {
        return add_usual_names(self, subfolder);
    }
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            (*subfolder || !wm_strings_contain(&self->folder->subfolders, name))) {
            TRY(add_name(self, &self->folder->names, subfolder, name));
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_subfolder(const listing *self, const char *name)
{
    wm_strings *subfolders = &self->folder->subfolders;
    if (!wm_strings_contain(subfolders, name)) {
        TRY_ALLOC(VECTOR_PUSH(self->arena, subfolders, name), self->error);
    }
    return WM_STATUS_OK;
}

/* sentence-transformers' modules.json names a folder for each module. */
static wm_status find_modules(const listing *self)
{
    enum {
        MAX_MODULES = 256
    };
    const wm_value *modules;
    TRY(wm_sidecar_json(self->place, self->arena, "modules.json", &modules, self->error));
    for (size_t i = 0; wm_value_type_of(modules) == WM_VALUE_ARRAY && i < modules->count; i++) {
        const char *path = wm_find_string(&modules->as.items[i], "path");
        if (!path || !*path || strcmp(path, ".") == 0) {
            continue;
        }
        if (!wm_path_stays_inside(path) || strpbrk(path, "/\\") || i >= MAX_MODULES) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "the modules.json of %s has the module '%.200s', and there can be only %d, "
                        "each in a folder right beside it. Correct that file, or remove it.",
                        wm_path_or_dot(self->place->folder), path, MAX_MODULES);
        }
        TRY(add_subfolder(self, path));
    }
    return WM_STATUS_OK;
}

wm_status wm_list_model_folder(const wm_settings *place, wm_arena *arena, wm_model_folder *folder,
                               wm_error *error)
{
    listing self = {place, arena, folder, error};
    *folder = (wm_model_folder){0};
    TRY(find_modules(&self));
    if (!place->store->lists_on_request) {
        TRY(add_subfolder(&self, TEMPLATES));
    }
    TRY(add_names(&self, ""));
    for (size_t i = 0; i < folder->subfolders.count; i++) {
        TRY(add_names(&self, folder->subfolders.items[i]));
    }
    return WM_STATUS_OK;
}
