/* Writes tokenizer_config.json's special tokens and chat templates, and lists the stop tokens. */
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/restore.h"

/* transformers 4 and 5 both know it by this name. */
#define GENERIC_CLASS "PreTrainedTokenizerFast"

static wm_status add(const wm_vocabulary *self, wm_members *settings, const char *key,
                     wm_value value)
{
    TRY_ALLOC(VECTOR_PUSH(self->draft->arena, settings, (wm_member){key, value}), self->error);
    return WM_STATUS_OK;
}

/* Only added tokens are named, since naming an ordinary one would make it special. A null keeps a
 * class from adding its default. */
static wm_status name_specials(const wm_vocabulary *self, wm_members *settings)
{
    bool is_word_piece = self->algorithm == WM_ALGORITHM_WORD_PIECE;
    for (wm_special special = 0; wm_specials[special].name; special++) {
        const wm_token *token = wm_vocabulary_token(self, self->specials[special]);
        const char *name = wm_specials[special].name;
        wm_value text = {0};
        if (token && wm_token_is_added(token)) {
            text = wm_string_value(token->text);
        }
        if (is_word_piece && special == WM_SPECIAL_BOS) {
            name = "cls_token";
        }
        if (!is_word_piece || special != WM_SPECIAL_EOS) {
            TRY(add(self, settings, name, text));
        }
    }
    return WM_STATUS_OK;
}

static wm_status add_inputs(const wm_vocabulary *self, wm_members *settings)
{
    static const char *const names[] = {"input_ids", "attention_mask", "token_type_ids"};
    size_t count = self->algorithm == WM_ALGORITHM_WORD_PIECE ? 3 : 2;
    wm_value *items = ARENA_ARRAY(self->draft->arena, wm_value, count);
    TRY_ALLOC(items, self->error);
    for (size_t i = 0; i < count; i++) {
        items[i] = wm_name_value(names[i]);
    }
    return add(self, settings, "model_input_names", wm_array_value(items, count));
}

/* Here, unlike in files of their own, templates can have any name and keep their line ends. */
static wm_status add_templates(const wm_vocabulary *self, wm_members *settings)
{
    const wm_members *templates = &self->templates;
    if (!templates->count) {
        return WM_STATUS_OK;
    }
    if (templates->count == 1 && strcmp(templates->items[0].key, WM_DEFAULT_TEMPLATE) == 0) {
        return add(self, settings, "chat_template", templates->items[0].value);
    }
    wm_value *items = ARENA_ARRAY(self->draft->arena, wm_value, templates->count);
    TRY_ALLOC(items, self->error);
    for (size_t i = 0; i < templates->count; i++) {
        wm_members item = {0};
        TRY(add(self, &item, "name", wm_name_value(templates->items[i].key)));
        TRY(add(self, &item, "template", templates->items[i].value));
        items[i] = wm_object_value(&item);
    }
    return add(self, settings, "chat_template", wm_array_value(items, templates->count));
}

static wm_status check_forced_class(const wm_vocabulary *self, const char *name)
{
    const wm_tokenizer_class *class = wm_find_tokenizer_class(name);
    if (!class || (class->algorithm == self->algorithm &&
                   (!class->pre || wm_pre_tokenizer_refines(self->pre, class->pre)))) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->draft, WM_CODE_TOKENIZER_CONFLICT, self->error,
        "AutoTokenizer uses %s for this family, which splits text in another "
        "way than %s does; load the tokenizer with " GENERIC_CLASS,
        class->name, self->file);
}

wm_status wm_tokenizer_settings(const wm_vocabulary *vocabulary, const char *forced_class,
                                wm_members *settings)
{
    TRY(check_forced_class(vocabulary, forced_class));
    TRY(add(vocabulary, settings, "tokenizer_class", wm_name_value(GENERIC_CLASS)));
    TRY(add(vocabulary, settings, "clean_up_tokenization_spaces",
            wm_bool_value(vocabulary->cleans_spaces)));
    TRY(add_inputs(vocabulary, settings));
    TRY(name_specials(vocabulary, settings));
    return add_templates(vocabulary, settings);
}

/* llama.cpp stops at some tokens by their text, so converters give those no key. */
static bool ends_turn(const wm_vocabulary *self, const wm_token *token)
{
    if (!wm_token_is_added(token) || !wm_token_stops_by_text(token)) {
        return false;
    }
    /* Where an answer has several messages, this one stands between them. */
    if (wm_text_is(token->text, "<|end|>") &&
        wm_vocabulary_find(self, wm_text_of("<|return|>")) != WM_NO_TOKEN) {
        return false;
    }
    return wm_templates_mention(self, token->text.data);
}

typedef VECTOR(wm_value) id_list;

static wm_status add_stop(const wm_vocabulary *self, id_list *stops, int64_t id)
{
    for (size_t i = 0; i < stops->count; i++) {
        if (stops->items[i].as.integer == id) {
            return WM_STATUS_OK;
        }
    }
    if (id != WM_NO_TOKEN) {
        TRY_ALLOC(VECTOR_PUSH(self->draft->arena, stops, wm_int_value(id)), self->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_list_stop_tokens(const wm_vocabulary *vocabulary, wm_value *ids)
{
    id_list stops = {0};
    TRY(add_stop(vocabulary, &stops, vocabulary->specials[WM_SPECIAL_EOS]));
    TRY(add_stop(vocabulary, &stops, vocabulary->specials[WM_SPECIAL_EOT]));
    TRY(add_stop(vocabulary, &stops, vocabulary->specials[WM_SPECIAL_EOM]));
    for (size_t i = 0; i < vocabulary->more_stops.count; i++) {
        TRY(add_stop(vocabulary, &stops, vocabulary->more_stops.items[i].as.integer));
    }
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        if (ends_turn(vocabulary, &vocabulary->tokens.items[id])) {
            TRY(add_stop(vocabulary, &stops, (int64_t)id));
        }
    }
    *ids = (wm_value){0};
    if (stops.count) {
        *ids = stops.count == 1 ? stops.items[0] : wm_array_value(stops.items, stops.count);
    }
    return WM_STATUS_OK;
}
