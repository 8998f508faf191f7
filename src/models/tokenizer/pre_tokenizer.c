/* Recognises a tokenizer.json's pipeline by its signature: a string that lists its steps. */
#include "tokenizer/pre_tokenizer.h"

#include "syntax/json.h"
#include "tokenizer/unigram.h"

/* A pipeline's signature, and the settings that it leaves out. */
typedef struct description {
    wm_builder signature;
    wm_prefix prefix;
    bool keeps_case;
    bool keeps_accents;
    bool joins_chinese;
    bool normalises_spaces;
    bool splits_at_spaces;
} description;

static const char *text_of(const wm_value *object, const char *key)
{
    const char *text = wm_find_string(object, key);
    return text ? text : "";
}

static void describe_metaspace(const wm_value *step, description *out)
{
    const char *scheme = text_of(step, "prepend_scheme");
    if (strcmp(scheme, "never") != 0 && wm_find_flag(step, "add_prefix_space", true)) {
        out->prefix = strcmp(scheme, "first") == 0 ? WM_PREFIX_FIRST : WM_PREFIX_ALWAYS;
    }
    out->splits_at_spaces = wm_find_flag(step, "split", true);
}

static void describe_split(const wm_value *step, wm_builder *signature)
{
    const wm_value *pattern = wm_value_find(step, "pattern");
    const char *regex = text_of(pattern, "Regex");
    const char *behaviour = text_of(step, "behavior");
    /* Keeping the matches and removing the rest are the same for a pattern that covers all. Of the
     * known ones, those do that have a branch for what is neither a space nor a letter. */
    bool covers_all = strstr(regex, "| ?[^\\s\\p{L}") != NULL;
    bool keeps_matches = wm_find_flag(step, "invert", false) && strcmp(behaviour, "Removed") == 0;
    bool isolates = strcmp(behaviour, "Isolated") == 0 || (keeps_matches && covers_all);
    wm_builder_format(signature, "%s %s", isolates ? "" : behaviour, text_of(pattern, "String"));
    /* A line end means the same as its escape. */
    for (; *regex; regex++) {
        if (*regex == '\r' || *regex == '\n') {
            wm_builder_string(signature, *regex == '\r' ? "\\r" : "\\n");
        } else {
            wm_builder_add(signature, regex, 1);
        }
    }
}

static void describe_steps(const wm_value *step, description *out)
{
    wm_builder *signature = &out->signature;
    const char *type = text_of(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        const wm_value *steps = wm_value_find(
            step, wm_value_find(step, "normalizers") ? "normalizers" : "pretokenizers");
        for (size_t i = 0; i < wm_value_count(steps); i++) {
            describe_steps(wm_value_item(steps, i, NULL), out);
        }
        return;
    }
    if (!*type) {
        return;
    }
    wm_builder_string(signature, type);
    const wm_value *pattern = wm_value_find(step, "pattern");
    if (strcmp(type, "ByteLevel") == 0) {
        wm_builder_string(signature, wm_find_flag(step, "use_regex", true) ? "+regex" : "");
        out->prefix =
            wm_find_flag(step, "add_prefix_space", true) ? WM_PREFIX_ALWAYS : WM_PREFIX_NEVER;
    } else if (strcmp(type, "Digits") == 0) {
        wm_builder_string(signature, wm_find_flag(step, "individual_digits", false) ? "+each" : "");
    } else if (strcmp(type, "Split") == 0) {
        describe_split(step, signature);
    } else if (strcmp(type, "Metaspace") == 0) {
        describe_metaspace(step, out);
    } else if (strcmp(type, "Prepend") == 0) {
        out->prefix = WM_PREFIX_ALWAYS;
        out->normalises_spaces = true;
    } else if (strcmp(type, "Replace") == 0) {
        wm_builder_format(signature, "(%s%s,%s)", text_of(pattern, "Regex"),
                          text_of(pattern, "String"), text_of(step, "content"));
    } else if (strcmp(type, "BertNormalizer") == 0) {
        out->keeps_case = !wm_find_flag(step, "lowercase", true);
        out->keeps_accents = !wm_find_flag(step, "strip_accents", !out->keeps_case);
        out->joins_chinese = !wm_find_flag(step, "handle_chinese_chars", true);
    }
    wm_builder_string(signature, ";");
}

#define MARK_SPACES "Replace( ," WM_SPACE_MARK ");"

/* SentencePiece's BPE, in the ways that transformers has written it down. */
static bool is_sentencepiece(const char *steps)
{
    static const char *const forms[] = {
        "Metaspace;",
        MARK_SPACES,
        "Prepend;" MARK_SPACES,
        MARK_SPACES "SplitMergedWithPrevious  ;",
        MARK_SPACES "Metaspace;",
        MARK_SPACES "Replace(\\A" WM_SPACE_MARK "," WM_SPACE_MARK WM_SPACE_MARK ");Metaspace;",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (strcmp(steps, forms[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* How badly a row fits a tokenizer with `flags`. Being known to every build of llama.cpp matters
 * most, then ignore_merges, then NFC. */
static unsigned mismatch_cost(const wm_pre_tokenizer *row, unsigned flags)
{
    unsigned differing = row->flags ^ flags;
    return (row->flags & WM_PRE_IS_RECENT ? 4U : 0U) +
           (differing & WM_PRE_IGNORES_MERGES ? 2U : 0U) + (differing & WM_PRE_NFC ? 1U : 0U);
}

static wm_status find_byte_level(wm_vocabulary *vocabulary, const char *steps, unsigned flags)
{
    wm_arena *arena = vocabulary->draft->arena;
    for (const wm_pre_tokenizer *row = wm_pre_tokenizers; row->name; row++) {
        wm_builder text = {.arena = arena};
        description known = {.signature = {.arena = arena}};
        wm_value definition;
        wm_write_pre_tokenizer(&text, row);
        TRY_ALLOC(!text.failed, vocabulary->error);
        TRY(wm_json_read_table(text.items, arena, &definition, vocabulary->error));
        describe_steps(&definition, &known);
        TRY_ALLOC(known.signature.items && !known.signature.failed, vocabulary->error);
        const wm_pre_tokenizer *best = vocabulary->pre;
        if (strcmp(steps, known.signature.items) == 0 &&
            (!best || mismatch_cost(row, flags) < mismatch_cost(best, flags))) {
            vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
            vocabulary->pre = row;
        }
    }
    return WM_STATUS_OK;
}

static wm_status recognise_byte_level(wm_tokenizer_reading *self, const char *steps)
{
    bool is_nfkc = wm_starts_with(steps, "NFKC;");
    unsigned flags = self->ignores_merges ? WM_PRE_IGNORES_MERGES : 0;
    if (is_nfkc || wm_starts_with(steps, "NFC;")) {
        flags |= WM_PRE_NFC;
        steps = strchr(steps, ';') + 1;
    }
    TRY(find_byte_level(self->vocabulary, steps, flags));
    if (!is_nfkc || !self->vocabulary->algorithm) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_DIFFERS,
        "%s normalises text to NFKC, which llama.cpp does not, so wide letters, "
        "ligatures and the like get other tokens; normalise each prompt first",
        self->vocabulary->file);
}

/* Falls back on an algorithm whose tokens have the same form, for a pipeline that llama.cpp
 * lacks. */
static void take_nearest(wm_vocabulary *vocabulary, bool is_word_piece, const char *steps)
{
    if (is_word_piece) {
        vocabulary->algorithm = WM_ALGORITHM_WORD_PIECE;
    } else if (vocabulary->merges.count && strstr(steps, "ByteLevel")) {
        vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
        vocabulary->pre = wm_find_pre_tokenizer(strstr(steps, "+regex") ? "gpt-2" : "smaug-bpe");
    }
}

wm_status wm_recognise_tokenizer(wm_tokenizer_reading *self, const wm_value *model,
                                 const char **steps)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    description found = {.signature = {.arena = self->draft->arena}};
    wm_builder_string(&found.signature, "");
    describe_steps(wm_value_find(&self->definition, "normalizer"), &found);
    describe_steps(wm_value_find(&self->definition, "pre_tokenizer"), &found);
    TRY_ALLOC(!found.signature.failed, self->error);
    const char *signature = found.signature.items;
    vocabulary->is_nfc = wm_starts_with(signature, "NFC;");
    if (vocabulary->is_nfc) {
        signature += strlen("NFC;");
    }
    self->ignores_merges = wm_find_flag(model, "ignore_merges", false);
    const char *continuing = text_of(model, "continuing_subword_prefix");
    bool is_bpe =
        vocabulary->merges.count && !*continuing && !*text_of(model, "end_of_word_suffix");
    bool is_word_piece = !vocabulary->merges.count && strcmp(continuing, "##") == 0;
    if (is_word_piece && strcmp(signature, "BertNormalizer;BertPreTokenizer;") == 0) {
        vocabulary->algorithm = WM_ALGORITHM_WORD_PIECE;
    } else if (is_bpe && wm_find_flag(model, "byte_fallback", false) &&
               is_sentencepiece(signature)) {
        vocabulary->algorithm = WM_ALGORITHM_SENTENCEPIECE;
        vocabulary->splits_at_spaces = found.splits_at_spaces;
    } else if (is_bpe) {
        TRY(recognise_byte_level(self, found.signature.items));
    } else {
        TRY(wm_recognise_unigram(self, model, signature));
    }
    vocabulary->prefix = found.prefix;
    vocabulary->keeps_case = found.keeps_case;
    vocabulary->keeps_accents = found.keeps_accents;
    self->joins_chinese = found.joins_chinese;
    self->normalises_spaces = found.normalises_spaces;
    *steps = NULL;
    if (vocabulary->algorithm) {
        return WM_STATUS_OK;
    }
    take_nearest(vocabulary, is_word_piece, is_bpe ? signature : "");
    *steps = wm_arena_format(self->draft->arena, "%s with the steps '%s'", text_of(model, "type"),
                             found.signature.items);
    TRY_ALLOC(*steps, self->error);
    return WM_STATUS_OK;
}

wm_status wm_diagnose_unknown_pre(const wm_tokenizer_reading *self, const char *file,
                                  const char *steps)
{
    self->vocabulary->unknown_steps = steps;
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_OTHER_TOKENS,
        "%s has an unknown pre-tokenizer, so llama.cpp would split text wrongly: %s. %s", file,
        steps,
        self->vocabulary->pre ? "If your llama.cpp has a name for it, allow this and give the name "
                                "with --set tokenizer.ggml.pre=NAME"
                              : "Name a folder with another tokenizer with --vocab-dir");
}
