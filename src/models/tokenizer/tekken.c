/* Reads Mistral's tekken.json:
 *
 *     "config": {"pattern": "...", "default_vocab_size": 131072,
 *                "default_num_special_tokens": 1000}
 *     "vocab": [{"rank": 0, "token_bytes": BASE64}, ...]
 *     "special_tokens": [{"rank": 0, "token_str": "<unk>"}, ...]
 *
 * The special tokens take the first ids. The ranks follow, as many of them as there is room for. */
#include "catalog/ledger.h"
#include "family/conventions.h"
#include "syntax/json.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/ranks.h"

/* The special tokens of older files, which do not list them. */
static const char *const first_specials[] = {"<unk>",
                                             "<s>",
                                             "</s>",
                                             "[INST]",
                                             "[/INST]",
                                             "[AVAILABLE_TOOLS]",
                                             "[/AVAILABLE_TOOLS]",
                                             "[TOOL_RESULTS]",
                                             "[/TOOL_RESULTS]",
                                             "[TOOL_CALLS]",
                                             "[IMG]",
                                             "<pad>",
                                             "[IMG_BREAK]",
                                             "[IMG_END]",
                                             "[PREFIX]",
                                             "[MIDDLE]",
                                             "[SUFFIX]",
                                             "[SYSTEM_PROMPT]",
                                             "[/SYSTEM_PROMPT]",
                                             "[TOOL_CONTENT]"};

typedef struct tekken {
    wm_tokenizer_reading *reading;
    wm_source *source;
    wm_json json;
    wm_value config;
    wm_value specials;
    VECTOR(wm_text) ranks; /* in base64 */
} tekken;

static wm_status fail(const tekken *self, const char *what)
{
    return FAIL(self->reading->error, WM_ERR_FORMAT, "%s has no usable %s. Download it again.",
                self->source->name, what);
}

static wm_status read_rank(tekken *self)
{
    wm_json *json = &self->json;
    wm_arena *arena = self->reading->draft->arena;
    wm_text token = {NULL, 0};
    uint64_t rank = UINT64_MAX;
    wm_json_enter(json, '{');
    for (wm_text key; wm_json_next_key(json, &key);) {
        if (wm_text_is(key, "rank")) {
            rank = wm_json_size(json);
        } else if (!wm_text_is(key, "token_bytes")) {
            wm_json_skip(json);
        } else if (wm_json_string(json, &token)) {
            token.data = wm_arena_copy(arena, token.data, token.size);
            TRY_ALLOC(token.data, self->reading->error);
        }
    }
    TRY(json->in.status);
    if (!token.data || rank != self->ranks.count) {
        return fail(self, "vocab, with the token_bytes of each rank in turn");
    }
    TRY_ALLOC(VECTOR_PUSH(arena, &self->ranks, token), self->reading->error);
    return WM_STATUS_OK;
}

static wm_status read_members(tekken *self, bool config_only)
{
    wm_json *json = &self->json;
    wm_arena *arena = self->reading->draft->arena;
    wm_json_enter(json, '{');
    for (wm_text key; wm_json_next_key(json, &key);) {
        if (wm_text_is(key, "config")) {
            wm_json_value(json, arena, &self->config);
            if (config_only) {
                return json->in.status;
            }
        } else if (wm_text_is(key, "special_tokens")) {
            wm_json_value(json, arena, &self->specials);
        } else if (wm_text_is(key, "vocab") && !config_only) {
            wm_json_enter(json, '[');
            while (wm_json_next_item(json)) {
                TRY(read_rank(self));
            }
        } else {
            wm_json_skip(json);
        }
    }
    wm_json_end(json);
    return json->in.status;
}

static wm_status read_file(tekken *self, bool config_only, const wm_pre_tokenizer **pre)
{
    wm_error *error = self->reading->error;
    wm_json_open_file(&self->json, self->source, &self->reading->draft->settings->limits, error);
    wm_status status = read_members(self, config_only);
    wm_json_close(&self->json);
    TRY(status);
    const char *pattern = wm_find_string(&self->config, "pattern");
    if (!pattern) {
        return fail(self, "pattern");
    }
    for (const wm_pre_tokenizer *row = wm_pre_tokenizers; row->name; row++) {
        if (row->patterns[0] && !row->patterns[1] && strcmp(row->patterns[0], pattern) == 0) {
            *pre = row;
            return WM_STATUS_OK;
        }
    }
    *pre = self->reading->vocabulary->pre = wm_find_pre_tokenizer("tekken");
    return wm_diagnose_unknown_pre(self->reading, self->source->name, pattern);
}

static wm_status set_special(const tekken *self, uint64_t id, const char *text)
{
    return wm_vocabulary_set(self->reading->vocabulary, id,
                             (wm_token){wm_text_of(text), 0, WM_TOKEN_CONTROL});
}

static wm_status add_named_specials(const tekken *self)
{
    if (!self->specials.type) {
        for (size_t id = 0; id < COUNT_OF(first_specials); id++) {
            TRY(set_special(self, id, first_specials[id]));
        }
        return WM_STATUS_OK;
    }
    size_t count = wm_value_count(&self->specials);
    for (size_t i = 0; i < count; i++) {
        const wm_value *item = wm_value_item(&self->specials, i, NULL);
        const wm_value *rank = wm_value_find(item, "rank");
        const char *text = wm_find_string(item, "token_str");
        if (!text || wm_value_type_of(rank) != WM_VALUE_INT ||
            (uint64_t)rank->as.integer >= count ||
            wm_vocabulary_token(self->reading->vocabulary, rank->as.integer)) {
            return fail(self, "special_tokens, with one token_str for each rank");
        }
        TRY(set_special(self, (uint64_t)rank->as.integer, text));
    }
    return WM_STATUS_OK;
}

/* `usual` is for a size that the file leaves out. */
static uint64_t size_of(const tekken *self, const char *key, uint64_t usual)
{
    const wm_value *size = wm_value_find(&self->config, key);
    return wm_value_type_of(size) ? wm_value_uint(size) : usual;
}

static wm_status add_tokens(const tekken *self)
{
    wm_vocabulary *vocabulary = self->reading->vocabulary;
    wm_builder scratch = {.arena = vocabulary->draft->arena};
    TRY(add_named_specials(self));
    uint64_t specials = size_of(self, "default_num_special_tokens", vocabulary->tokens.count);
    if (specials < vocabulary->tokens.count ||
        specials > vocabulary->tokens.count + self->source->size) {
        return fail(self, "default_num_special_tokens");
    }
    uint64_t total = size_of(self, "default_vocab_size", specials + self->ranks.count);
    if (total < specials || total - specials > self->ranks.count) {
        return fail(self, "default_vocab_size");
    }
    for (size_t id = vocabulary->tokens.count; id < specials; id++) {
        const char *text = wm_arena_format(scratch.arena, "<SPECIAL_%zu>", id);
        TRY_ALLOC(text, vocabulary->error);
        TRY(set_special(self, id, text));
    }
    for (size_t rank = 0; rank < total - specials; rank++) {
        TRY(wm_append_ranked_token(vocabulary, self->ranks.items[rank], &scratch));
    }
    return WM_STATUS_OK;
}

wm_status wm_read_tekken(wm_tokenizer_reading *self, wm_source *source)
{
    /* In the order of wm_special. */
    static const char *const named[] = {"<s>", "</s>", "<unk>", "<pad>"};
    wm_vocabulary *vocabulary = self->vocabulary;
    tekken file = {.reading = self, .source = source};
    const wm_pre_tokenizer *pre = NULL;
    vocabulary->file = source->name;
    TRY(read_file(&file, false, &pre));
    TRY(add_tokens(&file));
    TRY(wm_finish_ranks(self, pre));
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        vocabulary->specials[i] = wm_vocabulary_find(vocabulary, wm_text_of(named[i]));
    }
    vocabulary->adds_bos = true;
    self->knows_custom_code = true;
    return WM_STATUS_OK;
}

/* Some published files were made with transformers' usual pattern in place of their own. */
wm_status wm_take_tekken_pattern(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    tekken file = {.reading = self};
    const wm_pre_tokenizer *pre = vocabulary->pre;
    if (pre != wm_find_pre_tokenizer("llama-bpe")) {
        return WM_STATUS_OK;
    }
    const char *family = wm_find_string(self->request->config, "model_type");
    if (wm_value_bool(wm_value_find(self->config, "fix_mistral_regex")) && family &&
        wm_heeds_mistral_regex(family)) {
        vocabulary->pre = wm_find_pre_tokenizer("tekken");
        return WM_STATUS_OK;
    }
    TRY(wm_tokenizer_file(self, "tekken.json", &file.source));
    if (file.source) {
        TRY(read_file(&file, true, &pre));
    }
    if (pre == wm_find_pre_tokenizer("llama-bpe")) {
        return WM_STATUS_OK;
    }
    vocabulary->pre = pre;
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_CONFLICT,
        "text is split as tekken.json says, which the model was trained with; "
        "%s has another pattern, so transformers gives other tokens unless tokenizer_config.json "
        "has fix_mistral_regex",
        vocabulary->file);
}
