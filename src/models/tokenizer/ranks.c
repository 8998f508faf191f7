/* From ranked bytes to the tokens and merges of a tokenizer.json. */
#include "tokenizer/ranks.h"

#include "base/sort.h"
#include "base/utf8.h"
#include "syntax/base64.h"

enum {
    /* Trying every split is quadratic in the length. Published tokens have up to 128. */
    MAX_TOKEN_BYTES = 256,
    MAX_UTF8_BYTES = 2 * MAX_TOKEN_BYTES
};

wm_status wm_append_ranked_token(wm_vocabulary *vocabulary, wm_text base64, wm_builder *scratch)
{
    size_t id = vocabulary->tokens.count;
    scratch->count = 0;
    bool is_valid = wm_base64_decode(scratch, base64);
    TRY_ALLOC(!scratch->failed, vocabulary->error);
    if (!is_valid || !scratch->count) {
        return FAIL(vocabulary->error, WM_ERR_FORMAT,
                    "token %zu of %s is empty or not in base64. Download it again.", id,
                    vocabulary->file);
    }
    if (scratch->count > MAX_TOKEN_BYTES) {
        return FAIL(vocabulary->error, WM_ERR_UNSUPPORTED,
                    "token %zu of %s is longer than %d bytes, so its merges cannot be worked out. "
                    "Name a folder that has a tokenizer.json with --vocab-dir.",
                    id, vocabulary->file, MAX_TOKEN_BYTES);
    }
    char text[MAX_UTF8_BYTES];
    size_t size = 0;
    for (size_t i = 0; i < scratch->count; i++) {
        size += wm_utf8_encode(wm_byte_to_unicode((uint8_t)scratch->items[i]), text + size);
    }
    return wm_vocabulary_set(vocabulary, id, (wm_token){{text, size}, 0, WM_TOKEN_NORMAL});
}

/* NULL unless it is an ordinary token. */
static const wm_token *find_part(const wm_vocabulary *self, wm_text text)
{
    const wm_token *token = wm_vocabulary_token(self, wm_vocabulary_find(self, text));
    return token && token->type == WM_TOKEN_NORMAL ? token : NULL;
}

static int compare_ranks(const void *a, const void *b, const void *context)
{
    (void)context;
    const wm_token *first = a;
    const wm_token *second = b;
    return (first > second) - (first < second);
}

/* Each cut into two tokens is a merge. transformers orders them by the rank of the left one.
 * `bytes` is the size of the merges so far. */
static wm_status add_merges_for(wm_vocabulary *self, wm_text text, uint64_t *bytes)
{
    const void *lefts[MAX_TOKEN_BYTES];
    const void *spare[MAX_TOKEN_BYTES];
    size_t count = 0;
    for (size_t cut = 1; cut < text.size; cut++) {
        bool is_continuation = ((uint8_t)text.data[cut] & 0xC0) == 0x80;
        const wm_token *left = is_continuation ? NULL : find_part(self, (wm_text){text.data, cut});
        if (left && find_part(self, (wm_text){text.data + cut, text.size - cut})) {
            lefts[count++] = left;
        }
    }
    wm_sort(lefts, count, spare, compare_ranks, NULL);
    for (size_t i = 0; i < count; i++) {
        wm_text left = ((const wm_token *)lefts[i])->text;
        TRY(wm_vocabulary_add_merge(self, left,
                                    (wm_text){text.data + left.size, text.size - left.size}));
    }
    *bytes += count * (sizeof(wm_value) + text.size);
    return wm_catalog_limit(self->draft, WM_LIMIT_HEADER_BYTES, *bytes, self->file, self->error);
}

wm_status wm_finish_ranks(wm_tokenizer_reading *self, const struct wm_pre_tokenizer *pre)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    vocabulary->algorithm = WM_ALGORITHM_BYTE_LEVEL;
    vocabulary->pre = pre;
    self->ignores_merges = true;
    TRY(wm_vocabulary_index(vocabulary));
    uint64_t bytes = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type == WM_TOKEN_NORMAL) {
            TRY(add_merges_for(vocabulary, token->text, &bytes));
        }
    }
    if (vocabulary->merges.count) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s has no token that joins two others. Download it again.", vocabulary->file);
}
