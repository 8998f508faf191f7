/* Chooses an encoder's stages. They come from tokenizer.json where transformers runs that as it is.
 * Otherwise they come from the vocabulary, and are those that to_json.c would write. */
#include "syntax/base64.h"
#include "tokenizer/encoder_stages.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/restore.h"
#include "tokenizer/stripping.h"

#define GPT2_WORDS \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define BERT_PUNCTUATION "\\p{P}!-/:-@\\[-`{-~"
#define BERT_WORDS "[" BERT_PUNCTUATION "]|[^\\s" BERT_PUNCTUATION "]+"
#define MARKED_WORDS WM_SPACE_MARK "[^" WM_SPACE_MARK "]*"

enum {
    MAX_NORMALISERS = 16,
    /* WordPiece takes time for each pair of positions in a word. */
    USUAL_WORD_LENGTH = 100,
    MAX_WORD_LENGTH = 1000
};

typedef struct setup {
    wm_encoder *encoder;
    wm_vocabulary *vocabulary;
    const wm_tokenizer_reading *reading; /* for a GGUF, one that has read no file */
    wm_arena *arena;
    wm_error *error;
} setup;

/* A format that takes the file's name first. */
#define REFUSAL(cause)                                             \
    "cannot encode text as the tokenizer of %s does, since " cause \
    ". Use a copy of the model that has another tokenizer."

static wm_status refuse(const setup *self, const char *cause)
{
    TRY_ALLOC(cause, self->error);
    return FAIL(self->error, WM_ERR_UNSUPPORTED, REFUSAL("%s"), self->vocabulary->file, cause);
}

static bool says(const wm_value *object, const char *key, const char *expected)
{
    const char *text = wm_find_string(object, key);
    return text && strcmp(text, expected) == 0;
}

static bool runs_definition(const setup *self)
{
    return self->reading->definition.type && !self->reading->class;
}

/* ---- Normalisers ---- */

static wm_status add_normaliser(const setup *self, wm_normaliser step)
{
    if (self->encoder->normalisers.count == MAX_NORMALISERS) {
        return refuse(self, "its normalizer has too many steps");
    }
    TRY_ALLOC(VECTOR_PUSH(self->arena, &self->encoder->normalisers, step), self->error);
    return WM_STATUS_OK;
}

static wm_status add_normaliser_if(const setup *self, bool is_wanted, wm_normaliser_kind kind)
{
    if (!is_wanted) {
        return WM_STATUS_OK;
    }
    return add_normaliser(self, (wm_normaliser){.kind = kind});
}

/* Each can make a text many times as long, so there may be only one. */
static wm_status add_charsmap(const setup *self, wm_text charsmap)
{
    if (!charsmap.size) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < self->encoder->normalisers.count; i++) {
        if (self->encoder->normalisers.items[i].kind == WM_NORMALISE_CHARSMAP) {
            return refuse(self, "it has more than one precompiled_charsmap");
        }
    }
    if (!wm_charsmap_is_sound(charsmap)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has a damaged precompiled_charsmap. Download it again.",
                    self->vocabulary->file);
    }
    return add_normaliser(self, (wm_normaliser){WM_NORMALISE_CHARSMAP, charsmap});
}

static wm_status add_bert_normalisers(const setup *self, bool cleans)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    TRY(add_normaliser_if(self, cleans, WM_NORMALISE_CLEAN));
    TRY(add_normaliser_if(self, !self->reading->joins_chinese, WM_NORMALISE_PAD_CHINESE));
    TRY(add_normaliser_if(self, !vocabulary->keeps_accents, WM_NORMALISE_NFD));
    TRY(add_normaliser_if(self, !vocabulary->keeps_accents, WM_NORMALISE_DROP_ACCENTS));
    return add_normaliser_if(self, !vocabulary->keeps_case, WM_NORMALISE_LOWER_CASE);
}

static wm_status read_precompiled(const setup *self, const wm_value *step)
{
    const char *base64 = wm_find_string(step, "precompiled_charsmap");
    wm_builder bytes = {.arena = self->arena};
    bool is_whole = !base64 || wm_base64_decode(&bytes, wm_text_of(base64));
    TRY_ALLOC(!bytes.failed, self->error);
    if (!is_whole) {
        return refuse(self, "its precompiled_charsmap is not base64");
    }
    return add_charsmap(self, (wm_text){bytes.items, bytes.count});
}

static wm_status read_replace(const setup *self, const wm_value *step)
{
    static const struct {
        const char *syntax;
        const char *pattern;
        const char *content;
        wm_normaliser_kind kind;
    } known[] = {
        {"String", " ", WM_SPACE_MARK, WM_NORMALISE_REPLACE_SPACES},
        {"Regex", " ", WM_SPACE_MARK, WM_NORMALISE_REPLACE_SPACES},
        {"Regex", " {2,}", " ", WM_NORMALISE_REPLACE_RUNS},
        {"Regex", " {2,}", WM_SPACE_MARK, WM_NORMALISE_REPLACE_RUNS},
        {"Regex", "\\A" WM_SPACE_MARK, WM_SPACE_MARK WM_SPACE_MARK,
         WM_NORMALISE_REPLACE_FIRST_MARK},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (says(wm_value_find(step, "pattern"), known[i].syntax, known[i].pattern) &&
            says(step, "content", known[i].content)) {
            return add_normaliser(self,
                                  (wm_normaliser){known[i].kind, wm_text_of(known[i].content)});
        }
    }
    return refuse(self, "its normalizer has an unknown Replace step");
}

static wm_status read_normaliser(const setup *self, const wm_value *step)
{
    const char *type = wm_find_string(step, "type");
    if (!type) {
        return WM_STATUS_OK;
    }
    if (strcmp(type, "Sequence") == 0) {
        const wm_value *steps = wm_value_find(step, "normalizers");
        for (size_t i = 0; i < wm_value_count(steps); i++) {
            TRY(read_normaliser(self, wm_value_item(steps, i, NULL)));
        }
        return WM_STATUS_OK;
    }
    if (strcmp(type, "NFC") == 0) {
        return add_normaliser(self, (wm_normaliser){.kind = WM_NORMALISE_NFC});
    }
    if (strcmp(type, "NFKC") == 0) {
        return add_normaliser(self, (wm_normaliser){.kind = WM_NORMALISE_NFKC});
    }
    if (strcmp(type, "BertNormalizer") == 0) {
        return add_bert_normalisers(self, wm_find_flag(step, "clean_text", true));
    }
    if (strcmp(type, "Strip") == 0) {
        TRY(add_normaliser_if(self, wm_find_flag(step, "strip_left", true),
                              WM_NORMALISE_STRIP_LEFT));
        return add_normaliser_if(self, wm_find_flag(step, "strip_right", true),
                                 WM_NORMALISE_STRIP_RIGHT);
    }
    if (strcmp(type, "Prepend") == 0 && says(step, "prepend", WM_SPACE_MARK)) {
        return add_normaliser(self,
                              (wm_normaliser){WM_NORMALISE_PREPEND, wm_text_of(WM_SPACE_MARK)});
    }
    if (strcmp(type, "Replace") == 0) {
        return read_replace(self, step);
    }
    if (strcmp(type, "Precompiled") == 0) {
        return read_precompiled(self, step);
    }
    return refuse(self,
                  wm_arena_format(self->arena, "its normalizer has an unknown %.100s step", type));
}

static wm_status choose_normalisers(const setup *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *definition = &self->reading->definition;
    /* A byte-level tokenizer.json counts even where a class would differ from it. */
    if (runs_definition(self) ||
        (definition->type && vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL)) {
        return read_normaliser(self, wm_value_find(definition, "normalizer"));
    }
    TRY(add_normaliser_if(self, vocabulary->is_nfc, WM_NORMALISE_NFC));
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return add_bert_normalisers(self, true);
    }
    TRY(add_charsmap(self, vocabulary->charsmap));
    if (vocabulary->algorithm != WM_ALGORITHM_SENTENCEPIECE || !vocabulary->removes_extra_spaces) {
        return WM_STATUS_OK;
    }
    TRY(add_normaliser(self, (wm_normaliser){.kind = WM_NORMALISE_STRIP_LEFT}));
    TRY(add_normaliser(self, (wm_normaliser){.kind = WM_NORMALISE_STRIP_RIGHT}));
    return add_normaliser(self, (wm_normaliser){WM_NORMALISE_REPLACE_RUNS, wm_text_of(" ")});
}

/* ---- Word steps ---- */

static wm_status add_split(const setup *self, wm_word_step_kind kind, const char *pattern)
{
    wm_word_step step = {.kind = kind, .pattern = wm_compile_word_pattern(self->arena, pattern)};
    TRY_ALLOC(step.pattern && VECTOR_PUSH(self->arena, &self->encoder->word_steps, step),
              self->error);
    return WM_STATUS_OK;
}

static wm_status add_spelling(const setup *self, const char *space, wm_prefix prefix)
{
    wm_word_step step = {.kind = WM_WORDS_SPELL_SPACES, .space = space, .prefix = prefix};
    TRY_ALLOC(VECTOR_PUSH(self->arena, &self->encoder->word_steps, step), self->error);
    return WM_STATUS_OK;
}

static wm_status add_byte_level_steps(const setup *self)
{
    const wm_pre_tokenizer *pre = self->vocabulary->pre;
    for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++) {
        TRY(add_split(self, WM_WORDS_ISOLATE, pre->patterns[i]));
    }
    if (pre->flags & WM_PRE_EACH_DIGIT) {
        TRY(add_split(self, WM_WORDS_ISOLATE, "\\p{N}"));
    }
    if (self->vocabulary->prefix != WM_PREFIX_NEVER) {
        TRY(add_spelling(self, " ", WM_PREFIX_ALWAYS));
    }
    if (!pre->patterns[0]) {
        TRY(add_split(self, WM_WORDS_ISOLATE, GPT2_WORDS));
    }
    return WM_STATUS_OK;
}

static wm_status add_metaspace(const setup *self, wm_prefix prefix, bool splits)
{
    TRY(add_spelling(self, WM_SPACE_MARK, prefix));
    if (splits) {
        TRY(add_split(self, WM_WORDS_ISOLATE, MARKED_WORDS));
    }
    return WM_STATUS_OK;
}

static wm_prefix prefix_of(const wm_value *metaspace)
{
    if (says(metaspace, "prepend_scheme", "never") ||
        !wm_find_flag(metaspace, "add_prefix_space", true)) {
        return WM_PREFIX_NEVER;
    }
    return says(metaspace, "prepend_scheme", "first") ? WM_PREFIX_FIRST : WM_PREFIX_ALWAYS;
}

/* For SentencePiece's two algorithms. The only other step that the reader accepts is Gemma's Split
 * at spaces, of which its normaliser has left none. */
static wm_status read_word_steps(const setup *self, const wm_value *step)
{
    const wm_value *steps = wm_value_find(step, "pretokenizers");
    for (size_t i = 0; i < wm_value_count(steps); i++) {
        TRY(read_word_steps(self, wm_value_item(steps, i, NULL)));
    }
    if (says(step, "type", "WhitespaceSplit")) {
        return add_split(self, WM_WORDS_KEEP_MATCHES, "\\S+");
    }
    if (!says(step, "type", "Metaspace")) {
        return WM_STATUS_OK;
    }
    if (wm_value_find(step, "replacement") && !says(step, "replacement", WM_SPACE_MARK)) {
        return refuse(self, "its Metaspace step has another mark for a space than U+2581");
    }
    return add_metaspace(self, prefix_of(step), wm_find_flag(step, "split", true));
}

static wm_status choose_word_steps(const setup *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    if (vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL) {
        return add_byte_level_steps(self);
    }
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return add_split(self, WM_WORDS_KEEP_MATCHES, BERT_WORDS);
    }
    if (runs_definition(self)) {
        return read_word_steps(self, wm_value_find(&self->reading->definition, "pre_tokenizer"));
    }
    if (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE) {
        return add_metaspace(self, vocabulary->prefix, vocabulary->splits_at_spaces);
    }
    if (vocabulary->removes_extra_spaces) {
        TRY(add_split(self, WM_WORDS_KEEP_MATCHES, "\\S+"));
    }
    return add_metaspace(self, self->reading->omits_prefix ? WM_PREFIX_NEVER : vocabulary->prefix,
                         true);
}

/* ---- Subwords ---- */

static wm_status refuse_long_token(const setup *self)
{
    return refuse(self, wm_arena_format(self->arena, "it has a token of more than %d bytes",
                                        WM_MAX_SOUGHT_TOKEN_BYTES));
}

static void read_model_settings(const setup *self, wm_subwords *subwords)
{
    const wm_value *model = &self->reading->model;
    const char *unknown = wm_find_string(model, "unk_token");
    const wm_value *length = wm_value_find(model, "max_input_chars_per_word");
    subwords->unknown = -1;
    if (unknown) {
        subwords->unknown = (int32_t)wm_vocabulary_find(self->vocabulary, wm_text_of(unknown));
    }
    subwords->fuses_unknown = wm_find_flag(model, "fuse_unk", false);
    subwords->falls_back_on_bytes = wm_find_flag(model, "byte_fallback", false);
    if (length) {
        subwords->max_word_length = wm_value_uint(length);
    }
}

static wm_status choose_subwords(const setup *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_algorithm algorithm = vocabulary->algorithm;
    int64_t unknown = vocabulary->specials[WM_SPECIAL_UNKNOWN];
    bool has_unknown =
        algorithm != WM_ALGORITHM_BYTE_LEVEL && wm_vocabulary_token(vocabulary, unknown);
    bool has_files = self->reading->request != NULL;
    wm_subwords *subwords = &self->encoder->subwords;
    *subwords = (wm_subwords){
        .algorithm = algorithm,
        .unknown = has_unknown ? (int32_t)unknown : -1,
        .fuses_unknown = true,
        .falls_back_on_bytes = algorithm == WM_ALGORITHM_SENTENCEPIECE ||
                               (algorithm == WM_ALGORITHM_UNIGRAM && !has_files),
        .ignores_merges = self->reading->ignores_merges &&
                          (algorithm == WM_ALGORITHM_BYTE_LEVEL || runs_definition(self)),
        .max_word_length = USUAL_WORD_LENGTH};
    if (runs_definition(self) && algorithm != WM_ALGORITHM_UNIGRAM) {
        read_model_settings(self, subwords);
    }
    if (algorithm == WM_ALGORITHM_WORD_PIECE && subwords->unknown < 0) {
        return refuse(self, "it is WordPiece, and has no unk_token");
    }
    if (subwords->max_word_length > MAX_WORD_LENGTH) {
        return refuse(self, wm_arena_format(self->arena, "its max_input_chars_per_word is over %d",
                                            MAX_WORD_LENGTH));
    }
    if (algorithm == WM_ALGORITHM_SENTENCEPIECE && !vocabulary->merges.count) {
        TRY(wm_merges_from_scores(vocabulary));
    }
    TRY(wm_index_subwords(subwords, vocabulary));
    if (subwords->longest > WM_MAX_SOUGHT_TOKEN_BYTES) {
        return refuse_long_token(self);
    }
    return WM_STATUS_OK;
}

/* ---- Added tokens ---- */

/* Puts each object of a list of added tokens at its token's id. */
static void collect_flags(const setup *self, const wm_value *list, const wm_value **flags)
{
    for (size_t i = 0; i < wm_value_count(list); i++) {
        const wm_value *token = wm_value_item(list, i, NULL);
        const wm_value *content = wm_value_find(token, "content");
        if (wm_value_string(content)) {
            int64_t id =
                wm_vocabulary_find(self->vocabulary, (wm_text){content->as.string, content->count});
            if (id != WM_NO_TOKEN) {
                flags[id] = token;
            }
        }
    }
}

static wm_status seek_token(const setup *self, wm_added_tokens *added, wm_text text,
                            wm_added_token token)
{
    /* A token that is empty, or is only part of a character, is in no text. */
    if (!text.size || !wm_utf8_valid(text.data, text.size)) {
        return WM_STATUS_OK;
    }
    if (text.size > WM_MAX_SOUGHT_TOKEN_BYTES) {
        return refuse_long_token(self);
    }
    TRY_ALLOC(MAP_ADD(self->arena, &added->tokens, text, token), self->error);
    uint16_t *longest = &added->longest[(uint8_t)text.data[0]];
    *longest = (uint16_t)wm_max(*longest, text.size);
    added->has_size[text.size] = true;
    return WM_STATUS_OK;
}

/* `flags` is the token's object in a file, or NULL. */
static wm_status add_added_token(const setup *self, size_t id, const wm_value *flags)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    const wm_token *token = &vocabulary->tokens.items[id];
    bool is_special = token->type != WM_TOKEN_USER;
    if (is_special && wm_find_flag(self->reading->config, "split_special_tokens", false)) {
        return WM_STATUS_OK;
    }
    bool strips_by_rule = !flags && vocabulary->strips_spaces && wm_token_has_rstrip(token);
    wm_added_token added = {.id = (int32_t)id,
                            .strips_left = wm_find_flag(flags, "lstrip", false),
                            .strips_right = wm_find_flag(flags, "rstrip", strips_by_rule),
                            .is_whole_word = wm_find_flag(flags, "single_word", false)};
    bool is_usually_normalised =
        !is_special && (flags || vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE);
    wm_text text = token->text;
    if (!wm_find_flag(flags, "normalized", is_usually_normalised)) {
        return seek_token(self, &self->encoder->raw_tokens, text, added);
    }
    wm_builder buffers[2] = {{.arena = self->arena}, {.arena = self->arena}};
    TRY(wm_run_normalisers(self->encoder, &text, buffers, self->error));
    return seek_token(self, &self->encoder->normalised_tokens, text, added);
}

static wm_status choose_added_tokens(const setup *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value **flags = ARENA_ARRAY(self->arena, const wm_value *, vocabulary->tokens.count);
    TRY_ALLOC(flags, self->error);
    collect_flags(self, wm_value_find(&self->reading->definition, "added_tokens"), flags);
    collect_flags(self, wm_value_find(self->reading->config, "added_tokens_decoder"), flags);
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        if (wm_token_is_added(&vocabulary->tokens.items[id])) {
            TRY(add_added_token(self, id, flags[id]));
        }
    }
    return WM_STATUS_OK;
}

/* ---- From files or keys ---- */

/* The readers refuse what llama.cpp would encode otherwise, which is no obstacle here. */
static wm_status allow_other_tokens(wm_catalog *draft, wm_error *error)
{
    draft->allowed = (wm_strings){0};
    TRY_ALLOC(VECTOR_PUSH(draft->arena, &draft->allowed, wm_codes[WM_CODE_OTHER_TOKENS].name),
              error);
    return WM_STATUS_OK;
}

/* Replaces two of the reader's errors, whose remedies are for a conversion. */
static wm_status read_files(wm_tokenizer_reading *reading)
{
    const wm_vocabulary *vocabulary = reading->vocabulary;
    wm_status status = wm_read_tokenizer_files(reading);
    if (reading->has_no_tokens) {
        return FAIL(reading->error, WM_ERR_INCOMPLETE,
                    "%s has no tokenizer beside it, so it cannot read a text. Put its "
                    "tokenizer.json or tokenizer.model there.",
                    vocabulary->file);
    }
    if (vocabulary->unknown_steps && status != WM_ERR_MEMORY) {
        return FAIL(reading->error, WM_ERR_UNSUPPORTED, REFUSAL("it has unknown steps: %.400s"),
                    vocabulary->file, vocabulary->unknown_steps);
    }
    return status;
}

/* The vocabulary of a WordPiece always adds one, as llama.cpp does, even with no post-processor. */
static int32_t first_token_of(const setup *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *processor = wm_value_find(&self->reading->definition, "post_processor");
    int64_t first = vocabulary->specials[WM_SPECIAL_BOS];
    if (runs_definition(self) && !wm_value_type_of(processor)) {
        return -1;
    }
    return vocabulary->adds_bos && wm_vocabulary_token(vocabulary, first) ? (int32_t)first : -1;
}

static wm_status build(const wm_tokenizer_reading *reading, const wm_encoder **encoder)
{
    wm_vocabulary *vocabulary = reading->vocabulary;
    wm_arena *arena = reading->draft->arena;
    setup self = {ARENA_NEW(arena, wm_encoder), vocabulary, reading, arena, reading->error};
    TRY_ALLOC(self.encoder, self.error);
    TRY(choose_normalisers(&self));
    TRY(choose_word_steps(&self));
    TRY(choose_subwords(&self));
    TRY(choose_added_tokens(&self));
    self.encoder->first_token = first_token_of(&self);
    self.encoder->tokens = vocabulary->tokens.items;
    self.encoder->token_count = vocabulary->tokens.count;
    self.encoder->templates = vocabulary->templates;
    *encoder = self.encoder;
    return WM_STATUS_OK;
}

wm_status wm_encoder_from_files(wm_catalog *draft, const wm_tokenizer_request *request,
                                const wm_encoder **encoder, wm_error *error)
{
    wm_vocabulary vocabulary;
    wm_vocabulary_init(&vocabulary, draft, error);
    wm_tokenizer_reading reading = {
        .request = request, .vocabulary = &vocabulary, .draft = draft, .error = error};
    if (request->legacy) {
        TRY(wm_read_legacy_vocabulary(&vocabulary, request->legacy));
        TRY(wm_vocabulary_index(&vocabulary));
        return build(&reading, encoder);
    }
    TRY(allow_other_tokens(draft, error));
    TRY(read_files(&reading));
    TRY(wm_read_post_processor(&reading));
    return build(&reading, encoder);
}

wm_status wm_encoder_from_keys(wm_catalog *draft, const wm_value *metadata,
                               const wm_encoder **encoder, wm_error *error)
{
    wm_vocabulary vocabulary;
    wm_vocabulary_init(&vocabulary, draft, error);
    TRY(wm_read_tokenizer_keys(&vocabulary, metadata));
    if (!vocabulary.algorithm) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s has no tokenizer, so it cannot read a text. Convert the model again from a "
                    "folder that has one.",
                    vocabulary.file);
    }
    unsigned flags = vocabulary.pre ? vocabulary.pre->flags : 0;
    wm_tokenizer_reading reading = {.vocabulary = &vocabulary,
                                    .draft = draft,
                                    .error = error,
                                    .ignores_merges =
                                        flags & (WM_PRE_IGNORES_MERGES | WM_PRE_HF_IGNORES_MERGES)};
    return build(&reading, encoder);
}
