/* Converts tokens' texts from tokenizer.json's form to GGUF's. */
#include "tokenizer/spelling.h"

typedef struct converter {
    const wm_vocabulary *vocabulary;
    wm_arena *arena;
    wm_value *texts;
    wm_name_set taken;
    wm_strings lost;
} converter;

/* Which token keeps its text when two collide. */
typedef enum precedence {
    PRECEDENCE_ADDED, /* these are looked for before a text is split */
    PRECEDENCE_ORDINARY,
    PRECEDENCE_PADDING,
    PRECEDENCE_COUNT
} precedence;

static precedence precedence_of(const wm_token *token)
{
    if (wm_token_is_added(token)) {
        return PRECEDENCE_ADDED;
    }
    return token->type == WM_TOKEN_UNUSED ? PRECEDENCE_PADDING : PRECEDENCE_ORDINARY;
}

/* WordPiece marks the pieces that continue a word, and llama.cpp those that start one. */
static wm_text as_word_piece(wm_arena *arena, wm_text text)
{
    if (wm_text_starts(text, "##") && text.size > 2) {
        return (wm_text){text.data + 2, text.size - 2};
    }
    const char *marked = wm_arena_format(arena, WM_SPACE_MARK "%s", text.data);
    return (wm_text){marked, marked ? strlen(marked) : 0};
}

/* Its data is NULL when memory runs out. */
static wm_text gguf_text(const converter *self, const wm_token *token)
{
    wm_algorithm algorithm = self->vocabulary->algorithm;
    if (algorithm == WM_ALGORITHM_WORD_PIECE && token->type == WM_TOKEN_NORMAL) {
        return as_word_piece(self->arena, token->text);
    }
    /* llama.cpp looks for these in the raw text. Between bars, as in DeepSeek's tokens, the mark
     * stands for itself. */
    if (algorithm == WM_ALGORITHM_SENTENCEPIECE && token->type == WM_TOKEN_USER &&
        !self->vocabulary->runs_merges && !wm_token_has_bars(token)) {
        return wm_text_replacing(self->arena, token->text, WM_SPACE_MARK, " ");
    }
    return token->text;
}

/* llama.cpp reads a token up to its first zero byte, and itself names one that is then empty. */
static bool is_taken(const converter *self, const char *text)
{
    return *text && wm_name_set_has(&self->taken, wm_text_of(text));
}

static wm_status convert_token(converter *self, size_t id)
{
    wm_error *error = self->vocabulary->error;
    const wm_token *token = &self->vocabulary->tokens.items[id];
    wm_text text = gguf_text(self, token);
    TRY_ALLOC(text.data, error);
    if (is_taken(self, text.data) && token->type != WM_TOKEN_UNUSED) {
        TRY_ALLOC(VECTOR_PUSH(self->arena, &self->lost, token->text.data), error);
    }
    for (size_t attempt = 0; is_taken(self, text.data); attempt++) {
        const char *other = wm_arena_format(self->arena, "[PAD%zu.%zu]", id, attempt);
        TRY_ALLOC(other, error);
        text = wm_text_of(other);
    }
    TRY_ALLOC(wm_name_set_put(&self->taken, self->arena, wm_text_of(text.data)), error);
    self->texts[id] = wm_string_value(text);
    return WM_STATUS_OK;
}

wm_status wm_tokens_to_gguf(const wm_vocabulary *vocabulary, wm_value **texts)
{
    wm_arena *arena = vocabulary->draft->arena;
    *texts = ARENA_ARRAY(arena, wm_value, vocabulary->tokens.count);
    TRY_ALLOC(*texts, vocabulary->error);
    converter self = {.vocabulary = vocabulary, .arena = arena, .texts = *texts};
    for (precedence turn = 0; turn < PRECEDENCE_COUNT; turn++) {
        /* Of a token that a file lists twice, transformers gives the later id. */
        for (size_t id = vocabulary->tokens.count; id-- > 0;) {
            if (precedence_of(&vocabulary->tokens.items[id]) == turn) {
                TRY(convert_token(&self, id));
            }
        }
    }
    if (!self.lost.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(vocabulary->draft, WM_CODE_TOKENIZER_DIFFERS, vocabulary->error,
                               "%s has tokens that llama.cpp cannot tell from others, and so never "
                               "gives: %s",
                               vocabulary->file, wm_format_names(&self.lost, 3).text);
}
