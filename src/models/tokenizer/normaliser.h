/* The steps that change a text before it is split, as transformers' normalizers do. */
#ifndef WM_TOKENIZER_NORMALISER_H
#define WM_TOKENIZER_NORMALISER_H

#include "base/unicode.h"

typedef enum wm_normaliser_kind {
    WM_NORMALISE_NFD,
    WM_NORMALISE_NFC,
    WM_NORMALISE_NFKC,
    WM_NORMALISE_CLEAN,        /* drops control characters, and makes all white space spaces */
    WM_NORMALISE_PAD_CHINESE,  /* puts spaces around each Chinese character */
    WM_NORMALISE_DROP_ACCENTS, /* of a decomposed text */
    WM_NORMALISE_LOWER_CASE,
    WM_NORMALISE_STRIP_LEFT,
    WM_NORMALISE_STRIP_RIGHT,
    /* These have a `text`. */
    WM_NORMALISE_PREPEND,
    WM_NORMALISE_REPLACE_SPACES,     /* each one */
    WM_NORMALISE_REPLACE_RUNS,       /* of two or more spaces */
    WM_NORMALISE_REPLACE_FIRST_MARK, /* SentencePiece's mark, if the text begins with one */
    WM_NORMALISE_CHARSMAP            /* SentencePiece's compiled table */
} wm_normaliser_kind;

typedef struct wm_normaliser {
    wm_normaliser_kind kind;
    wm_text text;
} wm_normaliser;

/* Appends the normalised text. */
void wm_apply_normaliser(const wm_normaliser *self, wm_text text, wm_builder *out);

/* A charsmap must pass this before it is applied. */
bool wm_charsmap_is_sound(wm_text charsmap);

#endif
