/* A tokenizer, on its way from its own files to GGUF's keys. */
#ifndef WM_ARCH_VOCABULARY_H
#define WM_ARCH_VOCABULARY_H

#include "model/catalog.h"

/* GGUF's numbers, which are SentencePiece's. */
typedef enum wm_token_type {
    WM_TOKEN_ABSENT,
    WM_TOKEN_NORMAL,
    WM_TOKEN_UNKNOWN,
    WM_TOKEN_CONTROL,
    WM_TOKEN_USER,
    WM_TOKEN_UNUSED,
    WM_TOKEN_BYTE
} wm_token_type;

typedef enum wm_special {
    WM_SPECIAL_BOS,
    WM_SPECIAL_EOS,
    WM_SPECIAL_UNKNOWN,
    WM_SPECIAL_PAD,
    WM_SPECIAL_SEPARATOR,
    WM_SPECIAL_MASK,
    WM_SPECIAL_COUNT
} wm_special;

/* How SentencePiece writes a space. */
#define WM_SPACE_MARK "\xE2\x96\x81"

typedef struct wm_token {
    wm_text text;
    float score;
    wm_token_type type;
} wm_token;

typedef struct wm_vocabulary {
    wm_catalog *draft; /* for its arena, limits and notes */
    wm_error *error;
    const char *file;
    const char *model; /* llama.cpp's name: "llama", "gpt2" or "bert" */
    const char *pre_tokenizer;
    VECTOR(wm_token) tokens; /* by id */
    VECTOR(wm_value) merges;
    int64_t specials[WM_SPECIAL_COUNT]; /* ids, or -1 */
    bool adds_bos;
    bool adds_eos;
    bool adds_space;
} wm_vocabulary;

/* The text is copied. */
wm_status wm_vocabulary_set(wm_vocabulary *self, uint64_t id, wm_text text, float score,
                            wm_token_type type);
/* A token that is matched whole, before the text is split. */
wm_status wm_vocabulary_add(wm_vocabulary *self, uint64_t id, const wm_value *text,
                            bool is_special);
/* -1 if there is no such token. */
int64_t wm_vocabulary_find(const wm_vocabulary *self, const char *text);

/* Leaves `model` NULL if the file is not SentencePiece's. */
wm_status wm_read_sentencepiece(wm_vocabulary *self, wm_source *source);
/* If `model` is already set, this takes only the added tokens. */
wm_status wm_read_tokenizer_json(wm_vocabulary *vocabulary, wm_source *source);
/* Sets what holds for a SentencePiece model unless it says otherwise. */
void wm_assume_sentencepiece(wm_vocabulary *self);
wm_status wm_read_legacy_vocabulary(wm_vocabulary *self, const wm_value *metadata);

/* Sets `model` and `pre_tokenizer` from tokenizer.json's members; `model` lacks vocab and merges.
 */
wm_status wm_recognise_tokenizer(wm_vocabulary *self, const wm_value *definition,
                                 const wm_value *model);

#endif
