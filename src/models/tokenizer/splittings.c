/* The table of pre-tokenizers. Each pattern is written as the models' own files have it. */
#include "catalog/ledger.h"
#include "syntax/json_write.h"
#include "tokenizer/pre_tokenizer.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORDS CONTRACTIONS "|" LEAD "\\p{L}+|"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define PUNCTUATION_AND_SLASHES "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES
#define THREE_DIGITS "\\p{N}{1,3}"
#define CL100K WORDS THREE_DIGITS PUNCTUATION

/* Words that end where a capital follows a small letter. */
#define UPPER(except) "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}" except "]"
#define LOWER(except) "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}" except "]"
#define CASED(except, ending)                                                         \
    LEAD UPPER(except) "*" LOWER(except) "+" ending "|" LEAD UPPER(except) "+" LOWER( \
        except) "*" ending "|"
#define O200K CASED("", CONTRACTIONS "?") THREE_DIGITS PUNCTUATION_AND_SLASHES
#define HAN_APART "[\\p{Han}]+|" CASED("&&[^\\p{Han}]", CONTRACTIONS "?") THREE_DIGITS PUNCTUATION

#define THOUSANDS THREE_DIGITS "(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"
#define SINGLE_LINE_ENDS "|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"
#define POSSESSIVE_WORDS                              \
    "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}| " \
    "?[^\\s\\p{L}\\p{N}]++[\\r\\n]*" SINGLE_LINE_ENDS
#define PHRASES                                                            \
    CONTRACTIONS "|" LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}| " \
                 "?[^\\s\\p{L}\\p{N}]+[\\r\\n/]?" SINGLE_LINE_ENDS
#define BLOOM_WORDS u8" ?[^(\\s|[.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C])]+"

#define ASIAN_SCRIPTS u8"[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+"
#define HAN_AND_KANA u8"[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+"
#define WIDE_PUNCTUATION u8"\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
#define WORDS_AND_SYMBOLS                                    \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|" \
    "[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES
#define LETTERS_WITH_CASE                                                                      \
    u8"A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293"          \
    u8"\u0295-\u02AF\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C"     \
    u8"\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5"         \
    u8"\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77"         \
    u8"\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59"   \
    u8"\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC"    \
    u8"\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107"          \
    u8"\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"     \
    u8"\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE"    \
    u8"\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E"          \
    u8"\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F" \
    u8"\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2"   \
    u8"\U000118A0-\U000118DF\U0001E900-\U0001E943"

/* Of rows that fit a tokenizer equally well, the first is taken. */
const wm_pre_tokenizer wm_pre_tokenizers[] = {
    {"gpt-2", 0, {NULL}},
    {"olmo", WM_PRE_NFC, {NULL}},
    {"smollm", WM_PRE_EACH_DIGIT, {NULL}},
    {"command-r", WM_PRE_EACH_DIGIT | WM_PRE_NFC, {NULL}},
    {"llama-bpe", WM_PRE_IGNORES_MERGES, {CL100K}},
    {"smaug-bpe", 0, {CL100K}},
    {"glm4", WM_PRE_HF_IGNORES_MERGES, {CL100K}},
    {"qwen2", WM_PRE_NFC, {WORDS "\\p{N}" PUNCTUATION}},
    {"qwen35",
     WM_PRE_NFC,
     {CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES}},
    {"seed-coder", WM_PRE_NFC, {WORDS "\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\\r\\n]+" SPACES}},
    {"tekken",
     WM_PRE_IGNORES_MERGES | WM_PRE_ONCE_CUT_AT_MARKS,
     {CASED("", "") "\\p{N}" PUNCTUATION_AND_SLASHES}},
    {"gpt-4o", WM_PRE_HF_IGNORES_MERGES | WM_PRE_ONCE_CUT_AT_MARKS, {O200K}},
    {"minimax-m2", WM_PRE_NFC | WM_PRE_ONCE_CUT_AT_MARKS, {O200K}},
    {"inkling2", WM_PRE_IGNORES_MERGES | WM_PRE_IS_RECENT, {O200K}},
    {"tiny_aya", 0, {"\\d{1,3}(?=(?:\\d{3})*\\b)", O200K}},
    {"kimi-k2", WM_PRE_HF_IGNORES_MERGES | WM_PRE_CUT_AT_MARKS, {HAN_APART}},
    {"deepseek-v3", 0, {THREE_DIGITS, HAN_AND_KANA, WORDS_AND_SYMBOLS}},
    {"deepseek-llm",
     WM_PRE_EACH_DIGIT,
     {"[\\r\\n]", "\\s?[" LETTERS_WITH_CASE "]+", WIDE_PUNCTUATION, "\\s+$", ASIAN_SCRIPTS}},
    {"deepseek-coder",
     WM_PRE_EACH_DIGIT,
     {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", ASIAN_SCRIPTS}},
    {"minicpm5",
     WM_PRE_IGNORES_MERGES | WM_PRE_IS_RECENT,
     {THREE_DIGITS, WORDS "\\p{N}+" PUNCTUATION}},
    {"ufakzeka", WM_PRE_IS_RECENT, {LEAD "\\p{L}+|\\p{N}" PUNCTUATION}},
    {"tekken-num3",
     WM_PRE_IGNORES_MERGES | WM_PRE_IS_RECENT,
     {CASED("", "") THOUSANDS PUNCTUATION_AND_SLASHES}},
    {"bailingmoe", WM_PRE_NFC, {POSSESSIVE_WORDS}},
    {"exaone-moe", 0, {PHRASES}},
    {"poro-chat", 0, {BLOOM_WORDS}},
    {"viking", WM_PRE_EACH_DIGIT, {BLOOM_WORDS}},
    {NULL, 0, {NULL}},
};

/* Names under which llama.cpp splits text as one of those rows does. */
static const struct {
    const char *pre;
    const char *const *names;
} aliases[] = {
    {"gpt-2", GLOBS("phi-2", "gigachat", "a.x-4.0", "mellum", "roberta-bpe", "exaone4", "jais",
                    "trillion", "granite-docling", "jina-v2-code")},
    {"olmo", GLOBS("modern-bert", "mpt")},
    {"smollm", GLOBS("starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2")},
    {"llama-bpe",
     GLOBS("llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano")},
    {"smaug-bpe", GLOBS("dbrx")},
    {"glm4", GLOBS("chatglm-bpe", "glm5")},
    {"tekken", GLOBS("pixtral")},
    {"inkling2", GLOBS("granite-embed-multi-97m")},
    {"tiny_aya", GLOBS("cohere2moe")},
    {"bailingmoe", GLOBS("bailingmoe2", "llada-moe")},
    {"poro-chat", GLOBS("bloom", "gpt3-finnish")},
    {"gpt-4o", GLOBS("llama4", "kanana2", "talkie")},
    {"deepseek-v3", GLOBS("hunyuan-dense", "joyai-llm", "hy_v4")},
    {"qwen2", GLOBS("deepseek-r1-qwen", "kormo", "f2llmv2", "megrez", "stablelm2", "hunyuan",
                    "grok-2", "solar-open", "domyn-edge")},
};

const wm_pre_tokenizer *wm_find_pre_tokenizer(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (wm_globs_match(aliases[i].names, name)) {
            name = aliases[i].pre;
        }
    }
    for (const wm_pre_tokenizer *row = wm_pre_tokenizers; row->name; row++) {
        if (strcmp(name, row->name) == 0) {
            return row;
        }
    }
    return NULL;
}

bool wm_pre_tokenizer_refines(const wm_pre_tokenizer *pre, const char *name)
{
    const wm_pre_tokenizer *named = wm_find_pre_tokenizer(name);
    bool lacks_digits = named->flags & ~pre->flags & WM_PRE_EACH_DIGIT;
    return pre == named || (!pre->patterns[0] && !named->patterns[0] && !lacks_digits);
}

static bool has_same_patterns(const wm_pre_tokenizer *a, const wm_pre_tokenizer *b)
{
    size_t i = 0;
    while (i < COUNT_OF(a->patterns) && a->patterns[i] && b->patterns[i] &&
           strcmp(a->patterns[i], b->patterns[i]) == 0) {
        i++;
    }
    return i == COUNT_OF(a->patterns) || (!a->patterns[i] && !b->patterns[i]);
}

const wm_pre_tokenizer *wm_find_counterpart(const wm_pre_tokenizer *pre)
{
    for (const wm_pre_tokenizer *row = wm_pre_tokenizers; row->name; row++) {
        unsigned differing = row->flags ^ pre->flags;
        if (differing & WM_PRE_IGNORES_MERGES && !(differing & WM_PRE_EACH_DIGIT) &&
            has_same_patterns(row, pre)) {
            return row;
        }
    }
    return NULL;
}

void wm_write_pre_tokenizer(wm_builder *out, const wm_pre_tokenizer *pre)
{
    wm_builder_string(out, "{\"type\": \"Sequence\", \"pretokenizers\": [");
    for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++) {
        wm_builder_string(out, "{\"type\": \"Split\", \"pattern\": {\"Regex\": ");
        wm_json_write_string(out, wm_text_of(pre->patterns[i]));
        wm_builder_string(out, "}, \"behavior\": \"Isolated\", \"invert\": false}, ");
    }
    if (pre->flags & WM_PRE_EACH_DIGIT) {
        wm_builder_string(out, "{\"type\": \"Digits\", \"individual_digits\": true}, ");
    }
    wm_builder_format(out,
                      "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": "
                      "true, \"use_regex\": %s}]}",
                      pre->patterns[0] ? "false" : "true");
}
