/* The table of tokens, and the one that a legacy GGML file holds. */
#include "arch/vocabulary.h"

#include <stdio.h>

enum {
    MOST_TOKENS = 1 << 22
};

wm_status wm_vocabulary_set(wm_vocabulary *self, uint64_t id, wm_text text, float score,
                            wm_token_type type)
{
    wm_arena *arena = self->draft->arena;
    if (id >= MOST_TOKENS) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has the impossible token id %" PRIu64 ". Download it again.", self->file,
                    id);
    }
    TRY_ALLOC(id < self->tokens.count ||
                  VECTOR_RESERVE(arena, &self->tokens, (size_t)id + 1 - self->tokens.count),
              self->error);
    while (self->tokens.count <= id) {
        self->tokens.items[self->tokens.count++] = (wm_token){{"", 0}, 0, WM_TOKEN_ABSENT};
    }
    text.data = wm_arena_copy(arena, text.data, text.size);
    TRY_ALLOC(text.data, self->error);
    self->tokens.items[id] = (wm_token){text, score, type};
    return WM_STATUS_OK;
}

static wm_status set_replacing(wm_vocabulary *self, uint64_t id, wm_token token, const char *old,
                               const char *new)
{
    wm_builder text = {.arena = self->draft->arena};
    for (wm_text rest = token.text; rest.size;) {
        bool found = wm_text_starts(rest, old);
        size_t step = found ? strlen(old) : 1;
        wm_builder_add(&text, found ? new : rest.data, found ? strlen(new) : 1);
        rest = (wm_text){rest.data + step, rest.size - step};
    }
    TRY_ALLOC(!text.failed, self->error);
    return wm_vocabulary_set(self, id, (wm_text){text.items, text.count}, token.score, token.type);
}

wm_status wm_vocabulary_add(wm_vocabulary *self, uint64_t id, const wm_value *text, bool is_special)
{
    if (!wm_value_string(text)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has an added token without text. Download it again.", self->file);
    }
    wm_token old = id < self->tokens.count ? self->tokens.items[id] : (wm_token){0};
    wm_token token = {{text->as.string, text->count}, old.type ? old.score : -1000, WM_TOKEN_USER};
    /* Some models leave their control tokens unmarked, and llama.cpp expects them marked. */
    is_special = is_special || old.type == WM_TOKEN_CONTROL ||
                 (wm_text_starts(token.text, "<|") && wm_text_ends(token.text, "|>"));
    if (old.type == WM_TOKEN_UNKNOWN || is_special) {
        return wm_vocabulary_set(self, id, token.text, token.score,
                                 old.type == WM_TOKEN_UNKNOWN ? old.type : WM_TOKEN_CONTROL);
    }
    /* llama.cpp looks for these in the raw text. */
    return set_replacing(self, id, token, WM_SPACE_MARK,
                         strcmp(self->model, "llama") == 0 ? " " : WM_SPACE_MARK);
}

int64_t wm_vocabulary_find(const wm_vocabulary *self, const char *text)
{
    for (size_t id = self->tokens.count; text && id-- > 0;) {
        if (self->tokens.items[id].type && wm_text_is(self->tokens.items[id].text, text)) {
            return (int64_t)id;
        }
    }
    return -1;
}

/* The file has SentencePiece's tokens as they are printed, which loses their types. */
void wm_assume_sentencepiece(wm_vocabulary *self)
{
    self->model = "llama";
    self->adds_bos = true;
    self->adds_space = true;
    self->specials[WM_SPECIAL_UNKNOWN] = 0;
    self->specials[WM_SPECIAL_BOS] = 1;
    self->specials[WM_SPECIAL_EOS] = 2;
}

wm_status wm_read_legacy_vocabulary(wm_vocabulary *self, const wm_value *metadata)
{
    static const char *const first[] = {"<unk>", "<s>", "</s>"};
    const wm_value *tokens = wm_value_find(metadata, "tokens");
    const wm_value *scores = wm_value_find(metadata, "scores");
    wm_assume_sentencepiece(self);
    for (size_t id = 0; id < wm_value_count(tokens); id++) {
        const wm_value *stored = &tokens->as.items[id];
        /* SentencePiece numbers its tokens by falling score, so the id can stand in for that. */
        wm_token token = {{stored->as.string, stored->count},
                          scores ? (float)wm_value_float(&scores->as.items[id]) : -(float)id,
                          stored->count ? WM_TOKEN_NORMAL : WM_TOKEN_CONTROL};
        char byte[8];
        if (id < COUNT_OF(first)) {
            token.text = wm_text_of(first[id]);
            token.type = id ? WM_TOKEN_CONTROL : WM_TOKEN_UNKNOWN;
        } else if (id < COUNT_OF(first) + 256 && token.text.size == 1) {
            token.text = (wm_text){byte, (size_t)snprintf(byte, sizeof byte, "<0x%02X>",
                                                          (uint8_t)stored->as.string[0])};
            token.type = WM_TOKEN_BYTE;
        }
        TRY(set_replacing(self, id, token, " ", WM_SPACE_MARK));
    }
    return WM_STATUS_OK;
}
