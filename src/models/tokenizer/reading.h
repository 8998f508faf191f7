/* The steps of wm_read_tokenizer. */
#ifndef WM_TOKENIZER_READING_H
#define WM_TOKENIZER_READING_H

#include "tokenizer/tokenizer.h"

enum {
    WM_CLASS_READS_PREFIX = 1 << 0,  /* from add_prefix_space */
    WM_CLASS_DROPS_BOS_EOS = 1 << 1, /* that tokenizer.json adds */
    WM_CLASS_MARKS_LISTED = 1 << 2 /* a token in a list of special ones is so, whatever its flag */
};

/* One of transformers' classes that build their own pipeline around the tokens of the files. */
typedef struct wm_tokenizer_class {
    const char *name;
    const char *pre;
    wm_algorithm algorithm;
    unsigned flags;
    const char *specials[WM_SPECIAL_COUNT];
} wm_tokenizer_class;

typedef struct wm_tokenizer_reading {
    const wm_tokenizer_request *request;
    wm_vocabulary *vocabulary;
    wm_catalog *draft;
    wm_error *error;
    const wm_value *config; /* tokenizer_config.json, or NULL */
    const char *config_file;
    wm_value definition; /* tokenizer.json without its tokens and merges; null if there is none */
    wm_value model;      /* its "model", likewise */
    const wm_tokenizer_class *class; /* NULL for one that takes the files as they are */
    bool ignores_merges;             /* a word that is a token is taken whole */
    bool knows_custom_code;          /* what the publisher's code adds to the ranks is built in */
    bool joins_chinese;              /* WordPiece does not make each Han character a word */
    bool omits_prefix;               /* Unigram puts no space before a word */
    bool has_no_tokens;              /* the reading failed since no file has any */
    bool normalises_spaces;          /* the leading space is added before tokens are looked for */
    wm_name_set non_special;         /* added tokens that a file marks as not special */
    bool is_null[WM_SPECIAL_COUNT];  /* a file says that there is no such token */
} wm_tokenizer_reading;

#define WM_TOKENIZER_DIAGNOSE(self, code, ...) \
    wm_catalog_diagnose((self)->draft, code, (self)->error, __VA_ARGS__)

/* Both give NULL if there is no such file. */
wm_status wm_tokenizer_file(const wm_tokenizer_reading *self, const char *name, wm_source **source);
wm_status wm_tokenizer_json(const wm_tokenizer_reading *self, const char *name,
                            const wm_value **value);
/* Sets `config` and `config_file`. */
wm_status wm_read_tokenizer_config(wm_tokenizer_reading *self);

/* The tokens, settings, added tokens and templates, before any is fitted to llama.cpp. */
wm_status wm_read_tokenizer_files(wm_tokenizer_reading *self);

/* ---- The files that hold tokens ---- */

/* *steps describes a pipeline that llama.cpp lacks, or is NULL. The algorithm of such a one is the
 * nearest, or unknown. */
wm_status wm_read_tokenizer_json(wm_tokenizer_reading *whole, wm_source *source,
                                 const char **steps);
/* Leaves the algorithm unknown if the file is not SentencePiece's. */
wm_status wm_read_piece_model(wm_vocabulary *self, wm_source *source);
/* The same, for a class that takes any such model as BPE. */
wm_status wm_read_sentencepiece(wm_vocabulary *self, wm_source *source);
wm_status wm_read_legacy_vocabulary(wm_vocabulary *self, const wm_value *metadata);
/* vocab.json with merges.txt, or vocab.txt. Leaves the algorithm unknown if they are not there. */
wm_status wm_read_plain_files(wm_tokenizer_reading *self);

/* ---- Settings, added tokens and templates ---- */

/* NULL for a generic class, or for no name. */
const wm_tokenizer_class *wm_find_tokenizer_class(const char *name);
void wm_choose_tokenizer_class(wm_tokenizer_reading *self);
/* Applies the class's settings, once the tokens are read. */
wm_status wm_apply_tokenizer_class(wm_tokenizer_reading *self);
wm_status wm_read_added_tokens(wm_tokenizer_reading *reading);
/* Makes a token special. One that is new comes last. */
wm_status wm_add_special_token(wm_vocabulary *vocabulary, wm_text text, int64_t *id);
/* The same, unless a list of added tokens says that it is not special, and the class heeds that. */
wm_status wm_add_unnamed_token(wm_tokenizer_reading *self, wm_text text);
wm_status wm_read_special_tokens(wm_tokenizer_reading *reading);
wm_status wm_read_chat_templates(wm_tokenizer_reading *self);
wm_status wm_write_chat_templates(const wm_vocabulary *self);
/* Decides which special tokens are added before and after a text. */
wm_status wm_read_post_processor(wm_tokenizer_reading *self);
/* Gives each row of the embedding a token, and leaves out the tokens that have no row. */
wm_status wm_fit_to_embedding(const wm_tokenizer_reading *self);
/* Says where llama.cpp gives other tokens than the finished vocabulary, or needs a recent build. */
wm_status wm_report_mismatches(const wm_tokenizer_reading *self);
/* Whether llama.cpp stops at it, whatever the keys say. */
bool wm_token_stops_by_text(const wm_token *token);
/* `named` is the tokenizer's own eos_token, which the post-processor's may have replaced. */
wm_status wm_assign_stop_tokens(wm_tokenizer_reading *self, int64_t named);

#endif
