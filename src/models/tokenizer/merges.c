/* The merges of BPE, for a tokenizer that comes from a GGUF.
 *
 * SentencePiece has none. It joins whichever two neighbours make the token with the highest score.
 * So each way of cutting a token into two others is a merge, and their order is that of the scores.
 */
#include "base/sort.h"
#include "tokenizer/restore.h"

enum {
    /* Trying every split is quadratic in the length. The usual limit is 16 characters. */
    MAX_PIECE_BYTES = 512,
    /* The placeholder score that converters give an added token. */
    NO_SCORE = -1000
};

void wm_split_merge(const wm_value *merge, wm_text *left, wm_text *right)
{
    const char *text = merge->as.string;
    const char *end = text + merge->count;
    const char *space = merge->count ? memchr(text + 1, ' ', merge->count - 1) : NULL;
    *left = (wm_text){text, (size_t)((space ? space : end) - text)};
    *right = space ? (wm_text){space + 1, (size_t)(end - space - 1)} : (wm_text){end, 0};
}

/* ---- From a list ---- */

typedef struct merge_reader {
    wm_vocabulary *vocabulary;
    wm_builder joined;
} merge_reader;

static wm_status take_merge(void *context, size_t index, const wm_value *merge, wm_error *error)
{
    merge_reader *self = context;
    wm_vocabulary *vocabulary = self->vocabulary;
    if (merge->type != WM_VALUE_STRING) {
        return FAIL(error, WM_ERR_FORMAT, "merge %zu of %s is not a text. Download it again.",
                    index, vocabulary->file);
    }
    wm_text left;
    wm_text right;
    wm_split_merge(merge, &left, &right);
    self->joined.count = 0;
    wm_builder_add(&self->joined, left.data, left.size);
    wm_builder_add(&self->joined, right.data, right.size);
    TRY_ALLOC(!self->joined.failed, error);
    wm_text joined = {self->joined.items, self->joined.count};
    if (wm_vocabulary_find(vocabulary, right) == WM_NO_TOKEN ||
        wm_vocabulary_find(vocabulary, left) == WM_NO_TOKEN ||
        wm_vocabulary_find(vocabulary, joined) == WM_NO_TOKEN) {
        return WM_STATUS_OK;
    }
    return wm_vocabulary_add_merge(vocabulary, left, right);
}

wm_status wm_merges_from_list(wm_vocabulary *vocabulary, const wm_value *listed)
{
    merge_reader self = {vocabulary, {.arena = vocabulary->draft->arena}};
    TRY_ALLOC(VECTOR_RESERVE(vocabulary->draft->arena, &vocabulary->merges, listed->count),
              vocabulary->error);
    TRY(wm_value_each(listed, take_merge, &self, vocabulary->error));
    if (vocabulary->merges.count == listed->count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        vocabulary->draft, WM_CODE_TOKENIZER_CONFLICT, vocabulary->error,
        "left out %zu merges of %s that do not join two tokens into a third, "
        "which transformers would refuse",
        listed->count - vocabulary->merges.count, vocabulary->file);
}

/* ---- From scores ---- */

/* A token with a real space is matched in the raw text, and no merge can reach it. */
static bool is_mergeable(const wm_token *token)
{
    return token && (token->type == WM_TOKEN_NORMAL || token->type == WM_TOKEN_USER) &&
           !memchr(token->text.data, ' ', token->text.size);
}

static bool is_part(const wm_vocabulary *self, wm_text text)
{
    return is_mergeable(wm_vocabulary_token(self, wm_vocabulary_find(self, text)));
}

static float score_of(const wm_token *token)
{
    return token->type == WM_TOKEN_USER && token->score == (float)NO_SCORE ? 0 : token->score;
}

/* SentencePiece looks for user-defined tokens before all others, and for the longest first. */
static size_t precedence_of(const wm_token *token)
{
    return token->type == WM_TOKEN_USER ? token->text.size : 0;
}

static int compare_tokens(const void *a, const void *b, const void *context)
{
    (void)context;
    if (score_of(a) != score_of(b)) {
        return score_of(a) > score_of(b) ? -1 : 1;
    }
    return (precedence_of(a) < precedence_of(b)) - (precedence_of(a) > precedence_of(b));
}

/* `bytes` is the size of the merges so far. */
static wm_status add_merges_for(wm_vocabulary *self, const wm_token *token, uint64_t *bytes)
{
    wm_text text = token->text;
    for (size_t i = 1; i < text.size; i++) {
        size_t cut = token->type == WM_TOKEN_USER ? text.size - i : i;
        wm_text left = {text.data, cut};
        wm_text right = {text.data + cut, text.size - cut};
        if (is_part(self, left) && is_part(self, right)) {
            *bytes += sizeof(wm_value) + text.size;
            TRY(wm_vocabulary_add_merge(self, left, right));
        }
    }
    return wm_catalog_limit(self->draft, WM_LIMIT_HEADER_BYTES, *bytes, self->file, self->error);
}

wm_status wm_merges_from_scores(wm_vocabulary *vocabulary)
{
    wm_arena *arena = vocabulary->draft->arena;
    const void **results = ARENA_ARRAY(arena, const void *, vocabulary->tokens.count);
    const void **spare = ARENA_ARRAY(arena, const void *, vocabulary->tokens.count);
    TRY_ALLOC(results && spare, vocabulary->error);
    size_t count = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type == WM_TOKEN_NORMAL && token->text.size > MAX_PIECE_BYTES) {
            return FAIL(vocabulary->error, WM_ERR_UNSUPPORTED,
                        "token %zu of %s is longer than %d bytes, so its merges cannot be worked "
                        "out. Name a folder with its tokenizer with --vocab-dir.",
                        id, vocabulary->file, MAX_PIECE_BYTES);
        }
        if (is_mergeable(token) && token->text.size <= MAX_PIECE_BYTES) {
            results[count++] = token;
        }
    }
    wm_sort(results, count, spare, compare_tokens, NULL);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(add_merges_for(vocabulary, results[i], &bytes));
    }
    return WM_STATUS_OK;
}
