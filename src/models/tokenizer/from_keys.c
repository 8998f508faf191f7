/* Reads a tokenizer from a GGUF's keys. An absent key takes llama.cpp's default. */
#include <math.h>

#include "catalog/ledger.h"
#include "family/family.h"
#include "tokenizer/merged_pieces.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/restore.h"
#include "tokenizer/stripping.h"

#define KEY(name) "tokenizer.ggml." name
#define ADVICE "Name a folder with its tokenizer with --vocab-dir"

typedef struct kind {
    const char *name;
    wm_algorithm algorithm;
    bool has_prefix;
    bool adds_bos;
    bool adds_eos;
    int specials[WM_SPECIAL_MASK + 1]; /* in the order of wm_special */
} kind;

static const kind kinds[] = {
    {"llama", WM_ALGORITHM_SENTENCEPIECE, true, true, false, {1, 2, 0, -1, -1, -1}},
    {WM_GEMMA4_MODEL, WM_ALGORITHM_SENTENCEPIECE, false, true, false, {-1, -1, -1, -1, -1, -1}},
    {"gpt2", WM_ALGORITHM_BYTE_LEVEL, false, false, false, {-1, -1, -1, -1, -1, -1}},
    {"bert", WM_ALGORITHM_WORD_PIECE, false, true, true, {101, -1, 100, 0, 102, 103}},
    {"t5", WM_ALGORITHM_UNIGRAM, false, false, true, {-1, 1, 2, 0, -1, -1}},
};

/* The kind "gpt2" is SentencePiece's BPE with these pre-tokenizers. */
static const char *const spm_pre_tokenizers[] = {
    WM_PRE_SARVAM, WM_PRE_MMBERT, WM_GEMMA4_MODEL, "domyn-small", "granite-embed-multi-311m", NULL};
static const kind merged_pieces = {"gpt2", WM_ALGORITHM_SENTENCEPIECE, false, false,
                                   false,  {-1, -1, -1, -1, -1, -1}};

static const char *const pres_with_bos[] = {"llama-bpe", "tekken", "tekken-num3", NULL};

typedef struct reading {
    wm_vocabulary *vocabulary;
    const wm_value *metadata;
    const kind *kind;
    wm_arena *arena;
    wm_error *error;
    wm_ledger ledger;
    wm_builder bytes;
    bool assumes_prefix; /* no key says whether a space follows an added token */
} reading;

static const wm_value *use_key(reading *self, const char *key)
{
    wm_ledger_use(&self->ledger, key);
    return wm_value_find(self->metadata, key);
}

static wm_status fail_key(const reading *self, const char *key)
{
    return FAIL(self->error, WM_ERR_FORMAT, "%s has no usable %s. " ADVICE ".",
                self->vocabulary->file, key);
}

/* ---- The pipeline ---- */

static wm_status choose_kind(reading *self, const char *name)
{
    const char *pre = wm_find_string(self->metadata, KEY("pre"));
    if (strcmp(name, merged_pieces.name) == 0 && pre && wm_globs_match(spm_pre_tokenizers, pre)) {
        self->kind = &merged_pieces;
        self->vocabulary->algorithm = merged_pieces.algorithm;
        self->vocabulary->splits_at_spaces = strcmp(pre, WM_PRE_MMBERT) == 0;
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(name, kinds[i].name) == 0) {
            self->kind = &kinds[i];
            self->vocabulary->algorithm = kinds[i].algorithm;
            return WM_STATUS_OK;
        }
    }
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%s has a tokenizer of the unknown kind '%.100s'. " ADVICE ".",
                self->vocabulary->file, name);
}

static wm_status choose_pre_tokenizer(reading *self, const char *name)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    if (!name || strcmp(name, "default") == 0) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s does not say how its tokenizer splits text into words. " ADVICE
                    ", or give " KEY("pre") " a value such as gpt-2 or llama-bpe with --set.",
                    vocabulary->file);
    }
    vocabulary->pre = wm_find_pre_tokenizer(name);
    if (!vocabulary->pre) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has the unknown pre-tokenizer '%.100s', so text would be split "
                    "wrongly. " ADVICE
                    ", or name one that splits alike with --set " KEY("pre") "=NAME.",
                    vocabulary->file, name);
    }
    return WM_STATUS_OK;
}

static wm_status take_byte(void *context, size_t index, const wm_value *item, wm_error *error)
{
    (void)index, (void)error;
    reading *self = context;
    if (item->type != WM_VALUE_INT) {
        return fail_key(self, KEY("precompiled_charsmap"));
    }
    wm_builder_add(&self->bytes, &(uint8_t){(uint8_t)item->as.integer}, 1);
    return WM_STATUS_OK;
}

static wm_status read_normaliser(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *table = use_key(self, KEY("precompiled_charsmap"));
    vocabulary->removes_extra_spaces =
        wm_value_flag(use_key(self, KEY("remove_extra_whitespaces")), false);
    if (!table) {
        return WM_STATUS_OK;
    }
    if (table->type != WM_VALUE_ARRAY) {
        return fail_key(self, KEY("precompiled_charsmap"));
    }
    TRY(wm_value_each(table, take_byte, self, self->error));
    TRY_ALLOC(!self->bytes.failed, self->error);
    vocabulary->charsmap = (wm_text){self->bytes.items, self->bytes.count};
    return WM_STATUS_OK;
}

/* `has_prefix` is what llama.cpp does where it goes by scores. */
static void choose_prefix(reading *self, const char *scheme, bool has_prefix)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    bool is_first = scheme && strcmp(scheme, wm_prepend_schemes[WM_PREFIX_FIRST]) == 0;
    bool is_always = scheme && strcmp(scheme, wm_prepend_schemes[WM_PREFIX_ALWAYS]) == 0;
    if (vocabulary->splits_at_spaces) {
        vocabulary->prefix = WM_PREFIX_ALWAYS;
    } else if (!self->kind->has_prefix) {
        vocabulary->prefix = is_first ? WM_PREFIX_FIRST : WM_PREFIX_NEVER;
    } else if (has_prefix) {
        vocabulary->prefix = is_always ? WM_PREFIX_ALWAYS : WM_PREFIX_FIRST;
        self->assumes_prefix = !is_first && !is_always;
    }
}

static wm_status read_pipeline(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const char *pre = wm_value_string(use_key(self, KEY("pre")));
    const char *scheme = wm_value_string(use_key(self, KEY("metaspace.prepend_scheme")));
    const char *architecture = wm_find_string(self->metadata, "general.architecture");
    /* Files from Ollama leave the key out. */
    bool lacks_prefix = wm_architecture_has(architecture, WM_FAMILY_NO_SPACE_PREFIX);
    bool has_prefix = wm_value_flag(use_key(self, KEY("add_space_prefix")),
                                    self->kind->has_prefix && !lacks_prefix);
    if (vocabulary->algorithm == WM_ALGORITHM_BYTE_LEVEL) {
        TRY(choose_pre_tokenizer(self, pre));
    } else if (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE) {
        choose_prefix(self, scheme, has_prefix);
    } else if (vocabulary->algorithm == WM_ALGORITHM_UNIGRAM) {
        vocabulary->prefix = has_prefix ? WM_PREFIX_ALWAYS : WM_PREFIX_NEVER;
        TRY(read_normaliser(self));
    }
    bool default_nfc = vocabulary->pre && vocabulary->pre->flags & WM_PRE_NFC;
    vocabulary->is_nfc = wm_value_flag(use_key(self, KEY("normalizer.nfc")), default_nfc);
    vocabulary->cleans_spaces = wm_value_bool(use_key(self, KEY("clean_spaces")));
    return WM_STATUS_OK;
}

/* Chooses between the prepend schemes "first" and "always", which differ mostly in a chat. */
static wm_status resolve_assumed_prefix(const reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    /* Otherwise the word after a token would lose its space altogether. */
    if (vocabulary->strips_spaces) {
        vocabulary->prefix = WM_PREFIX_ALWAYS;
        return WM_STATUS_OK;
    }
    if (!vocabulary->templates.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        vocabulary->draft, WM_CODE_ASSUMED_SETTING, self->error,
        "%s does not say whether a space follows each special token. None does, as is usual in "
        "transformers; for llama.cpp's way, pass --set " KEY("metaspace.prepend_scheme") "=always",
        vocabulary->file);
}

/* ---- Tokens ---- */

static wm_status take_text(void *context, size_t id, const wm_value *item, wm_error *error)
{
    (void)error;
    reading *self = context;
    if (item->type != WM_VALUE_STRING) {
        return fail_key(self, KEY("tokens"));
    }
    return wm_vocabulary_set(self->vocabulary, id,
                             (wm_token){{item->as.string, item->count}, 0, WM_TOKEN_NORMAL});
}

static wm_status take_type(void *context, size_t id, const wm_value *item, wm_error *error)
{
    (void)error;
    reading *self = context;
    if (item->type != WM_VALUE_INT) {
        return fail_key(self, KEY("token_type"));
    }
    bool is_known = item->as.integer >= WM_TOKEN_NORMAL && item->as.integer <= WM_TOKEN_BYTE;
    self->vocabulary->tokens.items[id].type =
        is_known ? (wm_token_type)item->as.integer : WM_TOKEN_NORMAL;
    return WM_STATUS_OK;
}

static wm_status take_score(void *context, size_t id, const wm_value *item, wm_error *error)
{
    (void)error;
    reading *self = context;
    if (item->type != WM_VALUE_FLOAT || item->dtype == WM_DTYPE_F64 || !isfinite(item->as.real)) {
        return fail_key(self, KEY("scores"));
    }
    self->vocabulary->tokens.items[id].score = (float)item->as.real;
    return WM_STATUS_OK;
}

/* An array with an item for each token. */
static wm_status read_column(reading *self, const char *key, wm_item_fn take_item)
{
    const wm_value *column = use_key(self, key);
    if (wm_value_type_of(column) != WM_VALUE_ARRAY ||
        column->count != self->vocabulary->tokens.count) {
        return fail_key(self, key);
    }
    return wm_value_each(column, take_item, self, self->error);
}

/* NULL if there are none. */
static const wm_value *merges_of(reading *self)
{
    const wm_value *merges = use_key(self, KEY("merges"));
    return wm_value_type_of(merges) == WM_VALUE_ARRAY && merges->count ? merges : NULL;
}

static wm_status read_tokens(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *texts = use_key(self, KEY("tokens"));
    if (wm_value_type_of(texts) != WM_VALUE_ARRAY || !texts->count) {
        return fail_key(self, KEY("tokens"));
    }
    TRY(wm_catalog_limit(vocabulary->draft, WM_LIMIT_TOKENS, texts->count, vocabulary->file,
                         self->error));
    TRY(wm_value_each(texts, take_text, self, self->error));
    if (use_key(self, KEY("token_type"))) {
        TRY(read_column(self, KEY("token_type"), take_type));
    }
    bool needs_scores = vocabulary->algorithm == WM_ALGORITHM_UNIGRAM ||
                        (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE && !merges_of(self));
    if (needs_scores) {
        TRY(read_column(self, KEY("scores"), take_score));
    }
    return wm_tokens_from_gguf(vocabulary);
}

static wm_status read_merges(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_value *merges = merges_of(self);
    if (merges) {
        return wm_merges_from_list(vocabulary, merges);
    }
    if (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE) {
        return wm_merges_from_scores(vocabulary);
    }
    return fail_key(self, KEY("merges"));
}

/* Older files lack the key, and a few capitals can stray into a vocabulary that never uses them. */
static wm_status read_case(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    size_t capitals = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        capitals +=
            token->type == WM_TOKEN_NORMAL && *token->text.data >= 'A' && *token->text.data <= 'Z';
    }
    const wm_value *lowers = use_key(self, KEY("normalizer.lowercase"));
    vocabulary->keeps_case = !wm_value_flag(lowers, capitals <= vocabulary->tokens.count / 100);
    vocabulary->keeps_accents =
        !wm_value_flag(use_key(self, KEY("normalizer.strip_accents")), !vocabulary->keeps_case);
    if (lowers || !vocabulary->keeps_case) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        vocabulary->draft, WM_CODE_ASSUMED_SETTING, self->error,
        "%zu tokens of %s begin with a capital, so its tokenizer keeps case, although llama.cpp's "
        "does not; --set " KEY("normalizer.lowercase") "=true says otherwise",
        capitals, vocabulary->file);
}

/* ---- Special tokens and templates ---- */

/* Old files give every token the ordinary type. */
static void mark_if_bracketed(wm_token *token)
{
    if (token->type == WM_TOKEN_NORMAL &&
        wm_globs_match(GLOBS("<?*>", "[[]?*]"), token->text.data)) {
        token->type = WM_TOKEN_CONTROL;
    }
}

static wm_status read_special(reading *self, wm_special special)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const char *key = wm_specials[special].key;
    if (special == WM_SPECIAL_BOS && vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE &&
        use_key(self, KEY("cls_token_id"))) {
        key = KEY("cls_token_id");
    }
    const wm_value *given = use_key(self, key);
    if (!given) {
        int64_t default_id =
            special <= WM_SPECIAL_MASK ? self->kind->specials[special] : WM_NO_TOKEN;
        const wm_token *token = wm_vocabulary_token(vocabulary, default_id);
        bool is_there = token && wm_token_is_added(token);
        vocabulary->specials[special] = is_there ? default_id : WM_NO_TOKEN;
        return WM_STATUS_OK;
    }
    if (given->type != WM_VALUE_INT || !wm_vocabulary_token(vocabulary, given->as.integer)) {
        return wm_catalog_diagnose(vocabulary->draft, WM_CODE_METADATA_LEFT_OUT, self->error,
                                   "the %s of %s is no token, and is left out", key,
                                   vocabulary->file);
    }
    vocabulary->specials[special] = given->as.integer;
    mark_if_bracketed(&vocabulary->tokens.items[given->as.integer]);
    return WM_STATUS_OK;
}

static wm_status take_stop(void *context, size_t index, const wm_value *item, wm_error *error)
{
    (void)index;
    reading *self = context;
    if (item->type != WM_VALUE_INT || !wm_vocabulary_token(self->vocabulary, item->as.integer)) {
        return fail_key(self, KEY("eos_token_ids"));
    }
    TRY_ALLOC(VECTOR_PUSH(self->arena, &self->vocabulary->more_stops, *item), error);
    return WM_STATUS_OK;
}

static wm_status read_specials(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    int64_t *specials = vocabulary->specials;
    for (wm_special special = 0; special < WM_SPECIAL_COUNT; special++) {
        TRY(read_special(self, special));
    }
    /* Ollama's key. */
    const wm_value *stops = use_key(self, KEY("eos_token_ids"));
    if (wm_value_type_of(stops) == WM_VALUE_ARRAY) {
        TRY(wm_value_each(stops, take_stop, self, self->error));
    }
    bool usually_adds_bos =
        self->kind->adds_bos ||
        (vocabulary->pre && wm_globs_match(pres_with_bos, vocabulary->pre->name));
    bool adds_bos = wm_value_flag(use_key(self, KEY("add_bos_token")), usually_adds_bos);
    bool adds_eos = wm_value_flag(use_key(self, KEY("add_eos_token")), self->kind->adds_eos);
    /* llama.cpp's WordPiece puts its BOS and its separator around a text, whatever the keys say. */
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        specials[WM_SPECIAL_EOS] = specials[WM_SPECIAL_SEPARATOR];
        adds_bos = true;
        adds_eos = true;
    }
    vocabulary->adds_separator = wm_value_flag(use_key(self, KEY("add_sep_token")), true);
    vocabulary->adds_bos = adds_bos && specials[WM_SPECIAL_BOS] != WM_NO_TOKEN;
    vocabulary->adds_eos = adds_eos && specials[WM_SPECIAL_EOS] != WM_NO_TOKEN;
    return WM_STATUS_OK;
}

void wm_read_special_ids(wm_vocabulary *vocabulary, const wm_value *metadata)
{
    for (wm_special special = 0; special < WM_SPECIAL_COUNT; special++) {
        const wm_value *id = wm_value_find(metadata, wm_specials[special].key);
        if (wm_value_type_of(id) == WM_VALUE_INT && id->as.integer >= 0) {
            vocabulary->specials[special] = id->as.integer;
        }
    }
}

static wm_status read_templates(reading *self)
{
    for (size_t i = 0; wm_value_key(self->metadata, i); i++) {
        const wm_member *key = &self->metadata->as.members[i];
        wm_member template = {WM_DEFAULT_TEMPLATE, key->value};
        if (wm_starts_with(key->key, WM_TEMPLATE_KEY ".")) {
            template.key = key->key + strlen(WM_TEMPLATE_KEY ".");
        } else if (strcmp(key->key, WM_TEMPLATE_KEY) != 0) {
            continue;
        }
        if (key->value.type == WM_VALUE_STRING) {
            wm_ledger_use(&self->ledger, key->key);
            TRY_ALLOC(VECTOR_PUSH(self->arena, &self->vocabulary->templates, template),
                      self->error);
        }
    }
    return WM_STATUS_OK;
}

static const wm_ledger_rule rules[] = {
    /* Other keys say the same, or the model's tensors do. */
    {GLOBS(WM_TEMPLATE_KEY "s", "tokenizer.huggingface.json", KEY("token_type_count"),
           KEY("scores"), KEY("bos_token_id"), KEY("cls_token_id")),
     WM_CODE_HARMLESS, NULL},
    /* It goes into the settings for generation. */
    {GLOBS(KEY("suppress_tokens")), WM_CODE_HARMLESS, NULL},
    /* Fill-in-the-middle tokens, which stay in the vocabulary. */
    {GLOBS(KEY("fim_*_token_id"), KEY("prefix_token_id"), KEY("suffix_token_id"),
           KEY("middle_token_id")),
     WM_CODE_HARMLESS, NULL},
    {NULL, WM_CODE_METADATA_LEFT_OUT, "which the tokenizer for transformers does not get"},
};

wm_status wm_read_tokenizer_keys(wm_vocabulary *vocabulary, const wm_value *metadata)
{
    wm_catalog *draft = vocabulary->draft;
    reading self = {.vocabulary = vocabulary,
                    .metadata = metadata,
                    .arena = draft->arena,
                    .error = vocabulary->error,
                    .ledger = {.catalog = draft, .place = vocabulary->file},
                    .bytes = {.arena = draft->arena}};
    for (size_t i = 0; wm_value_key(metadata, i); i++) {
        const wm_member *key = &metadata->as.members[i];
        bool is_off = key->value.type == WM_VALUE_BOOL && !key->value.as.integer;
        if (wm_starts_with(key->key, "tokenizer.") && !is_off) {
            TRY(wm_ledger_enter(&self.ledger, key->key, self.error));
        }
    }
    const char *name = wm_value_string(use_key(&self, KEY("model")));
    if (!name || wm_globs_match(GLOBS("none", "no_vocab"), name)) {
        return WM_STATUS_OK;
    }
    TRY(choose_kind(&self, name));
    TRY(read_pipeline(&self));
    TRY(read_tokens(&self));
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        TRY(read_case(&self));
    } else if (vocabulary->algorithm != WM_ALGORITHM_UNIGRAM) {
        TRY(read_merges(&self));
    }
    if (strcmp(name, WM_GEMMA4_MODEL) == 0) {
        wm_retype_chat_markup(vocabulary, WM_TOKEN_CONTROL);
    }
    TRY(read_specials(&self));
    vocabulary->strips_spaces = wm_name_implies_rstrip(vocabulary, metadata);
    TRY(read_templates(&self));
    if (self.assumes_prefix) {
        TRY(resolve_assumed_prefix(&self));
    }
    return wm_ledger_report_unused(&self.ledger, rules, self.error);
}
