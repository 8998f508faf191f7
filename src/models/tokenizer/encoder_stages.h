/* The stages of an encoder, which are those of transformers' tokenizers:
 *
 *     text -> added tokens -> normalisers -> normalised added tokens -> word steps -> subwords
 *
 * Each stage hands the pieces between its finds to the next. encoder_setup.c chooses the stages,
 * and encoder.c runs them. */
#ifndef WM_TOKENIZER_ENCODER_STAGES_H
#define WM_TOKENIZER_ENCODER_STAGES_H

#include "tokenizer/normaliser.h"
#include "tokenizer/subwords.h"
#include "tokenizer/word_pattern.h"

typedef struct wm_added_token {
    int32_t id;
    bool strips_left; /* takes in the white space before it */
    bool strips_right;
    bool is_whole_word; /* does not count if it touches a letter or a digit */
} wm_added_token;

typedef struct wm_added_tokens {
    NAME_MAP(wm_added_token) tokens;
    /* These two spare most lookups. */
    uint16_t longest[UINT8_MAX + 1]; /* by first byte */
    bool has_size[WM_MAX_SOUGHT_TOKEN_BYTES + 1];
} wm_added_tokens;

typedef enum wm_word_step_kind {
    WM_WORDS_ISOLATE,      /* a piece for each match, and for each gap between them */
    WM_WORDS_KEEP_MATCHES, /* the same without the gaps */
    WM_WORDS_SPELL_SPACES  /* writes spaces as `space`, and may begin the piece with one */
} wm_word_step_kind;

typedef struct wm_word_step {
    wm_word_step_kind kind;
    const wm_word_pattern *pattern;
    const char *space;
    wm_prefix prefix;
} wm_word_step;

struct wm_encoder {
    wm_added_tokens raw_tokens;
    VECTOR(wm_normaliser) normalisers;
    wm_added_tokens normalised_tokens;
    VECTOR(wm_word_step) word_steps;
    wm_subwords subwords;
    int32_t first_token;
    const wm_token *tokens; /* by id */
    size_t token_count;
    wm_members templates;
};

/* Runs the normalisers. The result is in one of the two buffers, or is the text itself. */
wm_status wm_run_normalisers(const wm_encoder *self, wm_text *text, wm_builder buffers[2],
                             wm_error *error);

#endif
