/* SentencePiece's BPE, run by its merges. */
#include "tokenizer/merged_pieces.h"

void wm_retype_chat_markup(wm_vocabulary *vocabulary, wm_token_type type)
{
    /* llama.cpp finds thoughts and tool calls in the printed answer by these. */
    static const char *const markup[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                         "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                         "<|\"|>"};
    for (size_t i = 0; i < COUNT_OF(markup); i++) {
        int64_t id = wm_vocabulary_find(vocabulary, wm_text_of(markup[i]));
        if (id != WM_NO_TOKEN && wm_token_is_added(&vocabulary->tokens.items[id])) {
            vocabulary->tokens.items[id].type = type;
        }
    }
}

/* llama.cpp cuts a text before and after each run of line ends, so no merge can cross there. */
static bool merges_across_lines(const wm_vocabulary *vocabulary)
{
    for (size_t i = 0; i < vocabulary->merges.count; i++) {
        const char *merge = vocabulary->merges.items[i].as.string;
        if (strchr(merge, '\n') && merge[strspn(merge, "\n ")]) {
            return true;
        }
    }
    return false;
}

static bool is_run_of_marks(const char *text)
{
    while (wm_starts_with(text, WM_SPACE_MARK)) {
        text += strlen(WM_SPACE_MARK);
    }
    return !*text;
}

wm_status wm_try_merged_pieces(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_token *first = wm_vocabulary_token(vocabulary, vocabulary->specials[WM_SPECIAL_BOS]);
    if (vocabulary->algorithm != WM_ALGORITHM_SENTENCEPIECE || !vocabulary->merges.count ||
        vocabulary->prefix != WM_PREFIX_NEVER || !first || merges_across_lines(vocabulary)) {
        return WM_STATUS_OK;
    }
    vocabulary->runs_merges = true;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        /* Nothing reads it. This is what llama.cpp's converter writes. */
        token->score = -1000;
        /* The merges lead to these, and an added token would be printed with its marks. */
        if (token->type == WM_TOKEN_USER && is_run_of_marks(token->text.data)) {
            token->type = WM_TOKEN_NORMAL;
        }
    }
    wm_retype_chat_markup(vocabulary, WM_TOKEN_USER);
    if (vocabulary->adds_bos) {
        return WM_STATUS_OK;
    }
    vocabulary->adds_bos = true;
    return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_TOKENIZER_DIFFERS,
                                 "llama.cpp begins every text with %.100s for this family, and %s "
                                 "leaves that to the chat template or the caller",
                                 first->text.data, vocabulary->file);
}
