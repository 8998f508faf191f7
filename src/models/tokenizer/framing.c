/* The special tokens that are added around a text. Where there is a tokenizer.json, only its
 * post-processor counts. llama.cpp can add only its BOS before a text and its EOS after it. */
#include "tokenizer/reading.h"

enum {
    BEFORE,
    AFTER
};

typedef struct affixes {
    size_t counts[2];
    int64_t ids[2]; /* the outermost */
    size_t between; /* tokens between the texts of a pair */
} affixes;

static const struct {
    wm_special special;
    const char *setting;
} sides[] = {{WM_SPECIAL_BOS, "add_bos_token"}, {WM_SPECIAL_EOS, "add_eos_token"}};

static void add_affix(affixes *self, size_t side, const wm_value *id)
{
    if (id && (side == AFTER || !self->counts[side])) {
        self->ids[side] = wm_value_int(id);
    }
    self->counts[side] += id != NULL;
}

static void count_between(affixes *self, const wm_value *processor)
{
    const char *type = wm_find_string(processor, "type");
    const wm_value *pair = wm_value_find(processor, "pair");
    size_t texts = 0;
    for (size_t i = 0; i < wm_value_count(pair); i++) {
        bool is_text = wm_value_find(wm_value_item(pair, i, NULL), "Sequence") != NULL;
        texts += is_text;
        self->between += texts == 1 && !is_text;
    }
    if (type && strcmp(type, "RobertaProcessing") == 0) {
        self->between = 2;
    }
}

static void read_processor(affixes *self, const wm_value *processor)
{
    const wm_value *steps = wm_value_find(processor, "processors");
    for (size_t i = 0; i < wm_value_count(steps); i++) {
        read_processor(self, wm_value_item(steps, i, NULL));
    }
    add_affix(self, BEFORE, wm_value_item(wm_value_find(processor, "cls"), 1, NULL));
    add_affix(self, AFTER, wm_value_item(wm_value_find(processor, "sep"), 1, NULL));

    count_between(self, processor);

    const wm_value *template = wm_value_find(processor, "single");
    size_t side = BEFORE;
    for (size_t i = 0; i < wm_value_count(template); i++) {
        const wm_value *slot = wm_value_find(wm_value_item(template, i, NULL), "SpecialToken");
        const char *name = wm_find_string(slot, "id");
        if (!name) {
            side = AFTER;
            continue;
        }
        const wm_value *ids =
            wm_value_find(wm_value_find(wm_value_find(processor, "special_tokens"), name), "ids");
        for (size_t j = 0; j < wm_value_count(ids); j++) {
            add_affix(self, side, wm_value_item(ids, j, NULL));
        }
    }
}

static wm_status apply_side(const wm_tokenizer_reading *self, const affixes *found, size_t side)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const char *name = wm_specials[sides[side].special].name;
    const char *where = side == BEFORE ? "before" : "after";
    int64_t *id = &vocabulary->specials[sides[side].special];
    bool adds = found->counts[side] > 0;
    if (found->counts[side] > 1) {
        /* A chat gets its tokens from the template alone. */
        bool has_chats = self->request->continues_text && vocabulary->templates.count;
        TRY(WM_TOKENIZER_DIAGNOSE(self,
                                  has_chats ? WM_CODE_TOKENIZER_CORNER : WM_CODE_PROMPT_NEEDED,
                                  "%s puts %zu tokens %s a text, and llama.cpp only the outermost, "
                                  "so write the others into each plain prompt",
                                  vocabulary->file, found->counts[side], where));
    }
    if (wm_find_flag(self->config, sides[side].setting, adds) != adds) {
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_TOKENIZER_CONFLICT,
            "%s and the %s of %s disagree; as in transformers, %s token is put "
            "%s a text",
            vocabulary->file, sides[side].setting, self->config_file, adds ? "a" : "no", where));
    }
    if (adds && *id != found->ids[side] && wm_templates_mention(vocabulary, name)) {
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, self->request->continues_text ? WM_CODE_OTHER_TOKENS : WM_CODE_TOKENIZER_DIFFERS,
            "%s puts another token than the %s %s a text; llama.cpp knows only "
            "one, so the chat template gets that too. Write the token itself into the template",
            vocabulary->file, name, where));
    }
    if (adds) {
        *id = found->ids[side];
    }
    if (side == BEFORE) {
        vocabulary->adds_bos = adds;
    } else {
        vocabulary->adds_eos = adds;
    }
    return WM_STATUS_OK;
}

/* llama.cpp's WordPiece always puts its BOS before a text, and its separator after. */
static wm_status apply_word_piece(const wm_tokenizer_reading *self, const affixes *found)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    int64_t *specials = vocabulary->specials;
    if (!self->class) {
        TRY(apply_side(self, found, BEFORE));
        TRY(apply_side(self, found, AFTER));
        if (vocabulary->adds_eos) {
            specials[WM_SPECIAL_SEPARATOR] = specials[WM_SPECIAL_EOS];
        }
    }
    if (specials[WM_SPECIAL_BOS] < 0 || specials[WM_SPECIAL_SEPARATOR] < 0) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "the tokenizer of %s has no cls_token or no sep_token, and llama.cpp puts both "
                    "around every text. Name them in tokenizer_config.json.",
                    vocabulary->file);
    }
    if (!self->class && !(vocabulary->adds_bos && vocabulary->adds_eos)) {
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_OTHER_TOKENS,
            "llama.cpp puts the cls_token and the sep_token around every text, "
            "and %s does not",
            vocabulary->file));
    }
    specials[WM_SPECIAL_EOS] = specials[WM_SPECIAL_SEPARATOR];
    vocabulary->adds_bos = true;
    vocabulary->adds_eos = true;
    return WM_STATUS_OK;
}

/* The Unigram classes add their own tokens, and so does RoBERTa's without a tokenizer.json. */
static bool apply_class(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_tokenizer_class *class = self->class;
    if (!class) {
        return false;
    }
    bool has_only_class = class->specials[WM_SPECIAL_SEPARATOR] && !self->definition.type;
    if (class->algorithm != WM_ALGORITHM_UNIGRAM && !has_only_class) {
        return false;
    }
    vocabulary->adds_bos = class->specials[WM_SPECIAL_BOS] != NULL;
    vocabulary->adds_eos = true;
    vocabulary->adds_separator = vocabulary->adds_bos;
    return true;
}

/* Tokenizers are often saved with the EOS that training appends. After a prompt it would end the
 * text that the model is to continue, and llama.cpp's programs abort on such a file. */
static wm_status drop_appended_tokens(const wm_tokenizer_reading *self)
{
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_PROMPT_NEEDED,
        "the tokenizer of %s puts a token after each text, as for training. llama.cpp cannot "
        "generate with that, so the GGUF does not; if it is for embeddings, pass --set "
        "tokenizer.ggml.add_eos_token=true",
        self->vocabulary->file);
}

static wm_status apply_processor(const wm_tokenizer_reading *self, const affixes *found)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    if (self->class && self->class->flags & WM_CLASS_DROPS_BOS_EOS &&
        (found->counts[BEFORE] || found->counts[AFTER])) {
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, WM_CODE_TOKENIZER_CONFLICT,
            "%s puts tokens around a text; they are kept, while the %s of transformers drops them",
            vocabulary->file, self->class->name));
    }
    vocabulary->adds_separator =
        found->between > 1 && vocabulary->specials[WM_SPECIAL_SEPARATOR] != WM_NO_TOKEN;
    TRY(apply_side(self, found, BEFORE));
    if (found->counts[AFTER] && self->request->continues_text) {
        return drop_appended_tokens(self);
    }
    return apply_side(self, found, AFTER);
}

static wm_status apply_settings(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *adds_bos = wm_value_find(self->config, sides[BEFORE].setting);
    const wm_value *adds_eos = wm_value_find(self->config, sides[AFTER].setting);
    vocabulary->adds_eos = wm_value_bool(adds_eos) && !self->is_null[WM_SPECIAL_EOS];
    if (vocabulary->adds_eos && self->request->continues_text) {
        vocabulary->adds_eos = false;
        TRY(drop_appended_tokens(self));
    }
    if (self->is_null[WM_SPECIAL_BOS]) {
        vocabulary->adds_bos = false;
        return WM_STATUS_OK;
    }
    if (vocabulary->adds_bos && !wm_value_type_of(adds_bos) && !self->request->is_from_meta &&
        !self->knows_custom_code) {
        TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_ASSUMED_SETTING,
                                  "no file says whether a text begins with the bos_token. It does "
                                  "here, as is usual with %s, but not in transformers 5; an "
                                  "add_bos_token in tokenizer_config.json settles it",
                                  vocabulary->file));
    }
    vocabulary->adds_bos = wm_value_flag(adds_bos, vocabulary->adds_bos);
    return WM_STATUS_OK;
}

wm_status wm_read_post_processor(wm_tokenizer_reading *self)
{
    affixes found = {{0}, {0}, 0};
    read_processor(&found, wm_value_find(&self->definition, "post_processor"));
    if (self->vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return apply_word_piece(self, &found);
    }
    if (apply_class(self)) {
        return WM_STATUS_OK;
    }
    return self->definition.type ? apply_processor(self, &found) : apply_settings(self);
}
