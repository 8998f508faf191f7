/* The table of pre-tokenizers, and the recognition of a pipeline by the words for its steps. */
#include "tokenizer/pre_tokenizer.h"

#include "syntax/json.h"
#include "syntax/json_write.h"
#include "tokenizer/unigram.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS CONTRACTIONS "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED(ending, digits)                                                      \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES

static const wm_splitting splittings[] = {
    {"gpt-2", 0, {NULL}},
    {"smollm", WM_SPLITTING_EACH_DIGIT, {NULL}},
    {"llama-bpe", WM_SPLITTING_IGNORES_MERGES, {WORDS "\\p{N}{1,3}" PUNCTUATION}},
    {"smaug-bpe", 0, {WORDS "\\p{N}{1,3}" PUNCTUATION}},
    {"qwen2", WM_SPLITTING_COMPOSES, {WORDS "\\p{N}" PUNCTUATION}},
    {"qwen35",
     WM_SPLITTING_COMPOSES,
     {CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES}},
    {"tekken", WM_SPLITTING_IGNORES_MERGES, {CASED("", "\\p{N}")}},
};

const wm_splitting *wm_find_splitting(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(splittings); i++) {
        if (strcmp(name, splittings[i].name) == 0) {
            return &splittings[i];
        }
    }
    return NULL;
}

bool wm_splitting_refines(const wm_splitting *splitting, const char *name)
{
    const wm_splitting *named = wm_find_splitting(name);
    return splitting == named || (!splitting->patterns[0] && !named->patterns[0]);
}

void wm_write_pre_tokenizer(wm_builder *out, const wm_splitting *splitting)
{
    wm_builder_string(out, "{\"type\": \"Sequence\", \"pretokenizers\": [");
    if (splitting->flags & WM_SPLITTING_EACH_DIGIT) {
        wm_builder_string(out, "{\"type\": \"Digits\", \"individual_digits\": true}, ");
    }
    for (size_t i = 0; i < COUNT_OF(splitting->patterns) && splitting->patterns[i]; i++) {
        wm_builder_string(out, "{\"type\": \"Split\", \"pattern\": {\"Regex\": ");
        wm_json_write_string(out, wm_text_of(splitting->patterns[i]));
        wm_builder_string(out, "}, \"behavior\": \"Isolated\", \"invert\": false}, ");
    }
    wm_builder_format(out,
                      "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": "
                      "true, \"use_regex\": %s}]}",
                      splitting->patterns[0] ? "false" : "true");
}

/* The words for a pipeline, and the settings that they leave out. */
typedef struct description {
    wm_builder words;
    wm_prefix prefix;
    bool is_cased;
    bool normalises_spaces;
    bool splits_at_spaces;
} description;

static const char *text_of(const wm_value *object, const char *key)
{
    const char *text = wm_value_string(wm_value_find(object, key));
    return text ? text : "";
}

static bool is_on(const wm_value *object, const char *key, bool usually)
{
    return wm_value_flag(wm_value_find(object, key), usually);
}

static void describe_metaspace(const wm_value *step, description *out)
{
    const char *scheme = text_of(step, "prepend_scheme");
    if (strcmp(scheme, "never") != 0 && is_on(step, "add_prefix_space", true)) {
        out->prefix = strcmp(scheme, "first") == 0 ? WM_PREFIX_FIRST : WM_PREFIX_ALWAYS;
    }
    out->splits_at_spaces = is_on(step, "split", true);
}

static void describe_steps(const wm_value *step, description *out)
{
    wm_builder *words = &out->words;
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
    wm_builder_string(words, type);
    const wm_value *pattern = wm_value_find(step, "pattern");
    if (strcmp(type, "ByteLevel") == 0) {
        wm_builder_string(words, is_on(step, "use_regex", true) ? "+regex" : "");
        out->prefix = is_on(step, "add_prefix_space", true) ? WM_PREFIX_ALWAYS : WM_PREFIX_NEVER;
    } else if (strcmp(type, "Digits") == 0) {
        wm_builder_string(words, is_on(step, "individual_digits", false) ? "+each" : "");
    } else if (strcmp(type, "Split") == 0) {
        /* Keeping the matches and removing the rest are the same for a pattern that covers all. */
        bool isolates = strcmp(text_of(step, "behavior"),
                               is_on(step, "invert", false) ? "Removed" : "Isolated") == 0;
        wm_builder_format(words, "%s %s%s", isolates ? "" : text_of(step, "behavior"),
                          text_of(pattern, "Regex"), text_of(pattern, "String"));
    } else if (strcmp(type, "Metaspace") == 0) {
        describe_metaspace(step, out);
    } else if (strcmp(type, "Prepend") == 0) {
        out->prefix = WM_PREFIX_ALWAYS;
        out->normalises_spaces = true;
    } else if (strcmp(type, "Replace") == 0) {
        wm_builder_format(words, "(%s%s,%s)", text_of(pattern, "Regex"), text_of(pattern, "String"),
                          text_of(step, "content"));
    } else if (strcmp(type, "BertNormalizer") == 0) {
        out->is_cased = !is_on(step, "lowercase", true) || !is_on(step, "strip_accents", true) ||
                        !is_on(step, "handle_chinese_chars", true);
    }
    wm_builder_string(words, ";");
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

static wm_status find_byte_level(wm_vocabulary *vocabulary, const char *steps, bool ignores_merges)
{
    wm_arena *arena = vocabulary->draft->arena;
    for (size_t i = 0; i < COUNT_OF(splittings) && !vocabulary->algorithm; i++) {
        wm_builder text = {.arena = arena};
        description known = {.words = {.arena = arena}};
        wm_value definition;
        wm_write_pre_tokenizer(&text, &splittings[i]);
        TRY_ALLOC(!text.failed, vocabulary->error);
        TRY(wm_json_read_table(text.items, arena, &definition, vocabulary->error));
        describe_steps(&definition, &known);
        TRY_ALLOC(known.words.items && !known.words.failed, vocabulary->error);
        if (strcmp(steps, known.words.items) == 0 &&
            ignores_merges == ((splittings[i].flags & WM_SPLITTING_IGNORES_MERGES) != 0)) {
            vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
            vocabulary->splitting = &splittings[i];
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_recognise_tokenizer(wm_tokenizer_reading *self, const wm_value *model,
                                 const char **steps)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    description found = {.words = {.arena = self->draft->arena}};
    wm_builder_string(&found.words, "");
    describe_steps(wm_value_find(&self->definition, "normalizer"), &found);
    describe_steps(wm_value_find(&self->definition, "pre_tokenizer"), &found);
    TRY_ALLOC(!found.words.failed, self->error);
    const char *words = found.words.items;
    /* llama.cpp takes its input to be composed already. */
    if (wm_starts_with(words, "NFC;")) {
        words += strlen("NFC;");
    }
    bool ignores_merges = is_on(model, "ignore_merges", false);
    const char *continuing = text_of(model, "continuing_subword_prefix");
    bool is_bpe =
        vocabulary->merges.count && !*continuing && !*text_of(model, "end_of_word_suffix");
    if (!vocabulary->merges.count && strcmp(continuing, "##") == 0 &&
        strcmp(words, "BertNormalizer;BertPreTokenizer;") == 0) {
        vocabulary->algorithm = WM_ALGORITHM_WORD_PIECE;
    } else if (is_bpe && is_on(model, "byte_fallback", false) && is_sentencepiece(words)) {
        vocabulary->algorithm = WM_ALGORITHM_SENTENCEPIECE;
    } else if (is_bpe) {
        TRY(find_byte_level(vocabulary, words, ignores_merges));
    } else {
        TRY(wm_recognise_unigram(self, model, found.words.items));
    }
    vocabulary->prefix = found.prefix;
    self->is_cased = found.is_cased;
    self->normalises_spaces = found.normalises_spaces;
    self->splits_at_spaces = found.splits_at_spaces;
    *steps =
        wm_arena_format(self->draft->arena, "%.20s with %sthe steps '%s'", text_of(model, "type"),
                        ignores_merges ? "ignore_merges and " : "", found.words.items);
    TRY_ALLOC(*steps, self->error);
    return WM_STATUS_OK;
}
