/* Reads Unigram. llama.cpp takes the same scores and the same table, and has one way of treating
 * spaces: it splits at them, and marks the start of each word. In tokenizer.json:
 *
 *     "normalizer": {"type": "Precompiled", "precompiled_charsmap": BASE64}
 *     "model": {"unk_id": 2, "vocab": [["text", -7.25], ...]}
 */
#include "tokenizer/unigram.h"

#include "base/bytes.h"
#include "syntax/base64.h"

wm_status wm_read_scored_tokens(wm_vocabulary *vocabulary, wm_json *json)
{
    wm_builder text = {.arena = vocabulary->draft->arena};
    wm_json_enter(json, '[');
    while (wm_json_next_item(json)) {
        wm_text piece = {"", 0};
        wm_value score = {0};
        text.count = 0;
        wm_json_enter(json, '[');
        if (wm_json_next_item(json) && wm_json_string(json, &piece)) {
            wm_builder_add(&text, piece.data, piece.size);
        }
        if (wm_json_next_item(json)) {
            wm_json_value(json, text.arena, &score);
        }
        double real = wm_value_float(&score);
        if (!wm_is_number(&score) || !(real > -1e30 && real < 1e30) || wm_json_next_item(json)) {
            wm_json_expected(json, "a token and its score");
        }
        TRY(json->in.status);
        TRY_ALLOC(!text.failed, vocabulary->error);
        TRY(wm_vocabulary_set(vocabulary, vocabulary->tokens.count,
                              (wm_token){{text.items, text.count}, (float)real, WM_TOKEN_NORMAL}));
    }
    return WM_STATUS_OK;
}

/* NULL if no step has one. */
static const wm_value *find_charsmap(const wm_value *normaliser)
{
    const wm_value *table = wm_value_find(normaliser, "precompiled_charsmap");
    const wm_value *steps = wm_value_find(normaliser, "normalizers");
    for (size_t i = 0; !table && i < wm_value_count(steps); i++) {
        table = find_charsmap(wm_value_item(steps, i, NULL));
    }
    return table && wm_value_string(table) && table->count ? table : NULL;
}

/* The charsmap begins with the size of its trie, which the replacements follow. */
static wm_status set_charsmap(wm_vocabulary *vocabulary, wm_text table)
{
    if (table.size < 4 || wm_load32(table.data) >= table.size - 4) {
        return FAIL(vocabulary->error, WM_ERR_FORMAT,
                    "%s has a damaged precompiled_charsmap. Download it again.", vocabulary->file);
    }
    vocabulary->charsmap = table;
    return WM_STATUS_OK;
}

static wm_status read_charsmap(const wm_tokenizer_reading *self, const char *base64)
{
    wm_builder bytes = {.arena = self->draft->arena};
    wm_builder_string(&bytes, "");
    bool is_whole = wm_base64_decode(&bytes, wm_text_of(base64));
    TRY_ALLOC(!bytes.failed, self->error);
    return set_charsmap(self->vocabulary, (wm_text){bytes.items, is_whole ? bytes.count : 0});
}

static bool skip(const char **steps, const char *step)
{
    bool is_next = wm_starts_with(*steps, step);
    *steps += is_next ? strlen(step) : 0;
    return is_next;
}

wm_status wm_recognise_unigram(wm_tokenizer_reading *self, const wm_value *model, const char *steps)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *unknown = wm_value_find(model, "unk_id");
    const wm_value *table = find_charsmap(wm_value_find(&self->definition, "normalizer"));
    while (skip(&steps, "Precompiled;") || skip(&steps, "Strip;") ||
           skip(&steps, "Replace( {2,}, );") || skip(&steps, "Replace( {2,}," WM_SPACE_MARK ");")) {
    }
    bool splits = skip(&steps, "WhitespaceSplit;");
    if (strcmp(steps, "Metaspace;") != 0 || wm_value_bool(wm_value_find(model, "byte_fallback")) ||
        wm_value_type_of(unknown) != WM_VALUE_INT ||
        !wm_vocabulary_token(vocabulary, unknown->as.integer)) {
        return WM_STATUS_OK;
    }
    vocabulary->algorithm = WM_ALGORITHM_UNIGRAM;
    vocabulary->removes_extra_spaces = splits;
    vocabulary->specials[WM_SPECIAL_UNKNOWN] = unknown->as.integer;
    vocabulary->tokens.items[unknown->as.integer].type = WM_TOKEN_UNKNOWN;
    if (table) {
        return read_charsmap(self, table->as.string);
    }
    return WM_STATUS_OK;
}

/* ---- From SentencePiece's own file, to which each class adds some tokens ---- */

static wm_status append(wm_vocabulary *vocabulary, const char *text, wm_token_type type)
{
    TRY_ALLOC(text, vocabulary->error);
    return wm_vocabulary_set(vocabulary, vocabulary->tokens.count,
                             (wm_token){wm_text_of(text), 0, type});
}

/* Four tokens take the place of the first three, and the mask comes last. */
static wm_status renumber_as_fairseq(wm_vocabulary *vocabulary, const wm_vocabulary *pieces)
{
    TRY(append(vocabulary, "<s>", WM_TOKEN_CONTROL));
    TRY(append(vocabulary, "<pad>", WM_TOKEN_CONTROL));
    TRY(append(vocabulary, "</s>", WM_TOKEN_CONTROL));
    TRY(append(vocabulary, "<unk>", WM_TOKEN_UNKNOWN));
    for (size_t id = 3; id < pieces->tokens.count; id++) {
        TRY(wm_vocabulary_set(vocabulary, id + 1, pieces->tokens.items[id]));
    }
    return append(vocabulary, "<mask>", WM_TOKEN_CONTROL);
}

/* T5's sentinel tokens, in descending order. */
static wm_status add_sentinels(const wm_tokenizer_reading *self, const wm_vocabulary *pieces)
{
    enum {
        DEFAULT_SENTINELS = 100,
        MAX_SENTINELS = 65536
    };
    const wm_value *stated = wm_value_find(self->config, "extra_ids");
    uint64_t count = wm_value_type_of(stated) ? wm_value_uint(stated) : DEFAULT_SENTINELS;
    if (count > MAX_SENTINELS) {
        return FAIL(self->error, WM_ERR_FORMAT, "%s has more than %d extra_ids. Correct it.",
                    self->config_file, MAX_SENTINELS);
    }
    for (size_t id = 0; id < pieces->tokens.count; id++) {
        TRY(wm_vocabulary_set(self->vocabulary, id, pieces->tokens.items[id]));
    }
    while (count--) {
        TRY(append(self->vocabulary,
                   wm_arena_format(self->draft->arena, "<extra_id_%" PRIu64 ">", count),
                   WM_TOKEN_CONTROL));
    }
    return WM_STATUS_OK;
}

wm_status wm_read_unigram_model(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    bool is_fairseq = self->class->specials[WM_SPECIAL_BOS] != NULL;
    wm_source *source;
    wm_vocabulary pieces;
    wm_vocabulary_init(&pieces, self->draft, self->error);
    TRY(wm_tokenizer_file(self, is_fairseq ? "sentencepiece.bpe.model" : "spiece.model", &source));
    if (source) {
        TRY(wm_read_piece_model(&pieces, source));
    }
    if (pieces.algorithm != WM_ALGORITHM_UNIGRAM) {
        return WM_STATUS_OK;
    }
    vocabulary->algorithm = pieces.algorithm;
    vocabulary->file = pieces.file;
    if (pieces.charsmap.size) {
        TRY(set_charsmap(vocabulary, pieces.charsmap));
    }
    return is_fairseq ? renumber_as_fairseq(vocabulary, &pieces) : add_sentinels(self, &pieces);
}

/* ---- From either ---- */

wm_status wm_finish_unigram(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    bool splits = vocabulary->removes_extra_spaces || self->class;
    if (self->class) {
        bool has_prefix = !(self->class->flags & WM_CLASS_READS_PREFIX) ||
                          wm_find_flag(self->config, "add_prefix_space", true);
        vocabulary->prefix = has_prefix ? WM_PREFIX_ALWAYS : WM_PREFIX_NEVER;
    }
    if (vocabulary->prefix == WM_PREFIX_NEVER) {
        self->omits_prefix = true;
        vocabulary->prefix = WM_PREFIX_ALWAYS;
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_OTHER_TOKENS,
            "the tokenizer of %s puts no space before a word, and llama.cpp's "
            "Unigram does, so it would split text wrongly",
            vocabulary->file));
    }
    vocabulary->removes_extra_spaces = true;
    if (splits && vocabulary->charsmap.size && vocabulary->prefix == WM_PREFIX_ALWAYS) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_DIFFERS,
        "%s treats white space in another way than llama.cpp, so a text that "
        "has more than one space between its words may get other tokens",
        vocabulary->file);
}
