/* The files from before tokenizer.json, which leave the pipeline to the class:
 *
 *     vocab.json    {"token": id}
 *     merges.txt    a line "#version...", and then a line "left right" for each merge
 *     vocab.txt     a line for each token of WordPiece */
#include "model/sidecar.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/unigram.h"

/* The file's name and text; the text's data is NULL if there is no such file. */
static wm_status read_text(const wm_tokenizer_reading *self, const char *name, wm_text *text)
{
    const wm_settings *place = self->request->place;
    TRY(wm_sidecar_text(place, self->draft->arena, name, text, self->error));
    if (text->data) {
        self->vocabulary->file = wm_path_join(self->draft->arena, place->folder, name);
        TRY_ALLOC(self->vocabulary->file, self->error);
    }
    return WM_STATUS_OK;
}

static wm_status read_word_pieces(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_text rest;
    TRY(read_text(self, "vocab.txt", &rest));
    for (wm_text line; wm_next_line(&rest, &line);) {
        vocabulary->algorithm = WM_ALGORITHM_WORD_PIECE;
        TRY(wm_vocabulary_set(vocabulary, vocabulary->tokens.count,
                              (wm_token){line, 0, WM_TOKEN_NORMAL}));
    }
    return WM_STATUS_OK;
}

static wm_status read_byte_level(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_arena *arena = self->draft->arena;
    const wm_settings *place = self->request->place;
    const wm_value *tokens;
    wm_text rest;
    TRY(wm_tokenizer_json(self, "vocab.json", &tokens));
    TRY(wm_sidecar_text(place, arena, "merges.txt", &rest, self->error));
    if (!tokens || !rest.data) {
        return WM_STATUS_OK;
    }
    vocabulary->file = wm_path_join(arena, place->folder, "vocab.json");
    TRY_ALLOC(vocabulary->file, self->error);
    for (size_t i = 0; i < tokens->count; i++) {
        const wm_member *token = &tokens->as.members[i];
        if (token->value.type != WM_VALUE_INT || token->value.as.integer < 0) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "in %s, the id of '%.100s' is not a whole number from 0 up. Correct it.",
                        vocabulary->file, token->key);
        }
        TRY(wm_vocabulary_set(vocabulary, wm_value_uint(&token->value),
                              (wm_token){wm_text_of(token->key), 0, WM_TOKEN_NORMAL}));
    }
    for (wm_text line; wm_next_line(&rest, &line);) {
        if (line.size && !wm_text_starts(line, "#version")) {
            line.data = wm_arena_copy(arena, line.data, line.size);
            TRY_ALLOC(line.data && VECTOR_PUSH(arena, &vocabulary->merges, wm_string_value(line)),
                      self->error);
        }
    }
    vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
    vocabulary->splitting = wm_find_splitting(self->class->splitting);
    return WM_STATUS_OK;
}

wm_status wm_read_plain_files(wm_tokenizer_reading *self)
{
    switch (self->class ? self->class->algorithm : WM_ALGORITHM_UNKNOWN) {
    case WM_ALGORITHM_BYTE_LEVEL:
        return read_byte_level(self);
    case WM_ALGORITHM_WORD_PIECE:
        return read_word_pieces(self);
    case WM_ALGORITHM_UNIGRAM:
        return wm_read_unigram_model(self);
    default:
        return WM_STATUS_OK;
    }
}
