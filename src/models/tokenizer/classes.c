/* transformers' tokenizer classes. A generic one runs tokenizer.json as it is. The others take only
 * its tokens and post-processor, and build the rest from tokenizer_config.json. */
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/unigram.h"

#define END_OF_TEXT "<|endoftext|>"
#define GPT2_SPECIALS                         \
    {                                         \
        END_OF_TEXT, END_OF_TEXT, END_OF_TEXT \
    }
#define QWEN_SPECIALS                               \
    {                                               \
        NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT \
    }
#define ROBERTA_SPECIALS                                  \
    {                                                     \
        "<s>", "</s>", "<unk>", "<pad>", "</s>", "<mask>" \
    }

/* The special tokens are in the order of wm_special. */
static const wm_tokenizer_class classes[] = {
    {"LlamaTokenizer",
     NULL,
     WM_ALGORITHM_SENTENCEPIECE,
     WM_CLASS_READS_PREFIX,
     {"<s>", "</s>", "<unk>"}},
    {"GemmaTokenizer",
     NULL,
     WM_ALGORITHM_SENTENCEPIECE,
     0,
     {"<bos>", "<eos>", "<unk>", "<pad>", NULL, "<mask>"}},
    {"GPT2Tokenizer", "gpt-2", WM_ALGORITHM_BYTE_LEVEL, WM_CLASS_READS_PREFIX, GPT2_SPECIALS},
    {"CodeGenTokenizer", "gpt-2", WM_ALGORITHM_BYTE_LEVEL, WM_CLASS_READS_PREFIX, GPT2_SPECIALS},
    {"GPTNeoXTokenizer",
     "olmo",
     WM_ALGORITHM_BYTE_LEVEL,
     WM_CLASS_READS_PREFIX | WM_CLASS_DROPS_BOS_EOS,
     {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, "<|padding|>"}},
    {"CohereTokenizer",
     "command-r",
     WM_ALGORITHM_BYTE_LEVEL,
     WM_CLASS_READS_PREFIX | WM_CLASS_MARKS_LISTED,
     {"<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<PAD>"}},
    {"Qwen2Tokenizer", "qwen2", WM_ALGORITHM_BYTE_LEVEL,
     WM_CLASS_READS_PREFIX | WM_CLASS_MARKS_LISTED, QWEN_SPECIALS},
    {"Qwen3_5Tokenizer", "qwen35", WM_ALGORITHM_BYTE_LEVEL, WM_CLASS_READS_PREFIX, QWEN_SPECIALS},
    {"BertTokenizer",
     NULL,
     WM_ALGORITHM_WORD_PIECE,
     0,
     {"[CLS]", NULL, "[UNK]", "[PAD]", "[SEP]", "[MASK]"}},
    {"RobertaTokenizer", "gpt-2", WM_ALGORITHM_BYTE_LEVEL, WM_CLASS_READS_PREFIX, ROBERTA_SPECIALS},
    {"XLMRobertaTokenizer", NULL, WM_ALGORITHM_UNIGRAM, WM_CLASS_READS_PREFIX, ROBERTA_SPECIALS},
    {"T5Tokenizer", NULL, WM_ALGORITHM_UNIGRAM, 0, {NULL, "</s>", "<unk>", "<pad>"}},
};

const wm_tokenizer_class *wm_find_tokenizer_class(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(classes); i++) {
        if (wm_starts_with(name, classes[i].name)) {
            return &classes[i];
        }
    }
    return NULL;
}

void wm_choose_tokenizer_class(wm_tokenizer_reading *self)
{
    const wm_tokenizer_request *request = self->request;
    const char *name = wm_find_string(self->config, "tokenizer_class");
    if (!name) {
        name = wm_find_string(request->config, "tokenizer_class");
    }
    if (!name || request->insists) {
        name = request->usual_class;
    }
    self->class = wm_find_tokenizer_class(name);
}

static wm_status resolve_prefix(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    bool is_pieces = vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE;
    const wm_value *setting = wm_value_find(self->config, "add_prefix_space");
    bool had_prefix = vocabulary->prefix != WM_PREFIX_NEVER;
    if (self->class) {
        vocabulary->prefix = WM_PREFIX_NEVER;
        if (self->class->flags & WM_CLASS_READS_PREFIX && wm_value_flag(setting, is_pieces)) {
            vocabulary->prefix =
                wm_find_flag(self->config, "legacy", false) ? WM_PREFIX_ALWAYS : WM_PREFIX_FIRST;
        }
        self->normalises_spaces = false;
        vocabulary->splits_at_spaces = false;
    } else if (had_prefix && !self->definition.type &&
               !wm_find_flag(self->config, "legacy", true)) {
        vocabulary->prefix = WM_PREFIX_FIRST;
    }
    bool has_prefix = vocabulary->prefix != WM_PREFIX_NEVER;
    if (has_prefix && !is_pieces) {
        return WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_PROMPT_NEEDED,
            "the tokenizer of %s puts a space before a text, which llama.cpp "
            "does not; begin each prompt with one",
            vocabulary->file);
    }
    if (wm_value_flag(setting, had_prefix) == has_prefix) {
        return WM_STATUS_OK;
    }
    bool blames_class = self->class && !wm_value_type_of(setting);
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_CONFLICT,
        "%s and the %s %s disagree; as in transformers, %s space is put before a text",
        vocabulary->file, blames_class ? "class" : "add_prefix_space of",
        blames_class ? self->class->name : self->config_file, has_prefix ? "a" : "no");
}

/* A class builds its normaliser from the config, whatever tokenizer.json has. */
static wm_status resolve_case(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    if (!self->class) {
        return WM_STATUS_OK;
    }
    bool keeps_case = !wm_find_flag(self->config, "do_lower_case", true);
    bool keeps_accents = !wm_find_flag(self->config, "strip_accents", !keeps_case);
    bool differs =
        keeps_case != vocabulary->keeps_case || keeps_accents != vocabulary->keeps_accents;
    vocabulary->keeps_case = keeps_case;
    vocabulary->keeps_accents = keeps_accents;
    self->joins_chinese = !wm_find_flag(self->config, "tokenize_chinese_chars", true);
    if (!differs || !self->definition.type) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_CONFLICT,
        "%s and the do_lower_case or strip_accents of %s disagree; as in transformers, capitals "
        "are %s and accents %s",
        vocabulary->file, self->config_file, keeps_case ? "kept" : "lowered",
        keeps_accents ? "kept" : "stripped");
}

/* transformers never cleans the text of BPE, where the spaces are what the model wrote. */
static void resolve_clean_up(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    bool is_bpe = vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE ||
                  vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL;
    vocabulary->cleans_spaces =
        !is_bpe && wm_find_flag(self->config, "clean_up_tokenization_spaces", false);
}

static bool merges_digits(const wm_vocabulary *vocabulary)
{
    for (size_t i = 0; i < vocabulary->merges.count; i++) {
        if (strpbrk(vocabulary->merges.items[i].as.string, "0123456789")) {
            return true;
        }
    }
    return false;
}

/* Splitting off digits, as SmolLM does, gives the same numbers as long as no merge has a digit. */
static bool splits_alike(const wm_vocabulary *vocabulary, const wm_tokenizer_class *class)
{
    unsigned differing = vocabulary->pre->flags ^ wm_find_pre_tokenizer(class->pre)->flags;
    return wm_pre_tokenizer_refines(vocabulary->pre, class->pre) &&
           !(differing & WM_PRE_EACH_DIGIT && merges_digits(vocabulary));
}

wm_status wm_apply_tokenizer_class(wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_tokenizer_class *class = self->class;
    resolve_clean_up(self);
    /* Only a tokenizer.json names its normaliser. */
    if (vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL && !self->definition.type) {
        vocabulary->is_nfc = vocabulary->pre->flags & WM_PRE_NFC;
    }
    bool differs = class && class->algorithm != vocabulary->algorithm;
    if (differs) {
        self->class = NULL;
    } else if (class && class->pre) {
        differs = !splits_alike(vocabulary, class);
        /* No class takes that setting from tokenizer.json. */
        if (!differs && self->definition.type) {
            self->ignores_merges = false;
        }
    }
    /* transformers knows that this class is often named for byte-level files, and ignores it. */
    bool is_ignored = class == &classes[0] && vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL;
    if (differs && !is_ignored) {
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_TOKENIZER_CONFLICT,
            "text is split as %s says, while transformers would use %s, which "
            "gives other tokens",
            vocabulary->file, class->name));
    }
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return resolve_case(self);
    }
    if (vocabulary->algorithm == WM_ALGORITHM_UNIGRAM) {
        return wm_finish_unigram(self);
    }
    return resolve_prefix(self);
}
