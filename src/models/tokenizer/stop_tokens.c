/* The tokens at which generation stops. transformers takes any number of ids from the generation
 * config. llama.cpp has keys for three, EOS, EOT and EOM, and knows some more by their text. */
#include "tokenizer/reading.h"

bool wm_token_stops_by_text(const wm_token *token)
{
    static const char *const texts[] = {"<|eot_id|>",
                                        "<|eom_id|>",
                                        "<|im_end|>",
                                        "<|end|>",
                                        "<|return|>",
                                        "<|call|>",
                                        "<|endoftext|>",
                                        "<|end_of_text|>",
                                        "<end_of_turn>",
                                        "<EOT>",
                                        "_<EOT>",
                                        "<|flush|>",
                                        "<|calls|>",
                                        "<end_of_utterance>",
                                        "</s>",
                                        "<eos>",
                                        "<turn|>",
                                        "<|tool_response>",
                                        "[EOT]",
                                        "[EOS]",
                                        u8"<\uFF5Cend\u2581of\u2581sentence\uFF5C>"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (wm_text_is(token->text, texts[i])) {
            return true;
        }
    }
    return false;
}

static bool has_key(const wm_vocabulary *vocabulary, int64_t id)
{
    const int64_t *specials = vocabulary->specials;
    return id == specials[WM_SPECIAL_EOS] || id == specials[WM_SPECIAL_EOT] ||
           id == specials[WM_SPECIAL_EOM];
}

/* False if all three keys hold other tokens. */
static bool assign_key(wm_vocabulary *vocabulary, int64_t id)
{
    static const wm_special keys[] = {WM_SPECIAL_EOS, WM_SPECIAL_EOT, WM_SPECIAL_EOM};
    int64_t *specials = vocabulary->specials;
    if (has_key(vocabulary, id)) {
        return true;
    }
    bool ends_message = wm_text_is(vocabulary->tokens.items[id].text, "<|eom_id|>");
    if (ends_message && specials[WM_SPECIAL_EOM] == WM_NO_TOKEN &&
        specials[WM_SPECIAL_EOS] != WM_NO_TOKEN) {
        specials[WM_SPECIAL_EOM] = id;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (specials[keys[i]] == WM_NO_TOKEN) {
            specials[keys[i]] = id;
            return true;
        }
    }
    return false;
}

/* Assigns keys to the listed stop tokens that llama.cpp knows by their text, or to the others. */
static wm_status assign_listed(const wm_tokenizer_reading *self, bool known_by_text)
{
    const wm_tokenizer_request *request = self->request;
    wm_value stops = wm_as_list(request->stops);
    for (size_t i = 0; i < stops.count; i++) {
        int64_t id = wm_value_int(wm_value_item(&stops, i, NULL));
        const wm_token *token = wm_vocabulary_token(self->vocabulary, id);
        if (!token || wm_token_stops_by_text(token) != known_by_text) {
            continue;
        }
        /* Some models leave such a token unmarked, and it would be printed after every answer. */
        if (token->type == WM_TOKEN_USER && wm_token_has_bars(token)) {
            self->vocabulary->tokens.items[id].type = WM_TOKEN_CONTROL;
        }
        if (!assign_key(self->vocabulary, id) && !known_by_text) {
            TRY(WM_TOKENIZER_DIAGNOSE(
                self, WM_CODE_STOP_TOKENS,
                "llama.cpp has keys for three stop tokens, so it will not stop "
                "at %s (%" PRId64 "), which %s lists too; give it as a stop "
                "word",
                token->text.data, id, request->stops_file));
        }
    }
    return WM_STATUS_OK;
}

static wm_status check_listed(const wm_tokenizer_reading *self)
{
    const wm_tokenizer_request *request = self->request;
    wm_value stops = wm_as_list(request->stops);
    for (size_t i = 0; i < stops.count; i++) {
        const wm_value *stop = wm_value_item(&stops, i, NULL);
        if (wm_value_type_of(stop) != WM_VALUE_INT) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "the eos_token_id of %s is not a whole number or a list of them. Correct "
                        "it.",
                        request->stops_file);
        }
        if (!wm_vocabulary_token(self->vocabulary, stop->as.integer)) {
            TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_STOP_TOKENS,
                                      "%s has the eos_token_id %" PRId64 ", which is no token",
                                      request->stops_file, stop->as.integer));
        }
    }
    return WM_STATUS_OK;
}

static wm_status note_unlisted(const wm_tokenizer_reading *self, int64_t id)
{
    wm_value stops = wm_as_list(self->request->stops);
    const wm_token *token = wm_vocabulary_token(self->vocabulary, id);
    bool is_listed = !stops.count;
    for (size_t i = 0; i < stops.count; i++) {
        is_listed = is_listed || wm_value_int(wm_value_item(&stops, i, NULL)) == id;
    }
    if (is_listed || !token) {
        return WM_STATUS_OK;
    }
    /* A chat model's config often lists only the stop token of its base. */
    bool ends_turns = wm_templates_mention(self->vocabulary, token->text.data);
    return WM_TOKENIZER_DIAGNOSE(self, ends_turns ? WM_CODE_TOKENIZER_CORNER : WM_CODE_STOP_TOKENS,
                                 "llama.cpp will also stop at %s, with which the tokenizer ends a "
                                 "text, although the eos_token_id of %s does not list it",
                                 token->text.data, self->request->stops_file);
}

/* Such as HTML's </s>, which some vocabularies have as text. */
static wm_status note_stops_by_text(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    /* llama.cpp knows Gemma 4 by this token, and then does not stop at </s>. */
    bool ignores_html =
        wm_vocabulary_find(vocabulary, wm_text_of("<|tool_response>")) != WM_NO_TOKEN;
    for (size_t id = 0; !ignores_html && id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type != WM_TOKEN_CONTROL && !has_key(vocabulary, (int64_t)id) &&
            wm_token_stops_by_text(token)) {
            TRY(WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_CORNER,
                                      "llama.cpp stops at %s, which is text to this tokenizer",
                                      token->text.data));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_assign_stop_tokens(wm_tokenizer_reading *self, int64_t named)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    int64_t *end = &vocabulary->specials[WM_SPECIAL_EOS];
    TRY(check_listed(self));
    if (!wm_vocabulary_token(vocabulary, *end)) {
        *end = WM_NO_TOKEN;
        vocabulary->adds_eos = false;
    }
    TRY(note_unlisted(self, *end));
    TRY(assign_listed(self, false));
    TRY(assign_listed(self, true));
    if (named != *end && wm_vocabulary_token(vocabulary, named) && assign_key(vocabulary, named)) {
        TRY(note_unlisted(self, named));
    }
    TRY(note_stops_by_text(self));
    if (*end != WM_NO_TOKEN) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_STOP_TOKENS,
        "no file names an eos_token, so llama.cpp will stop at a token of its "
        "own choice; set %s with --set",
        wm_specials[WM_SPECIAL_EOS].key);
}
