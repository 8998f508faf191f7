/* The files from before tokenizer.json, which leave the pipeline to the class:
 *
 *     vocab.json    {"token": id}
 *     merges.txt    a line "#version...", and then a line "left right" for each merge
 *     vocab.txt     a line for each token of WordPiece */
#include "catalog/sidecar.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/restore.h"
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

/* transformers drops the white space that ends a line. */
static wm_text trimmed(wm_text text)
{
    while (text.size && strchr(" \t\r\n", text.data[text.size - 1])) {
        text.size--;
    }
    return text;
}

static wm_status read_word_pieces(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_text rest;
    TRY(read_text(self, "vocab.txt", &rest));
    /* A blank line takes an id, which matters only to the tokens after it. */
    rest = trimmed(rest);
    for (wm_text line; wm_next_line(&rest, &line);) {
        if (memchr(line.data, '\r', trimmed(line).size)) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "line %zu of %s has a carriage return inside it. Save the file with LF or "
                        "CRLF line ends.",
                        vocabulary->tokens.count + 1, vocabulary->file);
        }
        vocabulary->algorithm = WM_ALGORITHM_WORD_PIECE;
        TRY(wm_vocabulary_set(vocabulary, vocabulary->tokens.count,
                              (wm_token){trimmed(line), 0, WM_TOKEN_NORMAL}));
    }
    return WM_STATUS_OK;
}

/* The vocabulary is indexed. */
static wm_status read_merges(const wm_tokenizer_reading *self, wm_text rest)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    size_t number = 1;
    for (wm_text line; wm_next_line(&rest, &line); number++) {
        wm_value merge = wm_string_value(trimmed(line));
        if (!merge.count || wm_text_starts(line, "#version")) {
            continue;
        }
        wm_text left;
        wm_text right;
        wm_split_merge(&merge, &left, &right);
        if (wm_vocabulary_find(vocabulary, left) == WM_NO_TOKEN ||
            wm_vocabulary_find(vocabulary, right) == WM_NO_TOKEN) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "line %zu of merges.txt is not two tokens of %s with a space between them. "
                        "Download both again.",
                        number, vocabulary->file);
        }
        TRY(wm_vocabulary_add_merge(vocabulary, left, right));
    }
    if (vocabulary->merges.count) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "the merges.txt beside %s has no line with a merge. Download it again, or save it "
                "with LF or CRLF line ends.",
                vocabulary->file);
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
    TRY(wm_vocabulary_index(vocabulary));
    TRY(read_merges(self, rest));
    vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
    vocabulary->pre = wm_find_pre_tokenizer(self->class->pre);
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
