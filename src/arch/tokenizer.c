/* Gathers a tokenizer from its files, and writes it as GGUF's keys. */
#include "arch/architecture.h"
#include "arch/vocabulary.h"
#include "model/sidecar.h"

static const struct {
    const char *name;    /* in tokenizer_config.json */
    const char *setting; /* in config.json */
    const char *key;
} specials[WM_SPECIAL_COUNT] = {
    {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "sep_token_id", "tokenizer.ggml.seperator_token_id"}, /* llama.cpp's spelling */
    {"mask_token", "mask_token_id", "tokenizer.ggml.mask_token_id"},
};

typedef struct gathering {
    wm_translation *translation;
    wm_vocabulary vocabulary;
    wm_settings place; /* whose folder has the tokenizer's files */
    wm_arena *arena;
    wm_error *error;
    const wm_value *config; /* tokenizer_config.json */
} gathering;

static wm_status read_tokens(gathering *self)
{
    const wm_translation *translation = self->translation;
    wm_vocabulary *vocabulary = &self->vocabulary;
    wm_source *source;
    TRY(wm_sidecar_open(&self->place, self->arena, "tokenizer.model", &source, self->error));
    if (!source && translation->architecture == &wm_meta_llama &&
        !translation->options->vocab_folder) {
        /* Meta's downloads keep one tokenizer above the folders of the models. */
        TRY(wm_sidecar_open(&self->place, self->arena, "../tokenizer.model", &source, self->error));
    }
    TRY(source ? wm_read_sentencepiece(vocabulary, source) : WM_STATUS_OK);
    TRY(wm_sidecar_open(&self->place, self->arena, "tokenizer.json", &source, self->error));
    TRY(source ? wm_read_tokenizer_json(vocabulary, source) : WM_STATUS_OK);
    if (!vocabulary->model) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s has neither a tokenizer.json nor a SentencePiece tokenizer.model. Name a "
                    "folder that has one with --vocab-dir.",
                    self->place.folder && *self->place.folder ? self->place.folder
                                                              : "the model's folder");
    }

    const wm_value *added;
    TRY(wm_sidecar_json(&self->place, self->arena, "added_tokens.json", &added, self->error));
    for (size_t i = 0; wm_value_key(added, i); i++) {
        wm_value text = wm_string_value(wm_text_of(wm_value_key(added, i)));
        TRY(wm_vocabulary_add(vocabulary, wm_value_uint(wm_value_item(added, i, NULL)), &text,
                              false));
    }
    TRY(wm_sidecar_json(&self->place, self->arena, "tokenizer_config.json", &self->config,
                        self->error));
    added = wm_value_find(self->config, "added_tokens_decoder");
    for (size_t i = 0; wm_value_key(added, i); i++) {
        const char *digits = wm_value_key(added, i);
        const wm_value *token = wm_value_item(added, i, NULL);
        uint64_t id;
        if (wm_parse_digits(&digits, &id)) {
            TRY(wm_vocabulary_add(vocabulary, id, wm_value_find(token, "content"),
                                  wm_value_bool(wm_value_find(token, "special"))));
        }
    }
    return WM_STATUS_OK;
}

static int64_t named_token(const wm_vocabulary *vocabulary, const wm_value *token)
{
    const wm_value *content = wm_value_find(token, "content");
    return wm_vocabulary_find(vocabulary, wm_value_string(content ? content : token));
}

static wm_status settle_specials(gathering *self)
{
    wm_vocabulary *vocabulary = &self->vocabulary;
    const wm_value *map;
    TRY(wm_sidecar_json(&self->place, self->arena, "special_tokens_map.json", &map, self->error));
    for (size_t i = 0; i < WM_SPECIAL_COUNT; i++) {
        const wm_value *setting = wm_setting(self->translation, specials[i].setting);
        setting =
            wm_value_type_of(setting) == WM_VALUE_ARRAY ? wm_value_item(setting, 0, NULL) : setting;
        const int64_t choices[] = {
            named_token(vocabulary, wm_value_find(self->config, specials[i].name)),
            named_token(vocabulary, wm_value_find(map, specials[i].name)),
            vocabulary->specials[i],
            wm_value_type_of(setting) == WM_VALUE_INT ? wm_value_int(setting) : -1,
        };
        size_t chosen = 0;
        while (chosen + 1 < COUNT_OF(choices) && choices[chosen] < 0) {
            chosen++;
        }
        vocabulary->specials[i] = choices[chosen];
    }
    if (strcmp(vocabulary->model, "bert") == 0 && vocabulary->specials[WM_SPECIAL_SEPARATOR] < 0) {
        vocabulary->specials[WM_SPECIAL_SEPARATOR] = vocabulary->specials[WM_SPECIAL_EOS];
    }
    const wm_value *bos = wm_value_find(self->config, "add_bos_token");
    const wm_value *eos = wm_value_find(self->config, "add_eos_token");
    vocabulary->adds_bos = wm_value_type_of(bos) ? wm_value_bool(bos) : vocabulary->adds_bos;
    vocabulary->adds_eos = wm_value_type_of(eos) ? wm_value_bool(eos) : vocabulary->adds_eos;
    return WM_STATUS_OK;
}

/* llama.cpp needs a token for each row of the embedding, and no more. */
static wm_status fit_to(gathering *self, uint64_t size)
{
    wm_vocabulary *vocabulary = &self->vocabulary;
    size = size ? size : vocabulary->tokens.count;
    for (size_t id = (size_t)size; id < vocabulary->tokens.count; id++) {
        if (vocabulary->tokens.items[id].type == WM_TOKEN_NORMAL) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "%s has %zu tokens, and the model has embeddings for %" PRIu64
                        ". Name the folder of its own tokenizer with --vocab-dir.",
                        vocabulary->file, vocabulary->tokens.count, size);
        }
    }
    if (vocabulary->tokens.count > size) {
        TRY(wm_catalog_note(vocabulary->draft, self->error,
                            "left out %" PRIu64 " added tokens that have no embedding",
                            vocabulary->tokens.count - size));
        vocabulary->tokens.count = (size_t)size;
    }
    for (uint64_t id = 0; id < size; id++) {
        if (id < vocabulary->tokens.count && vocabulary->tokens.items[id].type) {
            continue;
        }
        const char *filler = wm_arena_format(self->arena, "[PAD%" PRIu64 "]", id);
        TRY_ALLOC(filler, self->error);
        TRY(wm_vocabulary_set(vocabulary, id, wm_text_of(filler), -1000, WM_TOKEN_UNUSED));
    }
    return WM_STATUS_OK;
}

static wm_status add(const gathering *self, const char *key, wm_value value)
{
    return wm_catalog_add_metadata(self->vocabulary.draft, key, value, self->error);
}

/* WordPiece marks the pieces that continue a word, and llama.cpp those that start one. */
static wm_text as_word_piece(wm_arena *arena, const wm_token *token)
{
    wm_text text = token->text;
    if (token->type != WM_TOKEN_NORMAL || (wm_text_starts(text, "[") && wm_text_ends(text, "]"))) {
        return text;
    }
    if (wm_text_starts(text, "##") && text.size > 2) {
        return (wm_text){text.data + 2, text.size - 2};
    }
    const char *marked = wm_arena_format(arena, WM_SPACE_MARK "%s", text.data);
    return (wm_text){marked, marked ? strlen(marked) : 0};
}

static wm_status write_tokens(const gathering *self)
{
    const wm_vocabulary *vocabulary = &self->vocabulary;
    size_t count = vocabulary->tokens.count;
    bool scored = strcmp(vocabulary->model, "llama") == 0;
    bool is_bert = strcmp(vocabulary->model, "bert") == 0;
    wm_value *texts = ARENA_ARRAY(self->arena, wm_value, count);
    wm_value *types = ARENA_ARRAY(self->arena, wm_value, count);
    wm_value *scores = ARENA_ARRAY(self->arena, wm_value, scored ? count : 0);
    TRY_ALLOC(texts && types && scores, self->error);
    for (size_t id = 0; id < count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        texts[id] = wm_string_value(is_bert ? as_word_piece(self->arena, token) : token->text);
        TRY_ALLOC(texts[id].as.string, self->error);
        types[id] = wm_int_value(token->type);
        if (scored) {
            scores[id] = wm_float_value(token->score);
        }
    }
    TRY(add(self, "tokenizer.ggml.model", wm_string_value(wm_text_of(vocabulary->model))));
    TRY(add(self, "tokenizer.ggml.pre", wm_string_value(wm_text_of(vocabulary->pre_tokenizer))));
    TRY(add(self, "tokenizer.ggml.tokens", wm_array_value(texts, count)));
    TRY(add(self, "tokenizer.ggml.token_type",
            wm_typed(wm_array_value(types, count), WM_DTYPE_I32)));
    if (scored) {
        TRY(add(self, "tokenizer.ggml.scores",
                wm_typed(wm_array_value(scores, count), WM_DTYPE_F32)));
        return add(self, "tokenizer.ggml.add_space_prefix", wm_bool_value(vocabulary->adds_space));
    }
    if (!is_bert) {
        return add(self, "tokenizer.ggml.merges",
                   wm_array_value(vocabulary->merges.items, vocabulary->merges.count));
    }
    const wm_tensor *segments =
        wm_catalog_find(vocabulary->draft, wm_text_of("token_types.weight"));
    return add(
        self, "tokenizer.ggml.token_type_count",
        wm_typed(wm_int_value(segments && segments->rank ? segments->shape[0] : 2), WM_DTYPE_U32));
}

static wm_status write_specials(const gathering *self)
{
    const wm_vocabulary *vocabulary = &self->vocabulary;
    bool has[WM_SPECIAL_COUNT];
    for (size_t i = 0; i < WM_SPECIAL_COUNT; i++) {
        has[i] = (uint64_t)vocabulary->specials[i] < vocabulary->tokens.count;
        TRY(has[i] ? add(self, specials[i].key,
                         wm_typed(wm_int_value(vocabulary->specials[i]), WM_DTYPE_U32))
                   : WM_STATUS_OK);
    }
    TRY(add(self, "tokenizer.ggml.add_bos_token",
            wm_bool_value(vocabulary->adds_bos && has[WM_SPECIAL_BOS])));
    return add(self, "tokenizer.ggml.add_eos_token",
               wm_bool_value(vocabulary->adds_eos && has[WM_SPECIAL_EOS]));
}

/* A template is a string, or a list of {name, template} in which one is called "default". */
static wm_status write_chat_templates(const gathering *self)
{
    wm_text text;
    TRY(wm_sidecar_text(&self->place, self->arena, "chat_template.jinja", &text, self->error));
    if (text.data) {
        return add(self, "tokenizer.chat_template", wm_string_value(text));
    }
    const wm_value *own_file;
    TRY(wm_sidecar_json(&self->place, self->arena, "chat_template.json", &own_file, self->error));
    const wm_value *templates = wm_value_find(
        wm_value_find(self->config, "chat_template") ? self->config : own_file, "chat_template");
    if (wm_value_string(templates)) {
        return add(self, "tokenizer.chat_template", *templates);
    }
    for (size_t i = 0; i < wm_value_count(templates); i++) {
        const char *name =
            wm_value_string(wm_value_find(wm_value_item(templates, i, NULL), "name"));
        const wm_value *template = wm_value_find(wm_value_item(templates, i, NULL), "template");
        if (name && wm_value_string(template)) {
            TRY(add(self,
                    strcmp(name, "default") == 0
                        ? "tokenizer.chat_template"
                        : wm_arena_format(self->arena, "tokenizer.chat_template.%s", name),
                    *template));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_translate_vocabulary(wm_translation *translation, uint64_t size)
{
    wm_catalog *draft = translation->draft;
    gathering self = {
        .translation = translation,
        .vocabulary = {.draft = draft,
                       .error = translation->error,
                       .file = draft->files.items[0],
                       .pre_tokenizer = "default",
                       .specials = {-1, -1, -1, -1, -1, -1}},
        .place = *draft->settings,
        .arena = draft->arena,
        .error = translation->error,
    };
    if (translation->options->vocab_folder) {
        self.place.store = wm_local_store();
        self.place.folder = translation->options->vocab_folder;
    } else if (strcmp(draft->format, "ggml") == 0) {
        self.place.folder = NULL;
        TRY(wm_read_legacy_vocabulary(&self.vocabulary, translation->source_metadata));
    }
    TRY(self.vocabulary.model ? WM_STATUS_OK : read_tokens(&self));
    TRY(settle_specials(&self));
    TRY(fit_to(&self, size));
    TRY(write_tokens(&self));
    TRY(write_specials(&self));
    return write_chat_templates(&self);
}
