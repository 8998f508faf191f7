/* The ways of splitting text into words that llama.cpp has built in for byte-level BPE. Each has a
 * name there, and a wrong name gives wrong tokens without any error. */
#ifndef WM_TOKENIZER_PRE_TOKENIZER_H
#define WM_TOKENIZER_PRE_TOKENIZER_H

#include "tokenizer/reading.h"

enum {
    WM_SPLITTING_IGNORES_MERGES = 1 << 0, /* a word that is a token is taken whole */
    WM_SPLITTING_EACH_DIGIT = 1 << 1,     /* after the patterns */
    WM_SPLITTING_COMPOSES = 1 << 2,       /* to NFC; llama.cpp takes its input to be so already */
    WM_SPLITTING_OWNER_IGNORES_MERGES = 1 << 3, /* its models' tokenizers do, and llama.cpp not */
    WM_SPLITTING_IS_RECENT = 1 << 4,            /* older builds refuse the name */
    WM_SPLITTING_CUT_AT_MARKS = 1 << 5,         /* llama.cpp ends a word at a combining mark */
    WM_SPLITTING_ONCE_CUT_AT_MARKS = 1 << 6     /* older builds do */
};

typedef struct wm_splitting {
    const char *name;
    unsigned flags;
    const char *patterns[5]; /* applied in turn; with none, ByteLevel uses its own */
} wm_splitting;

/* It ends with a row that has no name. */
extern const wm_splitting wm_splittings[];

/* By any of llama.cpp's names for it. NULL if it is unknown. */
const wm_splitting *wm_find_splitting(const char *name);
/* Whether it is the one named, perhaps with digits set apart first. */
bool wm_splitting_refines(const wm_splitting *splitting, const char *name);
/* The first that splits alike, and differs in whether it ignores merges. NULL if there is none. */
const wm_splitting *wm_find_counterpart(const wm_splitting *splitting);
/* Writes the "pre_tokenizer" of a tokenizer.json. */
void wm_write_pre_tokenizer(wm_builder *out, const wm_splitting *splitting);

/* Recognises a tokenizer.json by its definition. *steps is as for wm_read_tokenizer_json. `model`
 * lacks the tokens and the merges. */
wm_status wm_recognise_tokenizer(wm_tokenizer_reading *self, const wm_value *model,
                                 const char **steps);
wm_status wm_diagnose_unknown_splitting(const wm_tokenizer_reading *self, const char *file,
                                        const char *steps);
/* If llama.cpp and the tokenizer disagree on ignoring merges, and that matters, takes the
 * splitting's counterpart or warns. */
wm_status wm_settle_whole_words(const wm_tokenizer_reading *self);

#endif
