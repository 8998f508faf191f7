/* llama.cpp's built-in pre-tokenizers for byte-level BPE. tokenizer.ggml.pre names one, and a wrong
 * name gives wrong tokens without any error. */
#ifndef WM_TOKENIZER_PRE_TOKENIZER_H
#define WM_TOKENIZER_PRE_TOKENIZER_H

#include "tokenizer/reading.h"

enum {
    WM_PRE_IGNORES_MERGES = 1 << 0,    /* a word that is a token is taken whole */
    WM_PRE_EACH_DIGIT = 1 << 1,        /* after the patterns */
    WM_PRE_NFC = 1 << 2,               /* llama.cpp assumes that its input is NFC already */
    WM_PRE_HF_IGNORES_MERGES = 1 << 3, /* transformers does, and llama.cpp does not */
    WM_PRE_IS_RECENT = 1 << 4,         /* older builds refuse the name */
    WM_PRE_CUT_AT_MARKS = 1 << 5,      /* llama.cpp ends a word at a combining mark */
    WM_PRE_ONCE_CUT_AT_MARKS = 1 << 6  /* older builds do */
};

typedef struct wm_pre_tokenizer {
    const char *name;
    unsigned flags;
    const char *patterns[5]; /* applied in turn; with none, ByteLevel uses its own */
} wm_pre_tokenizer;

/* It ends with a row that has no name. */
extern const wm_pre_tokenizer wm_pre_tokenizers[];

/* By any of llama.cpp's names for it. NULL if it is unknown. */
const wm_pre_tokenizer *wm_find_pre_tokenizer(const char *name);
/* Whether it is the one named, perhaps with digits split off first. */
bool wm_pre_tokenizer_refines(const wm_pre_tokenizer *pre, const char *name);
/* The first that splits alike, and differs in whether it ignores merges. NULL if there is none. */
const wm_pre_tokenizer *wm_find_counterpart(const wm_pre_tokenizer *pre);
/* Writes the "pre_tokenizer" of a tokenizer.json. */
void wm_write_pre_tokenizer(wm_builder *out, const wm_pre_tokenizer *pre);

/* Recognises a tokenizer.json by its definition. *steps is as for wm_read_tokenizer_json. `model`
 * lacks the tokens and the merges. */
wm_status wm_recognise_tokenizer(wm_tokenizer_reading *self, const wm_value *model,
                                 const char **steps);
wm_status wm_diagnose_unknown_pre(const wm_tokenizer_reading *self, const char *file,
                                  const char *steps);
/* If llama.cpp and the tokenizer disagree on ignore_merges, and that changes any token, switches to
 * the pre-tokenizer's counterpart or warns. */
wm_status wm_check_ignore_merges(const wm_tokenizer_reading *self);

#endif
