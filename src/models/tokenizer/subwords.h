/* Cuts one word into tokens: by BPE, Unigram or WordPiece. */
#ifndef WM_TOKENIZER_SUBWORDS_H
#define WM_TOKENIZER_SUBWORDS_H

#include "tokenizer/encoder.h"

enum {
    /* Of an added token or one of Unigram's, which are looked for at every position of a text. */
    WM_MAX_SOUGHT_TOKEN_BYTES = 512
};

/* It must not be moved, since its tables point to it. */
typedef struct wm_subwords {
    /* The caller sets these, and zeroes the rest. */
    wm_algorithm algorithm;
    int32_t unknown;          /* or -1, and then what has no token is dropped */
    bool fuses_unknown;       /* a run of unknown characters is one token */
    bool falls_back_on_bytes; /* a character that has no token becomes <0xE2> and the like */
    bool ignores_merges;      /* a word that is a token is taken whole */
    uint64_t max_word_length; /* of WordPiece, in characters; a longer word is unknown */

    const wm_token *tokens;
    const wm_value *merges;
    uint64_t hash_key;
    wm_table ids;
    wm_table ranks;       /* of the merges, by their text */
    size_t longest;       /* of Unigram's tokens, in bytes */
    double unknown_score; /* of Unigram */
} wm_subwords;

/* The working memory of one thread. The caller sets `arena`, and zeroes the rest. */
typedef struct wm_subword_work {
    wm_arena *arena;
    wm_token_ids ids; /* the result */
    wm_builder spelling;
    wm_builder key;
    VECTOR(struct wm_bpe_symbol) symbols;
    VECTOR(uint64_t) queue;
    VECTOR(struct wm_best_path) paths;
} wm_subword_work;

/* Keeps pointers to the vocabulary's tokens and merges. */
wm_status wm_index_subwords(wm_subwords *self, const wm_vocabulary *vocabulary);
/* Replaces work->ids with the tokens of a word that is not empty. */
wm_status wm_cut_word(const wm_subwords *self, wm_text word, wm_subword_work *work,
                      wm_error *error);

#endif
