/* SentencePiece's BPE, run by its merges. */
#include "tokenizer/merged_pieces.h"

#include "tokenizer/restore.h"

void wm_retype_chat_markup(wm_vocabulary *vocabulary, wm_token_type type)
{
    /* llama.cpp finds reasoning and tool calls in the printed answer by these. */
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

/* False, and nothing changes, if llama.cpp would run these merges wrongly. */
static bool switch_to_merges(wm_vocabulary *vocabulary)
{
    if (!vocabulary->merges.count || merges_across_lines(vocabulary)) {
        return false;
    }
    vocabulary->runs_merges = true;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        wm_token *token = &vocabulary->tokens.items[id];
        /* The merges lead to these, and an added token would be printed with its marks. */
        if (token->type == WM_TOKEN_USER && is_run_of_marks(token->text.data)) {
            token->type = WM_TOKEN_NORMAL;
        }
    }
    return true;
}

static wm_status try_as_gemma4(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_token *first = wm_vocabulary_token(vocabulary, vocabulary->specials[WM_SPECIAL_BOS]);
    if (!first || !switch_to_merges(vocabulary)) {
        return WM_STATUS_OK;
    }
    /* llama.cpp ignores the scores. This is what llama.cpp's converter writes. */
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        vocabulary->tokens.items[id].score = -1000;
    }
    wm_retype_chat_markup(vocabulary, WM_TOKEN_USER);
    if (vocabulary->adds_bos) {
        return WM_STATUS_OK;
    }
    vocabulary->adds_bos = true;
    /* llama.cpp does not double the token with which a chat template begins. */
    bool is_in_chats = wm_templates_mention(vocabulary, "bos_token") ||
                       wm_templates_mention(vocabulary, first->text.data);
    return WM_TOKENIZER_DIAGNOSE(self,
                                 is_in_chats ? WM_CODE_TOKENIZER_CORNER : WM_CODE_TOKENIZER_DIFFERS,
                                 "llama.cpp begins every text with %s for this family, and %s "
                                 "leaves that to the chat template or the caller",
                                 first->text.data, vocabulary->file);
}

bool wm_space_after_tokens_matters(const wm_vocabulary *vocabulary)
{
    /* <unk>, <s> and </s> are inside a text only if a template puts them there, and padding never.
     */
    size_t added = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        added += wm_token_is_added(&vocabulary->tokens.items[id]) &&
                 !(id >= 3 && (int64_t)id == vocabulary->specials[WM_SPECIAL_PAD]);
    }
    return vocabulary->prefix == WM_PREFIX_FIRST && (vocabulary->templates.count || added > 3);
}

static wm_status try_as_sarvam(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    if (!vocabulary->merges.count) {
        TRY(wm_merges_from_scores(vocabulary));
    }
    if (!switch_to_merges(vocabulary)) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_NEWER_RUNTIME,
                                 "only a recent llama.cpp puts this tokenizer's space before a "
                                 "text; for an older one, pass --set tokenizer.ggml.model=llama");
}

/* A line begins with a space only because the line end before it is an added token. */
static wm_status try_as_mmbert(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    const wm_token *line_end =
        wm_vocabulary_token(vocabulary, wm_vocabulary_find(vocabulary, wm_text_of("\n")));
    if (vocabulary->prefix != WM_PREFIX_ALWAYS || !line_end || !wm_token_is_added(line_end) ||
        !switch_to_merges(vocabulary)) {
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(self, WM_CODE_NEWER_RUNTIME,
                                 "only a recent llama.cpp knows the pre-tokenizer " WM_PRE_MMBERT);
}

wm_status wm_try_spm_merges(const wm_tokenizer_reading *self)
{
    const wm_vocabulary *vocabulary = self->vocabulary;
    if (vocabulary->splits_at_spaces) {
        return try_as_mmbert(self);
    }
    if (self->request->prefers_merges && vocabulary->prefix == WM_PREFIX_NEVER) {
        return try_as_gemma4(self);
    }
    if (wm_space_after_tokens_matters(vocabulary)) {
        return try_as_sarvam(self);
    }
    return WM_STATUS_OK;
}
