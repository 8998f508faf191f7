/* Encodes and splits texts. */
#include <stdlib.h>

#include "fuzz.h"
#include "gguf/translate.h"
#include "open/open.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/word_pattern.h"

void encode_text(const memory_store *folder, wm_text text)
{
    wm_model *model;
    if (wm_model_open_in(&folder->store, "", NULL, &model, NULL)) {
        abort();
    }
    wm_arena arena = {0};
    const wm_encoder *encoder;
    wm_token_ids ids = {0};
    if (!wm_model_encoder(model, &arena, &encoder, NULL) &&
        !wm_encode_text(encoder, text, &arena, &ids, NULL)) {
        size_t count = ids.count;
        if (wm_encode_text(encoder, text, &arena, &ids, NULL) || ids.count != 2 * count) {
            abort();
        }
        for (size_t i = 0; i < count; i++) {
            if (ids.items[i] < 0 || ids.items[i] != ids.items[count + i]) {
                abort();
            }
        }
    }
    wm_arena_free(&arena);
    wm_model_release(model);
}

static void split_by(const char *pattern, wm_text text)
{
    wm_arena arena = {0};
    wm_word_search search = {.pattern = wm_compile_word_pattern(&arena, pattern), .arena = &arena};
    if (!search.pattern || !wm_start_word_search(&search, text)) {
        abort();
    }
    size_t start;
    for (size_t end = 0; wm_find_word(&search, end, &start, &end) && start < text.size;) {
        if (end <= start || !wm_utf8_valid(text.data + start, end - start)) {
            abort();
        }
    }
    wm_arena_free(&arena);
}

void split_text(wm_text text)
{
    if (!wm_utf8_valid(text.data, text.size)) {
        return;
    }
    for (const wm_pre_tokenizer *pre = wm_pre_tokenizers; pre->name; pre++) {
        for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++) {
            split_by(pre->patterns[i], text);
        }
    }
}
