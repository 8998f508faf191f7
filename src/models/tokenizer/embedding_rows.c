/* llama.cpp needs a token for each row of the embedding, and no more. */
#include "catalog/ledger.h"
#include "tokenizer/reading.h"

/* What it means that an added token has no row. */
typedef enum loss {
    LOSS_NEEDED,      /* prompts have it, so the embedding was not resized for it */
    LOSS_UNEXPLAINED, /* it may be unused, or from another model's tokenizer */
    LOSS_EXPECTED,    /* padding, or an image, audio or video placeholder */
    LOSS_COUNT
} loss;

static const struct {
    wm_code code;
    const char *advice;
} losses[LOSS_COUNT] = {
    [LOSS_NEEDED] = {WM_CODE_WRONG_TOKENIZER,
                     "; prompts need them, so name the folder of the model's own tokenizer with "
                     "--vocab-dir"},
    [LOSS_UNEXPLAINED] = {WM_CODE_TOKENIZER_CONFLICT, ""},
    [LOSS_EXPECTED] = {WM_CODE_LEFT_OUT, ""},
};

static loss loss_of(const wm_vocabulary *vocabulary, int64_t id)
{
    const char *text = vocabulary->tokens.items[id].text.data;
    const int64_t *specials = vocabulary->specials;
    if (wm_globs_match(GLOBS("<*image*>", "<*audio*>", "<*video*>"), text)) {
        return LOSS_EXPECTED;
    }
    bool is_bos = id == specials[WM_SPECIAL_BOS] &&
                  (vocabulary->adds_bos || wm_templates_mention(vocabulary, "bos_token"));
    bool is_eos = id == specials[WM_SPECIAL_EOS] &&
                  (vocabulary->adds_eos || wm_templates_mention(vocabulary, "eos_token"));
    if (is_bos || is_eos || wm_templates_mention(vocabulary, text)) {
        return LOSS_NEEDED;
    }
    return id == specials[WM_SPECIAL_PAD] ? LOSS_EXPECTED : LOSS_UNEXPLAINED;
}

static wm_status drop_surplus(const wm_tokenizer_reading *self, size_t rows)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_arena *arena = self->draft->arena;
    size_t count = vocabulary->tokens.count;
    wm_strings lost[LOSS_COUNT] = {{0}};
    vocabulary->tokens.count = rows;
    for (size_t id = rows; id < count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type == WM_TOKEN_NORMAL) {
            return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_WRONG_TOKENIZER,
                                         "%s has %zu tokens, and the model has embeddings for %zu. "
                                         "Name the folder of its own tokenizer with --vocab-dir",
                                         vocabulary->file, count, rows);
        }
        if (token->type) {
            wm_strings *names = &lost[loss_of(vocabulary, (int64_t)id)];
            TRY_ALLOC(VECTOR_PUSH(arena, names, token->text.data), self->error);
        }
    }
    for (loss kind = 0; kind < LOSS_COUNT; kind++) {
        if (!lost[kind].count) {
            continue;
        }
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, losses[kind].code, "the GGUF lacks the tokens of %s that have no embedding: %s%s",
            vocabulary->file, wm_format_names(&lost[kind], 3).text, losses[kind].advice));
    }
    return WM_STATUS_OK;
}

wm_status wm_fit_to_embedding(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    size_t count = vocabulary->tokens.count;
    size_t rows = self->request->rows ? (size_t)self->request->rows : count;
    if (count > rows) {
        TRY(drop_surplus(self, rows));
    }
    /* Embeddings are padded to a round size, which adds a few rows in a hundred at most. */
    if (count < rows - rows / 4) {
        /* With the tokenizer beside the weights, the GGUF behaves as transformers does. */
        bool is_beside = self->request->place->folder == self->draft->settings->folder;
        TRY(WM_TOKENIZER_DIAGNOSE(
            self, is_beside ? WM_CODE_TOKENIZER_CONFLICT : WM_CODE_WRONG_TOKENIZER,
            "%s has only %zu tokens for the model's %zu embeddings, so it may be another model's. "
            "Name the folder of the model's own with --vocab-dir",
            vocabulary->file, count, rows));
    }
    for (size_t id = 0; id < rows; id++) {
        if (wm_vocabulary_token(vocabulary, (int64_t)id)) {
            continue;
        }
        const char *filler = wm_arena_format(self->draft->arena, "[PAD%zu]", id);
        TRY_ALLOC(filler, self->error);
        TRY(wm_vocabulary_set(vocabulary, id,
                              (wm_token){wm_text_of(filler), -10000, WM_TOKEN_UNUSED}));
    }
    return WM_STATUS_OK;
}
