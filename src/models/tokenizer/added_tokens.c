/* Added tokens, which are matched whole before a text is split. Three files can list them:
 *
 *     tokenizer.json           "added_tokens": [{"id": 7, "content": "<x>", "special": true}]
 *     tokenizer_config.json    "added_tokens_decoder": {"7": {"content": "<x>", "special": true}}
 *     added_tokens.json        {"<x>": 7}
 *
 * Where the second has a list, transformers ignores the third, and a class with its own pipeline
 * also the first. It numbers new tokens in order, whatever ids the files give. The model was
 * trained with those ids, so here every token keeps the first one that it is given, and each
 * difference from transformers is a warning. */
#include "catalog/ledger.h"
#include "tokenizer/reading.h"
#include "tokenizer/stripping.h"

typedef struct added_reader {
    wm_tokenizer_reading *reading;
    wm_vocabulary *vocabulary;
    wm_strings in_conflict; /* with an earlier file */
    wm_strings after_gap;
    wm_strings unseen; /* by transformers */
    wm_strings inexact;
    wm_name_set known_inexact; /* several files may list a token */
    wm_name_set lstrip;        /* lstrip and rstrip */
    wm_name_set rstrip;
} added_reader;

/* llama.cpp makes control tokens of these as it loads a file, and complains if they were not. */
static bool is_infill_token(wm_text text)
{
    return wm_globs_match(GLOBS("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>",
                                "<|repo_name|>", "<|file_sep|>", "<|code_prefix|>",
                                "<|code_middle|>", "<|code_suffix|>", u8"<\uFF5Cfim\u2581*\uFF5C>"),
                          text.data);
}

static wm_status set_added(wm_vocabulary *vocabulary, uint64_t id, wm_text text, bool is_special)
{
    const wm_token *old = wm_vocabulary_token(vocabulary, (int64_t)id);
    wm_token token = {text, old ? old->score : -1000, WM_TOKEN_USER};
    if (old && (old->type == WM_TOKEN_UNKNOWN || old->type == WM_TOKEN_CONTROL)) {
        token.type = old->type;
    } else if (is_special || is_infill_token(text)) {
        token.type = WM_TOKEN_CONTROL;
    }
    return wm_vocabulary_set(vocabulary, id, token);
}

static bool is_blank(wm_text text)
{
    const char *rest = text.data + strspn(text.data, " \t\r\n");
    while (wm_starts_with(rest, WM_SPACE_MARK)) {
        rest += strlen(WM_SPACE_MARK);
    }
    return !*rest;
}

wm_status wm_add_special_token(wm_vocabulary *vocabulary, wm_text text, int64_t *id)
{
    *id = wm_vocabulary_find(vocabulary, text);
    if (*id == WM_NO_TOKEN) {
        *id = (int64_t)vocabulary->tokens.count;
    }
    /* transformers lists all of SentencePiece's own added tokens as special, even the runs of
     * spaces that indent a text. */
    const wm_token *token = wm_vocabulary_token(vocabulary, *id);
    if (token && token->type == WM_TOKEN_USER && is_blank(text)) {
        return WM_STATUS_OK;
    }
    return set_added(vocabulary, (uint64_t)*id, text, true);
}

wm_status wm_add_unnamed_token(wm_tokenizer_reading *self, wm_text text)
{
    int64_t id = wm_vocabulary_find(self->vocabulary, text);
    const wm_token *token = wm_vocabulary_token(self->vocabulary, id);
    bool is_marked = self->class && self->class->flags & WM_CLASS_MARKS_LISTED;
    if (!is_marked && token && token->type == WM_TOKEN_USER &&
        wm_name_set_has(&self->non_special, text)) {
        return WM_STATUS_OK;
    }
    return wm_add_special_token(self->vocabulary, text, &id);
}

static wm_status append_name(const added_reader *self, wm_strings *names, const char *name)
{
    TRY_ALLOC(VECTOR_PUSH(self->vocabulary->draft->arena, names, name), self->vocabulary->error);
    return WM_STATUS_OK;
}

/* Unigram and WordPiece drop the spaces beside any token, and a GGUF has no fill-mask head. */
static bool spaces_are_lost(const wm_vocabulary *vocabulary, const char *text)
{
    return vocabulary->algorithm == WM_ALGORITHM_UNIGRAM ||
           vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE ||
           wm_globs_match(GLOBS("<mask>", "[[]MASK]"), text);
}

/* llama.cpp matches an added token's exact bytes, anywhere in the text before normalisation. lstrip
 * and rstrip are checked separately. */
static bool is_matched_exactly(const added_reader *self, const char *text, const wm_value *flags)
{
    bool is_special = wm_value_bool(wm_value_find(flags, "special"));
    bool is_normalised = wm_find_flag(flags, "normalized", !is_special);
    if (wm_value_bool(wm_value_find(flags, "single_word"))) {
        return false;
    }
    if (self->vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        return !is_normalised || (self->vocabulary->keeps_case && self->vocabulary->keeps_accents);
    }
    return spaces_are_lost(self->vocabulary, text) ||
           !(is_normalised && self->reading->normalises_spaces);
}

static wm_status record_rules(added_reader *self, wm_text text, const wm_value *flags)
{
    wm_arena *arena = self->vocabulary->draft->arena;
    wm_error *error = self->vocabulary->error;
    if (!is_matched_exactly(self, text.data, flags)) {
        if (wm_name_set_has(&self->known_inexact, text)) {
            return WM_STATUS_OK;
        }
        TRY_ALLOC(wm_name_set_put(&self->known_inexact, arena, text), error);
        return append_name(self, &self->inexact, text.data);
    }
    if (spaces_are_lost(self->vocabulary, text.data)) {
        return WM_STATUS_OK;
    }
    if (wm_value_bool(wm_value_find(flags, "lstrip"))) {
        TRY_ALLOC(wm_name_set_put(&self->lstrip, arena, text), error);
    }
    if (wm_value_bool(wm_value_find(flags, "rstrip"))) {
        TRY_ALLOC(wm_name_set_put(&self->rstrip, arena, text), error);
    }
    return WM_STATUS_OK;
}

/* `flags` is the token's object, or NULL. Sets *is_new unless it was an added token already. */
static wm_status add(added_reader *self, uint64_t id, const wm_value *content,
                     const wm_value *flags, bool *is_new)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    if (!wm_value_string(content) || id > INT32_MAX) {
        return FAIL(vocabulary->error, WM_ERR_FORMAT,
                    "the tokenizer of %s has an added token without text or id. Download it again.",
                    vocabulary->file);
    }
    wm_text text = {content->as.string, content->count};
    int64_t known = wm_vocabulary_find(vocabulary, text);
    *is_new = known == WM_NO_TOKEN || !wm_token_is_added(&vocabulary->tokens.items[known]);
    if (known != WM_NO_TOKEN && (uint64_t)known != id) {
        TRY(append_name(self, &self->in_conflict, text.data));
        id = (uint64_t)known;
    } else if (known == WM_NO_TOKEN && wm_vocabulary_token(vocabulary, (int64_t)id)) {
        /* A SentencePiece model cannot be edited, so its unused pieces are renamed this way. */
        bool renames = !self->reading->definition.type;
        if (!renames || self->reading->class) {
            TRY(append_name(self, &self->in_conflict, text.data));
        }
        if (!renames) {
            *is_new = false;
            return WM_STATUS_OK;
        }
    }
    TRY(record_rules(self, text, flags));
    bool is_special = wm_value_bool(wm_value_find(flags, "special"));
    if (flags && !is_special) {
        TRY_ALLOC(wm_name_set_put(&self->reading->non_special, vocabulary->draft->arena, text),
                  vocabulary->error);
        /* This list outranks an earlier one, but not the types of a SentencePiece model. */
        if (!*is_new && self->reading->definition.type) {
            vocabulary->tokens.items[id].type = WM_TOKEN_USER;
        }
    }
    return set_added(vocabulary, id, text, is_special);
}

static uint64_t id_of(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_INT ? (uint64_t)value->as.integer : UINT64_MAX;
}

static wm_status add_from_definition(added_reader *self, const wm_value *decoder)
{
    const wm_value *tokens = wm_value_find(&self->reading->definition, "added_tokens");
    wm_name_set decoded = {0};
    for (size_t i = 0; wm_value_key(decoder, i); i++) {
        const char *text = wm_find_string(wm_value_item(decoder, i, NULL), "content");
        TRY_ALLOC(!text ||
                      wm_name_set_put(&decoded, self->vocabulary->draft->arena, wm_text_of(text)),
                  self->vocabulary->error);
    }
    for (size_t i = 0; i < wm_value_count(tokens); i++) {
        const wm_value *token = wm_value_item(tokens, i, NULL);
        const wm_value *content = wm_value_find(token, "content");
        bool is_new;
        TRY(add(self, id_of(wm_value_find(token, "id")), content, token, &is_new));
        if (decoder && self->reading->class &&
            !wm_name_set_has(&decoded, wm_text_of(content->as.string))) {
            TRY(append_name(self, &self->unseen, content->as.string));
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_from_decoder(added_reader *self, const wm_value *decoder)
{
    for (size_t i = 0; wm_value_key(decoder, i); i++) {
        const char *digits = wm_value_key(decoder, i);
        const wm_value *token = wm_value_item(decoder, i, NULL);
        uint64_t id;
        bool is_new;
        if (!wm_parse_digits(&digits, &id)) {
            id = UINT64_MAX;
        }
        TRY(add(self, id, wm_value_find(token, "content"), token, &is_new));
    }
    return WM_STATUS_OK;
}

static wm_status add_from_own_file(added_reader *self, bool is_ignored)
{
    const wm_value *tokens;
    TRY(wm_tokenizer_json(self->reading, "added_tokens.json", &tokens));
    for (size_t i = 0; wm_value_key(tokens, i); i++) {
        wm_value content = wm_name_value(wm_value_key(tokens, i));
        uint64_t id = id_of(wm_value_item(tokens, i, NULL));
        const wm_token *same = wm_vocabulary_token(self->vocabulary, (int64_t)id);
        if (same && wm_token_is_added(same) && wm_text_is(same->text, content.as.string)) {
            continue;
        }
        bool is_new;
        TRY(add(self, id, &content, NULL, &is_new));
        if (is_new && is_ignored) {
            TRY(append_name(self, &self->unseen, content.as.string));
        }
    }
    return WM_STATUS_OK;
}

static wm_status find_gap(added_reader *self, size_t first_added)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    bool is_past_gap = false;
    for (size_t id = first_added; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        is_past_gap = is_past_gap || !token->type;
        if (is_past_gap && token->type) {
            TRY(append_name(self, &self->after_gap, token->text.data));
        }
    }
    return WM_STATUS_OK;
}

static wm_status report(const added_reader *self, wm_code code, const wm_strings *names,
                        const char *message)
{
    if (!names->count) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(self->reading, code, "the tokenizer of %s adds %s, %s",
                                 self->vocabulary->file, wm_format_names(names, 3).text, message);
}

/* In Jinja, a line end may be an escape, and a tag with a minus strips the space before it. */
static bool prints_space(const char *template)
{
    size_t spaces = strspn(template, " \t\n");
    return wm_starts_with(template, "\\n") ||
           (spaces && !wm_starts_with(template + spaces, "{%-") &&
            !wm_starts_with(template + spaces, "{{-"));
}

static bool chats_have_space_after(const wm_vocabulary *vocabulary, wm_text token)
{
    for (size_t i = 0; token.size && i < vocabulary->templates.count; i++) {
        const char *rest = vocabulary->templates.items[i].value.as.string;
        while ((rest = strstr(rest, token.data)) && *rest) {
            rest += wm_max(strlen(token.data), 1);
            if (prints_space(rest)) {
                return true;
            }
        }
    }
    return false;
}

/* Only a template puts a special token into a text, so it decides whether the token's rule matters.
 */
static wm_status report_rules(added_reader *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_strings in_chats = {0};
    wm_strings in_rare_cases = {0};
    vocabulary->strips_spaces = wm_rstrip_rule_fits(vocabulary, &self->rstrip);
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (!wm_token_is_added(token)) {
            continue;
        }
        bool strips_before = wm_name_set_has(&self->lstrip, token->text);
        bool strips_after = wm_name_set_has(&self->rstrip, token->text);
        bool differs_after =
            strips_after != (vocabulary->strips_spaces && wm_token_has_rstrip(token));
        if (differs_after && chats_have_space_after(vocabulary, token->text)) {
            TRY(append_name(self, &in_chats, token->text.data));
        } else if (differs_after || strips_before) {
            bool is_rare = token->type != WM_TOKEN_USER && vocabulary->templates.count;
            TRY(append_name(self, is_rare ? &in_rare_cases : &self->inexact, token->text.data));
        }
    }
    TRY(report(self, WM_CODE_OTHER_TOKENS, &in_chats,
               "with a rule for spaces that llama.cpp does not follow, and the chat template puts "
               "white space after them. Take that out of the template"));
    TRY(report(self, WM_CODE_TOKENIZER_CORNER, &in_rare_cases,
               "with a rule for spaces that llama.cpp does not follow"));
    return report(self, WM_CODE_TOKENIZER_DIFFERS, &self->inexact,
                  "with a rule for spaces, case or whole words that llama.cpp does not follow, so "
                  "the text around may get other tokens");
}

wm_status wm_read_added_tokens(wm_tokenizer_reading *reading)
{
    added_reader self = {.reading = reading, .vocabulary = reading->vocabulary};
    size_t first_added = self.vocabulary->tokens.count;
    const wm_value *decoder = wm_value_find(reading->config, "added_tokens_decoder");
    TRY(add_from_definition(&self, decoder));
    TRY(add_from_decoder(&self, decoder));
    TRY(add_from_own_file(&self, decoder != NULL));
    TRY(find_gap(&self, first_added));
    TRY(report(&self, WM_CODE_TOKENIZER_CONFLICT, &self.in_conflict,
               "but its files disagree on the ids, so transformers may give other ones"));
    TRY(report(&self, WM_CODE_TOKENIZER_CONFLICT, &self.after_gap,
               "with ids that leave a gap; they are kept, while transformers would close it"));
    TRY(report(&self, WM_CODE_TOKENIZER_CONFLICT, &self.unseen,
               "which transformers overlooks, since the added_tokens_decoder of "
               "tokenizer_config.json is stale; they are kept"));
    return report_rules(&self);
}
