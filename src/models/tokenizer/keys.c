/* Writes a tokenizer as GGUF's keys. */
#include "tokenizer/merged_pieces.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/spelling.h"
#include "tokenizer/stripping.h"

/* GGUF names each algorithm after the first model that used it. */
static const char *const algorithms[WM_ALGORITHM_COUNT] = {
    [WM_ALGORITHM_SENTENCEPIECE] = "llama",
    [WM_ALGORITHM_BYTE_LEVEL] = "gpt2",
    [WM_ALGORITHM_WORD_PIECE] = "bert",
    [WM_ALGORITHM_UNIGRAM] = "t5",
};

static wm_status add(const wm_vocabulary *self, const char *key, wm_value value)
{
    return wm_catalog_add_metadata(self->draft, key, value, self->error);
}

static wm_status add_text(const wm_vocabulary *self, const char *key, const char *text)
{
    return add(self, key, wm_name_value(text));
}

static wm_status write_kind(const wm_vocabulary *self)
{
    if (self->runs_merges && self->prefix == WM_PREFIX_NEVER) {
        return add_text(self, "tokenizer.ggml.model", WM_GEMMA4_MODEL);
    }
    wm_algorithm algorithm = self->algorithm;
    const char *pre = self->pre ? self->pre->name : "default";
    if (self->runs_merges) {
        algorithm = WM_ALGORITHM_BYTE_LEVEL;
        pre = self->splits_at_spaces ? WM_PRE_MMBERT : WM_PRE_SARVAM;
    }
    TRY(add_text(self, "tokenizer.ggml.model", algorithms[algorithm]));
    return add_text(self, "tokenizer.ggml.pre", pre);
}

static wm_status write_prefix(const wm_vocabulary *self)
{
    bool has_prefix = self->prefix != WM_PREFIX_NEVER;
    /* With merges, llama.cpp would take this key only as a cause to drop a space in decoding. */
    if (!self->runs_merges || !has_prefix) {
        TRY(add(self, "tokenizer.ggml.add_space_prefix", wm_bool_value(has_prefix)));
    }
    /* With merges it refuses the scheme "always", which the pre-tokenizer then implies. */
    bool is_implied = self->runs_merges && self->prefix == WM_PREFIX_ALWAYS;
    if (self->algorithm != WM_ALGORITHM_SENTENCEPIECE || !has_prefix || is_implied) {
        return WM_STATUS_OK;
    }
    return add_text(self, "tokenizer.ggml.metaspace.prepend_scheme",
                    wm_prepend_schemes[self->prefix]);
}

static wm_status write_tokens(const wm_vocabulary *self)
{
    wm_arena *arena = self->draft->arena;
    size_t count = self->tokens.count;
    bool scored =
        self->algorithm == WM_ALGORITHM_SENTENCEPIECE || self->algorithm == WM_ALGORITHM_UNIGRAM;
    wm_value *texts;
    TRY(wm_tokens_to_gguf(self, &texts));
    wm_value *types = ARENA_ARRAY(arena, wm_value, count);
    wm_value *scores = ARENA_ARRAY(arena, wm_value, scored ? count : 0);
    TRY_ALLOC(types && scores, self->error);
    for (size_t id = 0; id < count; id++) {
        const wm_token *token = &self->tokens.items[id];
        types[id] = wm_int_value(token->type);
        if (scored) {
            scores[id] = wm_float_value(token->score);
        }
    }
    TRY(write_kind(self));
    TRY(add(self, "tokenizer.ggml.tokens", wm_array_value(texts, count)));
    TRY(add(self, "tokenizer.ggml.token_type",
            wm_typed(wm_array_value(types, count), WM_DTYPE_I32)));
    if (scored) {
        TRY(add(self, "tokenizer.ggml.scores",
                wm_typed(wm_array_value(scores, count), WM_DTYPE_F32)));
        TRY(write_prefix(self));
    }
    if (self->algorithm == WM_ALGORITHM_BYTE_LEVEL || self->runs_merges) {
        return add(self, "tokenizer.ggml.merges",
                   wm_array_value(self->merges.items, self->merges.count));
    }
    return WM_STATUS_OK;
}

static wm_status write_normaliser(const wm_vocabulary *self)
{
    if (self->algorithm == WM_ALGORITHM_WORD_PIECE) {
        TRY(add(self, "tokenizer.ggml.normalizer.lowercase", wm_bool_value(!self->keeps_case)));
        TRY(add(self, "tokenizer.ggml.normalizer.strip_accents",
                wm_bool_value(!self->keeps_accents)));
    }
    if (self->is_nfc || (self->pre && self->pre->flags & WM_PRE_NFC)) {
        TRY(add(self, "tokenizer.ggml.normalizer.nfc", wm_bool_value(self->is_nfc)));
    }
    return add(self, "tokenizer.ggml.clean_spaces", wm_bool_value(self->cleans_spaces));
}

static wm_status write_charsmap(const wm_vocabulary *self)
{
    wm_text table = self->charsmap;
    if (self->algorithm != WM_ALGORITHM_UNIGRAM) {
        return WM_STATUS_OK;
    }
    TRY(add(self, "tokenizer.ggml.remove_extra_whitespaces",
            wm_bool_value(self->removes_extra_spaces)));
    if (!table.size) {
        return WM_STATUS_OK;
    }
    wm_value *bytes = ARENA_ARRAY(self->draft->arena, wm_value, table.size);
    TRY_ALLOC(bytes, self->error);
    for (size_t i = 0; i < table.size; i++) {
        bytes[i] = wm_int_value((uint8_t)table.data[i]);
    }
    return add(self, "tokenizer.ggml.precompiled_charsmap",
               wm_typed(wm_array_value(bytes, table.size), WM_DTYPE_U8));
}

static wm_status write_type_count(const wm_vocabulary *self)
{
    const wm_tensor *segments = wm_catalog_named(self->draft, "token_types.weight");
    if (!segments && self->algorithm != WM_ALGORITHM_WORD_PIECE) {
        return WM_STATUS_OK;
    }
    return add(
        self, "tokenizer.ggml.token_type_count",
        wm_typed(wm_int_value(segments && segments->rank ? segments->shape[0] : 2), WM_DTYPE_U32));
}

static wm_status write_specials(const wm_vocabulary *self)
{
    bool has[WM_SPECIAL_COUNT];
    for (size_t i = 0; i < WM_SPECIAL_COUNT; i++) {
        has[i] = wm_vocabulary_token(self, self->specials[i]) != NULL;
        if (has[i]) {
            TRY(add(self, wm_specials[i].key,
                    wm_typed(wm_int_value(self->specials[i]), WM_DTYPE_U32)));
        }
    }
    if (self->adds_eos && has[WM_SPECIAL_SEPARATOR]) {
        TRY(add(self, "tokenizer.ggml.add_sep_token", wm_bool_value(self->adds_separator)));
    }
    TRY(add(self, "tokenizer.ggml.add_bos_token",
            wm_bool_value(self->adds_bos && has[WM_SPECIAL_BOS])));
    return add(self, "tokenizer.ggml.add_eos_token",
               wm_bool_value(self->adds_eos && has[WM_SPECIAL_EOS]));
}

wm_status wm_write_chat_templates(const wm_vocabulary *self)
{
    wm_arena *arena = self->draft->arena;
    wm_name_set seen = {0};
    VECTOR(wm_value) names = {0};
    /* Of two with one name the later counts, and llama.cpp refuses a key that is there twice. */
    for (size_t i = self->templates.count; i-- > 0;) {
        const wm_member *template = &self->templates.items[i];
        wm_text name = wm_text_of(template->key);
        size_t known = seen.count;
        TRY_ALLOC(wm_name_set_put(&seen, arena, name), self->error);
        if (seen.count == known) {
            continue;
        }
        const char *key = WM_TEMPLATE_KEY;
        if (!wm_text_is(name, WM_DEFAULT_TEMPLATE)) {
            key = wm_arena_format(arena, WM_TEMPLATE_KEY ".%s", name.data);
            TRY_ALLOC(VECTOR_PUSH(arena, &names, wm_string_value(name)), self->error);
        }
        TRY(add(self, key, template->value));
    }
    if (!names.count) {
        return WM_STATUS_OK;
    }
    return add(self, WM_TEMPLATE_KEY "s", wm_array_value(names.items, names.count));
}

wm_status wm_write_tokenizer_keys(const wm_vocabulary *vocabulary)
{
    TRY(wm_set_name_for_rstrip(vocabulary));
    TRY(write_tokens(vocabulary));
    TRY(write_normaliser(vocabulary));
    TRY(write_charsmap(vocabulary));
    TRY(write_type_count(vocabulary));
    TRY(write_specials(vocabulary));
    return wm_write_chat_templates(vocabulary);
}
