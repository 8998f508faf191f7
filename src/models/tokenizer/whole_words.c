/* With ignore_merges, a word that is a token is taken whole. In llama.cpp the pre-tokenizer's name
 * decides that. It matters only for a token that merging its own bytes does not produce, and most
 * vocabularies have none. */
#include "base/utf8.h"
#include "catalog/ledger.h"
#include "tokenizer/pre_tokenizer.h"

enum {
    /* Merging is quadratic in the length. A longer token counts as unreachable. */
    MAX_WORD_BYTES = 512
};

typedef struct word {
    const wm_name_set *merges; /* numbered by rank */
    const char *text;
    size_t count;                      /* of its parts */
    size_t starts[MAX_WORD_BYTES + 1]; /* of each part, and then the end */
    size_t ranks[MAX_WORD_BYTES];      /* of joining each part with the next */
} word;

static void rank_pair(word *self, size_t part)
{
    self->ranks[part] = WM_TABLE_ABSENT;
    if (part + 1 == self->count) {
        return;
    }
    char merge[MAX_WORD_BYTES + 1];
    const size_t *starts = &self->starts[part];
    size_t left = starts[1] - starts[0];
    size_t right = starts[2] - starts[1];
    memcpy(merge, self->text + starts[0], left);
    merge[left] = ' ';
    memcpy(merge + left + 1, self->text + starts[1], right);
    self->ranks[part] = wm_name_set_find(self->merges, (wm_text){merge, left + 1 + right});
}

/* False if no merge applies. */
static bool merge_once(word *self)
{
    size_t best = 0;
    for (size_t part = 1; part < self->count; part++) {
        if (self->ranks[part] < self->ranks[best]) {
            best = part;
        }
    }
    if (self->ranks[best] == WM_TABLE_ABSENT) {
        return false;
    }
    self->count--;
    size_t later = self->count - best;
    memmove(&self->starts[best + 1], &self->starts[best + 2], later * sizeof(size_t));
    memmove(&self->ranks[best], &self->ranks[best + 1], later * sizeof(size_t));
    rank_pair(self, best);
    if (best) {
        rank_pair(self, best - 1);
    }
    return true;
}

static bool merges_reach(word *self, wm_text text)
{
    if (!text.size || text.size > MAX_WORD_BYTES) {
        return false;
    }
    self->text = text.data;
    self->count = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t code;
        self->starts[self->count++] = at;
        at += (size_t)wm_max(wm_utf8_decode(text.data + at, text.size - at, &code), 1);
    }
    self->starts[self->count] = text.size;
    for (size_t part = 0; part < self->count; part++) {
        rank_pair(self, part);
    }
    while (merge_once(self)) {
    }
    return self->count == 1;
}

wm_status wm_check_ignore_merges(const wm_tokenizer_reading *self)
{
    wm_vocabulary *vocabulary = self->vocabulary;
    wm_arena *arena = self->draft->arena;
    if (self->ignores_merges == ((vocabulary->pre->flags & WM_PRE_IGNORES_MERGES) != 0)) {
        return WM_STATUS_OK;
    }
    wm_name_set merges = {0};
    for (size_t i = 0; i < vocabulary->merges.count; i++) {
        const wm_value *merge = &vocabulary->merges.items[i];
        TRY_ALLOC(wm_name_set_put(&merges, arena, (wm_text){merge->as.string, merge->count}),
                  self->error);
    }
    word scratch = {.merges = &merges};
    wm_strings missed = {0};
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        if (token->type == WM_TOKEN_NORMAL && !merges_reach(&scratch, token->text)) {
            const char *number = wm_arena_format(arena, "%zu", id);
            TRY_ALLOC(number && VECTOR_PUSH(arena, &missed, number), self->error);
        }
    }
    if (!missed.count) {
        return WM_STATUS_OK;
    }
    const wm_pre_tokenizer *counterpart = wm_find_counterpart(vocabulary->pre);
    if (counterpart) {
        vocabulary->pre = counterpart;
        return WM_STATUS_OK;
    }
    return WM_TOKENIZER_DIAGNOSE(
        self, WM_CODE_TOKENIZER_DIFFERS,
        "%s has tokens that its merges do not lead to; such a word is split "
        "%s. Their ids are %s",
        vocabulary->file,
        self->ignores_merges ? "by llama.cpp, and not by the tokenizer"
                             : "by the tokenizer, and not by llama.cpp",
        wm_format_names(&missed, 3).text);
}
