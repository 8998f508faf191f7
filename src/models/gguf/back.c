/* Turns a GGUF into transformers' tensors, config, tokenizer and settings for generation. */
#include "gguf/back.h"

#include "family/hooks.h"
#include "gguf/heads.h"
#include "gguf/mapping.h"
#include "gguf/pooling.h"
#include "gguf/sampling.h"
#include "syntax/json_write.h"
#include "tokenizer/restore.h"

#define POOLING_FOLDER "1_Pooling"

typedef struct translation {
    const wm_reverse_translation *request;
    wm_catalog *draft;
    wm_arena *arena;
    wm_error *error;
    wm_value keys;
    wm_config config;
    wm_vocabulary vocabulary;
} translation;

static wm_status put(const translation *self, wm_members *members, const char *key, wm_value value)
{
    return wm_put_member(self->arena, members, key, value, self->error);
}

static wm_status add_file(const translation *self, const char *name, const wm_builder *text)
{
    TRY_ALLOC(!text->failed && VECTOR_PUSH(self->arena, self->request->files,
                                           (wm_generated_file){name, *text, NULL}),
              self->error);
    return WM_STATUS_OK;
}

static wm_status add_settings(const translation *self, const char *name, const wm_members *settings)
{
    wm_builder text = {.arena = self->arena};
    wm_value object = wm_object_value(settings);
    TRY(wm_json_write(&text, &object, true, self->error));
    return add_file(self, name, &text);
}

/* Where the GGUF has no such token, a null keeps transformers from assuming one. */
static wm_status put_token_ids(const translation *self, wm_members *settings)
{
    static const wm_special specials[] = {WM_SPECIAL_BOS, WM_SPECIAL_EOS, WM_SPECIAL_PAD};
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        int64_t id = self->vocabulary.specials[specials[i]];
        TRY(put(self, settings, wm_specials[specials[i]].setting,
                id == WM_NO_TOKEN ? (wm_value){0} : wm_int_value(id)));
    }
    return WM_STATUS_OK;
}

/* Puts the settings inside those of a wrapper, whose tower has no layers. */
static wm_status wrap(const translation *self, wm_members *settings)
{
    wm_members text = *settings;
    wm_members tower = {0};
    *settings = (wm_members){0};
    TRY(put(self, &tower, "num_hidden_layers", wm_uint_value(0)));
    TRY(put(self, &tower, "depth", wm_uint_value(0)));
    TRY(put(self, settings, "architectures", wm_find_member(&text, "architectures")->value));
    wm_remove_member(&text, "architectures");
    TRY(put(self, settings, "model_type", wm_name_value(self->config.family->wrappers[0])));
    TRY(put(self, settings, "text_config", wm_object_value(&text)));
    TRY(put(self, settings, "vision_config", wm_object_value(&tower)));
    return wm_catalog_diagnose(self->draft, WM_CODE_PARTIAL_OUTPUT, self->error,
                               "transformers runs %s only with a vision tower, which the output "
                               "lacks: it will name those weights as missing, and answers text "
                               "rightly all the same",
                               self->config.family->model_type);
}

static wm_status add_config(const translation *self)
{
    wm_members settings = {0};
    wm_value dtype = wm_name_value(self->request->dtype);
    TRY(wm_config_document(&self->config, &settings, self->error));
    TRY(put_token_ids(self, &settings));
    /* A model may compute with another end token than the one that ends its answers. */
    const char *end = wm_specials[WM_SPECIAL_EOS].setting;
    if (wm_get(&self->config, end)) {
        TRY(put(self, &settings, end, *wm_get(&self->config, end)));
    }
    if (self->config.family->flags & WM_FAMILY_ALWAYS_WRAPPED) {
        TRY(wrap(self, &settings));
    }
    /* transformers 5 writes the first name, and many other programs know only the second. */
    TRY(put(self, &settings, "dtype", dtype));
    TRY(put(self, &settings, "torch_dtype", dtype));
    return add_settings(self, "config.json", &settings);
}

static wm_status add_generation_config(const translation *self)
{
    wm_members settings = {0};
    wm_value stops;
    TRY(put_token_ids(self, &settings));
    TRY(wm_list_stop_tokens(&self->vocabulary, &stops));
    TRY(put(self, &settings, wm_specials[WM_SPECIAL_EOS].setting, stops));
    const wm_hparams *hp = &self->config.hparams;
    if (hp->decoder_layer_count) {
        TRY(put(self, &settings, "decoder_start_token_id", wm_uint_value(hp->decoder_start_token)));
    }
    TRY(wm_read_sampling_keys(self->draft, &self->keys, &settings, self->error));
    return add_settings(self, "generation_config.json", &settings);
}

static wm_status add_tokenizer(translation *self)
{
    wm_vocabulary *vocabulary = &self->vocabulary;
    const wm_family *family = self->config.family;
    TRY(wm_read_tokenizer_keys(vocabulary, &self->keys));
    if (!vocabulary->algorithm) {
        return wm_catalog_diagnose(
            self->draft, WM_CODE_NO_TOKENIZER, self->error,
            "%s has no tokenizer, and so the output has none; --vocab-dir takes "
            "one from a folder",
            vocabulary->file);
    }
    uint64_t rows = self->config.hparams.vocab_size;
    if (vocabulary->tokens.count > rows) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has %zu tokens, and embeddings for %" PRIu64
                    ". Name the folder of the model's own tokenizer with --vocab-dir.",
                    vocabulary->file, vocabulary->tokens.count, rows);
    }
    wm_builder definition = {.arena = self->arena};
    TRY(wm_write_tokenizer_json(vocabulary, &definition));
    TRY(add_file(self, "tokenizer.json", &definition));

    wm_members settings = {0};
    uint32_t context = self->config.hparams.trained_context;
    if (context) {
        TRY(put(self, &settings, "model_max_length", wm_uint_value(context)));
    }
    TRY(wm_tokenizer_settings(
        vocabulary, family->flags & WM_FAMILY_OWN_TOKENIZER ? family->tokenizer_class : NULL,
        &settings));
    return add_settings(self, "tokenizer_config.json", &settings);
}

/* ---- sentence-transformers' modules, in the older format, which all its versions read ---- */

static void list_module(wm_builder *list, size_t number, const char *path, const char *class)
{
    wm_builder_format(list,
                      "%s\n  {\"idx\": %zu, \"name\": \"%zu\", \"path\": \"%s\", "
                      "\"type\": \"sentence_transformers.models.%s\"}",
                      number ? "," : "[", number, number, path, class);
}

/* Moves the module's weight from the draft to a file of its own. */
static wm_status add_dense_module(const translation *self, const char *folder)
{
    wm_catalog *draft = self->draft;
    const char *name = wm_arena_format(self->arena, "%s." WM_DENSE_WEIGHT, folder);
    const char *settings_file = wm_arena_format(self->arena, "%s/config.json", folder);
    wm_generated_file file = {.name = wm_arena_format(self->arena, "%s/model.safetensors", folder)};
    TRY_ALLOC(name && settings_file && file.name, self->error);
    size_t position = wm_catalog_position(draft, wm_text_of(name));
    TRY(wm_make_cast(self->arena, draft->entries.items[position].tensor, WM_DTYPE_F32, 0,
                     &file.tensor, self->error));
    TRY(wm_tensor_rename(self->arena, file.tensor, wm_text_of(WM_DENSE_WEIGHT), self->error));
    TRY_ALLOC(VECTOR_PUSH(self->arena, self->request->files, file), self->error);
    draft->entries.items[position] = draft->entries.items[--draft->entries.count];
    TRY(wm_catalog_sort(draft, self->error));

    wm_members settings = {0};
    TRY(put(self, &settings, "in_features", wm_int_value(file.tensor->shape[1])));
    TRY(put(self, &settings, "out_features", wm_int_value(file.tensor->shape[0])));
    TRY(put(self, &settings, "bias", wm_bool_value(false)));
    TRY(put(self, &settings, "activation_function",
            wm_name_value("torch.nn.modules.linear.Identity")));
    return add_settings(self, settings_file, &settings);
}

static wm_status add_pooling(const translation *self, wm_pooling pooling)
{
    wm_members settings = {0};
    TRY(put(self, &settings, "word_embedding_dimension",
            wm_uint_value(self->config.hparams.hidden_size)));
    for (wm_pooling mode = WM_POOLING_MEAN; mode <= WM_POOLING_LAST; mode++) {
        TRY(put(self, &settings, wm_pooling_setting(mode), wm_bool_value(mode == pooling)));
    }
    return add_settings(self, POOLING_FOLDER "/config.json", &settings);
}

/* The tensors have transformers' names by now. */
static wm_status add_modules(const translation *self)
{
    uint64_t pooling = wm_value_uint(wm_config_key(&self->config, "pooling_type"));
    size_t dense_count = (size_t)wm_catalog_any_matches(self->draft, "2_Dense.*") +
                         (size_t)wm_catalog_any_matches(self->draft, "3_Dense.*");
    bool is_known = pooling >= WM_POOLING_MEAN && pooling <= WM_POOLING_LAST;
    if (!is_known && dense_count) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has dense modules, and no pooling for them to follow. Give it one with "
                    "--set %s.pooling_type=1.",
                    self->config.file, self->config.name);
    }
    if (!pooling || self->config.hparams.labels) {
        return WM_STATUS_OK;
    }
    if (!is_known) {
        return wm_catalog_diagnose(self->draft, WM_CODE_METADATA_LEFT_OUT, self->error,
                                   "the pooling_type of %s is %" PRIu64
                                   ", for which sentence-transformers has "
                                   "no module, so the output gives a vector for each token",
                                   self->config.file, pooling);
    }
    wm_builder list = {.arena = self->arena};
    list_module(&list, 0, "", "Transformer");
    list_module(&list, 1, POOLING_FOLDER, "Pooling");
    TRY(add_pooling(self, (wm_pooling)pooling));
    for (size_t i = 0; i < dense_count; i++) {
        list_module(&list, 2 + i, wm_dense_folders[i], "Dense");
        TRY(add_dense_module(self, wm_dense_folders[i]));
    }
    wm_builder_string(&list, "\n]\n");
    return add_file(self, "modules.json", &list);
}

/* ---- The other keys ---- */

/* Keeps the general.* keys that name the model and its origin, as safetensors metadata. */
static wm_status keep_card(const translation *self)
{
    static const char *const outdated[] = {"general.architecture",
                                           "general.type",
                                           "general.file_type",
                                           "general.quantiz*",
                                           "general.alignment",
                                           "general.sampling.*",
                                           NULL};
    wm_members *metadata = &self->draft->metadata;
    *metadata = (wm_members){0};
    TRY(put(self, metadata, "format", wm_name_value("pt")));
    for (size_t i = 0; i < self->keys.count; i++) {
        const wm_member *key = &self->keys.as.members[i];
        if (wm_starts_with(key->key, "general.") && !wm_globs_match(outdated, key->key)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, metadata, *key), self->error);
        }
    }
    return WM_STATUS_OK;
}

/* Warns of keys under any prefix that no other step reads. */
static wm_status account_for_other_keys(const translation *self)
{
    const char *own = wm_arena_format(self->arena, "%s.*", self->config.name);
    TRY_ALLOC(own, self->error);
    const wm_ledger_rule rules[] = {
        {GLOBS(own, "general.*", "tokenizer.*"), WM_CODE_HARMLESS, NULL},
        /* How the file was made. */
        {GLOBS("quantize.*", "format"), WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_METADATA_LEFT_OUT, "which the output does not get"},
    };
    wm_ledger ledger = {.catalog = self->draft, .place = self->config.file};
    TRY(wm_ledger_enter_settings(&ledger, &self->keys, self->error));
    return wm_ledger_report_unused(&ledger, rules, self->error);
}

wm_status wm_translate_back(const wm_reverse_translation *request)
{
    wm_catalog *draft = request->draft;
    wm_error *error = request->error;
    translation self = {.request = request,
                        .draft = draft,
                        .arena = draft->arena,
                        .error = error,
                        .keys = wm_object_value(&draft->metadata)};
    TRY(wm_config_of_keys(draft, &self.config, error));
    TRY(wm_require_family(&self.config, error));
    TRY(wm_check_keys(&self.config, draft, error));
    TRY(account_for_other_keys(&self));

    wm_vocabulary_init(&self.vocabulary, draft, error);
    if (!request->skips_tokenizer) {
        TRY(add_tokenizer(&self));
    }
    if (!self.vocabulary.algorithm) {
        wm_read_special_ids(&self.vocabulary, &self.keys);
    }
    TRY(add_config(&self));
    if (!(self.config.family->flags & WM_FAMILY_ENCODER)) {
        TRY(add_generation_config(&self));
    }
    TRY(wm_map_from_gguf(&self.config, draft, error));
    TRY(add_modules(&self));
    return keep_card(&self);
}
