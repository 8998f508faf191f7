/* Recognises a tokenizer.json by its definition. llama.cpp has each way of splitting text built in
 * under a name, and a wrong name gives wrong tokens without any error. */
#include "arch/vocabulary.h"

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

/* A signature lists the steps, as describe_steps() words them. */
static const struct {
    const char *name;
    bool ignores_merges; /* a word that is a token is taken whole */
    const char *signature;
} known[] = {
    {"gpt-2", false, "ByteLevel+regex;"},
    {"smollm", false, "Digits+each;ByteLevel+regex;"},
    {"llama-bpe", true, "Split " WORDS "\\p{N}{1,3}" PUNCTUATION ";ByteLevel;"},
    {"smaug-bpe", false, "Split " WORDS "\\p{N}{1,3}" PUNCTUATION ";ByteLevel;"},
    {"qwen2", false, "Split " WORDS "\\p{N}" PUNCTUATION ";ByteLevel;"},
    {"tekken", true, "Split " CASED("", "\\p{N}") ";ByteLevel;"},
};

static const char *text_of(const wm_value *object, const char *key)
{
    const char *text = wm_value_string(wm_value_find(object, key));
    return text ? text : "";
}

static bool is_on(const wm_value *object, const char *key, bool usually)
{
    const wm_value *value = wm_value_find(object, key);
    return wm_value_type_of(value) ? wm_value_bool(value) : usually;
}

static void describe_steps(const wm_value *step, wm_builder *out)
{
    const char *type = text_of(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        const wm_value *steps = wm_value_find(
            step, wm_value_find(step, "normalizers") ? "normalizers" : "pretokenizers");
        for (size_t i = 0; i < wm_value_count(steps); i++) {
            describe_steps(wm_value_item(steps, i, NULL), out);
        }
        return;
    }
    wm_builder_string(out, type);
    const wm_value *pattern = wm_value_find(step, "pattern");
    if (strcmp(type, "ByteLevel") == 0) {
        wm_builder_format(out, "%s%s", is_on(step, "use_regex", true) ? "+regex" : "",
                          is_on(step, "add_prefix_space", true) ? "+prefix" : "");
    } else if (strcmp(type, "Digits") == 0) {
        wm_builder_string(out, is_on(step, "individual_digits", false) ? "+each" : "");
    } else if (strcmp(type, "Split") == 0) {
        /* Keeping the matches and removing the rest are the same for a pattern that covers all. */
        bool isolates = strcmp(text_of(step, "behavior"),
                               is_on(step, "invert", false) ? "Removed" : "Isolated") == 0;
        wm_builder_format(out, "%s %s%s", isolates ? "" : text_of(step, "behavior"),
                          text_of(pattern, "Regex"), text_of(pattern, "String"));
    } else if (strcmp(type, "Metaspace") == 0) {
        wm_builder_string(out, strcmp(text_of(step, "prepend_scheme"), "never") != 0 &&
                                       is_on(step, "add_prefix_space", true)
                                   ? "+prefix"
                                   : "");
    } else if (strcmp(type, "Replace") == 0) {
        wm_builder_format(out, "(%s%s,%s)", text_of(pattern, "Regex"), text_of(pattern, "String"),
                          text_of(step, "content"));
    } else if (strcmp(type, "BertNormalizer") == 0) {
        bool lowers = is_on(step, "lowercase", true);
        wm_builder_string(out, lowers && is_on(step, "strip_accents", true) &&
                                       is_on(step, "handle_chinese_chars", true)
                                   ? ""
                                   : "+cased");
    }
    wm_builder_string(out, *type ? ";" : "");
}

/* SentencePiece's BPE, as the tokenizers library writes it down. */
static bool is_sentencepiece(wm_vocabulary *self, const char *steps)
{
    static const char *const forms[] = {"Prepend;Replace( ," WM_SPACE_MARK ");",
                                        "Metaspace+prefix;", "Replace( ," WM_SPACE_MARK ");",
                                        "Replace( ," WM_SPACE_MARK ");SplitMergedWithPrevious  ;",
                                        "Metaspace;"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (strcmp(steps, forms[i]) == 0) {
            self->adds_space = i < 2;
            return true;
        }
    }
    return false;
}

wm_status wm_recognise_tokenizer(wm_vocabulary *self, const wm_value *definition,
                                 const wm_value *model)
{
    wm_builder described = {.arena = self->draft->arena};
    describe_steps(wm_value_find(definition, "normalizer"), &described);
    describe_steps(wm_value_find(definition, "pre_tokenizer"), &described);
    TRY_ALLOC(!described.failed, self->error);
    const char *steps = described.items ? described.items : "";
    const char *prefix = text_of(model, "continuing_subword_prefix");
    bool is_bpe = self->merges.count && !*prefix && !*text_of(model, "end_of_word_suffix");
    if (!self->merges.count && strcmp(prefix, "##") == 0 &&
        strcmp(steps, "BertNormalizer;BertPreTokenizer;") == 0) {
        self->model = "bert";
    } else if (is_bpe && is_on(model, "byte_fallback", false) && is_sentencepiece(self, steps)) {
        self->model = "llama";
    }
    /* llama.cpp takes its input to be composed already. */
    steps += wm_starts_with(steps, "NFC;") ? strlen("NFC;") : 0;
    for (size_t i = 0; is_bpe && i < COUNT_OF(known); i++) {
        if (strcmp(steps, known[i].signature) == 0 &&
            known[i].ignores_merges == is_on(model, "ignore_merges", false)) {
            self->model = "gpt2";
            self->pre_tokenizer = known[i].name;
        }
    }
    if (self->model) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%s has an unknown pre-tokenizer, so llama.cpp would split text wrongly: %.20s "
                "with the steps '%.400s'. Name a folder with another tokenizer with --vocab-dir, "
                "or pass --container-only.",
                self->file, text_of(model, "type"), steps);
}
