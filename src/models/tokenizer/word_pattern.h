/* The regular expressions that split text into words. They match as in Oniguruma, which
 * transformers uses, but in time that is linear in the text. */
#ifndef WM_TOKENIZER_WORD_PATTERN_H
#define WM_TOKENIZER_WORD_PATTERN_H

#include "base/unicode.h"

typedef struct wm_word_pattern wm_word_pattern;

/* A search through one text. The caller sets the first two fields, and zeroes the rest. It may be
 * started again on another text, and then reuses its memory. */
typedef struct wm_word_search {
    const wm_word_pattern *pattern;
    wm_arena *arena;
    wm_text text;
    VECTOR(struct wm_loop_outcomes) outcomes; /* for each position */
    VECTOR(struct wm_backtrack_point) choices;
    bool is_out_of_memory;
} wm_word_search;

/* Only for patterns that are part of the program: the syntax is what those use, and is not
 * checked. NULL when memory runs out. */
const wm_word_pattern *wm_compile_word_pattern(wm_arena *arena, const char *source);

/* False when memory runs out. */
bool wm_start_word_search(wm_word_search *self, wm_text text);
/* The first match at or after `from`, which is never empty. If there is none, both `start` and
 * `end` are the size of the text. False when memory runs out. */
bool wm_find_word(wm_word_search *self, size_t from, size_t *start, size_t *end);

#endif
