/* Converts tokens' texts from GGUF's form to tokenizer.json's. */
#include "base/utf8.h"
#include "tokenizer/restore.h"

/* llama.cpp marks the pieces that start a word, and WordPiece those that continue one. */
static wm_text as_word_piece(wm_arena *arena, const wm_token *token)
{
    wm_text text = token->text;
    size_t mark = strlen(WM_SPACE_MARK);
    if (token->type != WM_TOKEN_CONTROL && text.size > mark &&
        wm_text_starts(text, WM_SPACE_MARK)) {
        return (wm_text){text.data + mark, text.size - mark};
    }
    if (token->type != WM_TOKEN_NORMAL || (wm_text_starts(text, "[") && wm_text_ends(text, "]"))) {
        return text;
    }
    const char *marked = wm_arena_format(arena, "##%s", text.data);
    return (wm_text){marked, marked ? strlen(marked) : 0};
}

static wm_status restore_word_pieces(wm_vocabulary *vocabulary)
{
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        token->text = as_word_piece(vocabulary->draft->arena, token);
        TRY_ALLOC(token->text.data, vocabulary->error);
    }
    return WM_STATUS_OK;
}

/* SentencePiece's user-defined tokens have space marks, which converters turn into spaces. Tokens
 * added later have real spaces. In practice the former are all runs of spaces. */
static wm_status restore_space_marks(wm_vocabulary *vocabulary)
{
    TRY(wm_vocabulary_index(vocabulary));
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        if (token->type != WM_TOKEN_USER || strspn(token->text.data, " ") < token->text.size) {
            continue;
        }
        wm_text marked =
            wm_text_replacing(vocabulary->draft->arena, token->text, " ", WM_SPACE_MARK);
        TRY_ALLOC(marked.data, vocabulary->error);
        if (wm_vocabulary_find(vocabulary, marked) == WM_NO_TOKEN) {
            token->text = marked;
        }
    }
    return WM_STATUS_OK;
}

/* Converters pad the tokens to the rows of the embedding, under several types. */
static bool is_padding(const wm_token *token, size_t id)
{
    const char *rest = token->text.data;
    uint64_t number;
    if (!wm_starts_with(rest, "[PAD")) {
        return false;
    }
    rest += strlen("[PAD");
    return wm_parse_digits(&rest, &number) && strcmp(rest, "]") == 0 &&
           (number == id || token->type == WM_TOKEN_UNUSED);
}

/* A token's text is a JSON key, so it must be unique and valid UTF-8. */
static wm_status replace_unusable(wm_vocabulary *vocabulary)
{
    size_t replaced = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_text text = vocabulary->tokens.items[id].text;
        if (text.size && wm_utf8_valid(text.data, text.size) &&
            wm_vocabulary_find(vocabulary, text) == (int64_t)id) {
            continue;
        }
        const char *filler = wm_arena_format(vocabulary->draft->arena, "[PAD%zu]", id);
        TRY_ALLOC(filler, vocabulary->error);
        TRY(wm_vocabulary_set(vocabulary, id, (wm_token){wm_text_of(filler), 0, WM_TOKEN_UNUSED}));
        replaced++;
    }
    if (!replaced) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        vocabulary->draft, WM_CODE_TOKENIZER_DIFFERS, vocabulary->error,
        "%zu tokens of %s are empty, repeated or not UTF-8, so no text gives "
        "their ids",
        replaced, vocabulary->file);
}

static void drop_padding(wm_vocabulary *vocabulary)
{
    size_t count = vocabulary->tokens.count;
    while (count > 1 && is_padding(&vocabulary->tokens.items[count - 1], count - 1)) {
        count--;
    }
    vocabulary->tokens.count = count;
}

wm_status wm_tokens_from_gguf(wm_vocabulary *vocabulary)
{
    if (vocabulary->algorithm == WM_ALGORITHM_WORD_PIECE) {
        TRY(restore_word_pieces(vocabulary));
    } else if (vocabulary->algorithm != WM_ALGORITHM_BYTE_LEVEL) {
        TRY(restore_space_marks(vocabulary));
    }
    drop_padding(vocabulary);
    TRY(wm_vocabulary_index(vocabulary));
    return replace_unusable(vocabulary);
}
