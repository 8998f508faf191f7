/* Reads Hugging Face's tokenizer.json. The vocabulary and the merges, which can be tens of
 * megabytes, are streamed; the small members are kept as values. */
#include "syntax/json.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/unigram.h"

typedef struct reading {
    wm_vocabulary *vocabulary;
    wm_arena *arena;
    wm_json json;
    wm_builder text;
    wm_members definition;
    wm_members model;
} reading;

static wm_status keep_member(reading *self, wm_text key, wm_members *members)
{
    wm_member member = {.key = wm_arena_copy(self->arena, key.data, key.size)};
    wm_json_value(&self->json, self->arena, &member.value);
    TRY_ALLOC(member.key && VECTOR_PUSH(self->arena, members, member), self->vocabulary->error);
    return WM_STATUS_OK;
}

static wm_status read_tokens(reading *self)
{
    wm_text key;
    wm_json_enter(&self->json, '{');
    while (wm_json_next_key(&self->json, &key)) {
        self->text.count = 0;
        wm_builder_add(&self->text, key.data, key.size);
        TRY_ALLOC(!self->text.failed, self->vocabulary->error);
        uint64_t id = wm_json_size(&self->json);
        TRY(self->json.in.status);
        TRY(wm_vocabulary_set(
            self->vocabulary, id,
            (wm_token){{self->text.items, self->text.count}, 0, WM_TOKEN_NORMAL}));
    }
    return WM_STATUS_OK;
}

/* A merge is "left right", or in newer files ["left", "right"]. */
static wm_status read_merges(reading *self)
{
    wm_json *json = &self->json;
    wm_json_enter(json, '[');
    while (wm_json_next_item(json)) {
        wm_text part;
        self->text.count = 0;
        bool is_pair = wm_json_peek(json) == '[';
        if (is_pair) {
            wm_json_enter(json, '[');
        }
        for (size_t i = 0;
             (is_pair ? wm_json_next_item(json) : i == 0) && wm_json_string(json, &part); i++) {
            wm_builder_string(&self->text, i ? " " : "");
            wm_builder_add(&self->text, part.data, part.size);
        }
        wm_text merge = {wm_arena_copy(self->arena, self->text.items, self->text.count),
                         self->text.count};
        TRY_ALLOC(!self->text.failed && merge.data &&
                      VECTOR_PUSH(self->arena, &self->vocabulary->merges, wm_string_value(merge)),
                  self->vocabulary->error);
    }
    return WM_STATUS_OK;
}

static wm_status read_members(reading *self)
{
    wm_json *json = &self->json;
    wm_text key;
    wm_json_enter(json, '{');
    while (wm_json_next_key(json, &key)) {
        if (!wm_text_is(key, "model")) {
            TRY(keep_member(self, key, &self->definition));
        } else {
            wm_json_enter(json, '{');
            while (wm_json_next_key(json, &key)) {
                if (wm_text_is(key, "merges")) {
                    TRY(read_merges(self));
                } else if (!wm_text_is(key, "vocab")) {
                    TRY(keep_member(self, key, &self->model));
                } else if (wm_json_peek(json) == '{') {
                    TRY(read_tokens(self));
                } else {
                    TRY(wm_read_scored_tokens(self->vocabulary, json));
                }
            }
        }
    }
    wm_json_end(json);
    return json->in.status;
}

/* SentencePiece merges by the score of the result, so an earlier merge means a higher score. */
static wm_status scores_from_merges(reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_name_set results = {0};
    for (size_t i = 0; i < vocabulary->merges.count; i++) {
        const char *merge = vocabulary->merges.items[i].as.string;
        size_t left = strcspn(merge, " ");
        self->text.count = 0;
        wm_builder_add(&self->text, merge, left);
        wm_builder_string(&self->text, merge + left + (merge[left] != '\0'));
        TRY_ALLOC(!self->text.failed &&
                      wm_name_set_put(&results, self->arena,
                                      (wm_text){self->text.items, self->text.count}),
                  vocabulary->error);
    }
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        size_t rank = wm_name_set_find(&results, token->text);
        token->score = rank == WM_TABLE_ABSENT ? -1e9F : -(float)rank;
        if (token->text.size == strlen("<0x00>") && wm_text_starts(token->text, "<0x") &&
            wm_text_ends(token->text, ">")) {
            token->type = WM_TOKEN_BYTE;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_read_tokenizer_json(wm_tokenizer_reading *whole, wm_source *source, const char **steps)
{
    wm_vocabulary *vocabulary = whole->vocabulary;
    wm_arena *arena = vocabulary->draft->arena;
    reading self = {.vocabulary = vocabulary, .arena = arena, .text = {.arena = arena}};
    vocabulary->file = source->name;
    wm_json_open_file(&self.json, source, &vocabulary->draft->settings->limits, vocabulary->error);
    wm_status status = read_members(&self);
    wm_json_close(&self.json);
    TRY(status);

    wm_value model = wm_object_value(&self.model);
    whole->model = model;
    whole->definition = wm_object_value(&self.definition);
    TRY(wm_recognise_tokenizer(whole, &model, steps));
    if (vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE) {
        TRY(scores_from_merges(&self));
    }
    const char *unknown = wm_find_string(&model, "unk_token");
    for (size_t id = 0; unknown && id < vocabulary->tokens.count; id++) {
        if (wm_text_is(vocabulary->tokens.items[id].text, unknown)) {
            vocabulary->specials[WM_SPECIAL_UNKNOWN] = (int64_t)id;
        }
    }
    if (wm_value_float(wm_value_find(&model, "dropout")) > 0) {
        return WM_TOKENIZER_DIAGNOSE(whole, WM_CODE_TOKENIZER_DIFFERS,
                                     "%s skips merges at random, which llama.cpp does not",
                                     source->name);
    }
    return WM_STATUS_OK;
}
