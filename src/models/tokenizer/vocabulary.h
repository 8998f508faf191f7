/* A tokenizer, in the terms that its own files and GGUF's keys have in common. */
#ifndef WM_TOKENIZER_VOCABULARY_H
#define WM_TOKENIZER_VOCABULARY_H

#include "catalog/catalog.h"

#define WM_TEMPLATE_KEY "tokenizer.chat_template"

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
    /* Two more tokens at which generation stops. */
    WM_SPECIAL_EOT,
    WM_SPECIAL_EOM,
    WM_SPECIAL_COUNT
} wm_special;

typedef struct wm_special_names {
    const char *name;    /* in tokenizer_config.json, or NULL */
    const char *setting; /* in config.json, or NULL */
    const char *key;     /* in GGUF */
} wm_special_names;

extern const wm_special_names wm_specials[WM_SPECIAL_COUNT];

typedef enum wm_algorithm {
    WM_ALGORITHM_UNKNOWN,
    WM_ALGORITHM_SENTENCEPIECE, /* BPE on characters, with a mark for the space */
    WM_ALGORITHM_BYTE_LEVEL,    /* BPE on the bytes of words */
    WM_ALGORITHM_WORD_PIECE,
    WM_ALGORITHM_UNIGRAM,
    WM_ALGORITHM_COUNT
} wm_algorithm;

/* Where a space is put before the text. */
typedef enum wm_prefix {
    WM_PREFIX_NEVER,
    WM_PREFIX_FIRST,  /* at the very start */
    WM_PREFIX_ALWAYS, /* also after each added token */
    WM_PREFIX_COUNT
} wm_prefix;

/* As tokenizer.json and GGUF call them. */
extern const char *const wm_prepend_schemes[WM_PREFIX_COUNT];

/* How SentencePiece writes a space. */
#define WM_SPACE_MARK "\xE2\x96\x81"

#define WM_NO_TOKEN ((int64_t)-1)

typedef struct wm_token {
    wm_text text; /* terminated, and written as in tokenizer.json */
    float score;
    wm_token_type type;
} wm_token;

/* It must not be moved, since its index points to it. */
typedef struct wm_vocabulary {
    wm_catalog *draft; /* for its arena, limits and diagnostics */
    wm_error *error;
    const char *file; /* the tokens' source */
    wm_algorithm algorithm;
    const char *unknown_steps; /* of a tokenizer that this only approximates; otherwise NULL */
    const struct wm_pre_tokenizer *pre; /* of a byte-level one */
    wm_prefix prefix;
    bool runs_merges;      /* of SentencePiece's BPE: llama.cpp is to use those, not the scores */
    bool splits_at_spaces; /* of SentencePiece's BPE */
    bool strips_spaces;    /* after added tokens, by the rule of stripping.h */
    bool keeps_case;       /* of WordPiece */
    bool keeps_accents;    /* of WordPiece */
    bool is_nfc;           /* normalises text to NFC */
    bool cleans_spaces;    /* before punctuation, in decoding */
    bool removes_extra_spaces;          /* of Unigram */
    wm_text charsmap;                   /* of Unigram: SentencePiece's compiled normaliser */
    VECTOR(wm_token) tokens;            /* by id */
    wm_table ids;                       /* filled by wm_vocabulary_index */
    VECTOR(wm_value) merges;            /* "left right" */
    int64_t specials[WM_SPECIAL_COUNT]; /* ids, or WM_NO_TOKEN */
    VECTOR(wm_value) more_stops;        /* ids that a GGUF lists beside those */
    bool adds_bos;
    bool adds_eos;
    bool adds_separator;  /* between the texts of a pair, after the first one's end */
    wm_members templates; /* for chat, by name; one may be called "default" */
} wm_vocabulary;

#define WM_DEFAULT_TEMPLATE "default"

void wm_vocabulary_init(wm_vocabulary *self, wm_catalog *draft, wm_error *error);
/* The text is copied. Once the vocabulary is indexed, this keeps it so. */
wm_status wm_vocabulary_set(wm_vocabulary *self, uint64_t id, wm_token token);
/* The same, with each `old` in the text replaced. */
wm_status wm_vocabulary_set_replacing(wm_vocabulary *self, uint64_t id, wm_token token,
                                      const char *old, const char *new);
wm_status wm_vocabulary_add_merge(wm_vocabulary *self, wm_text left, wm_text right);
wm_status wm_vocabulary_index(wm_vocabulary *self);
/* In an indexed vocabulary. WM_NO_TOKEN if there is no such token. */
int64_t wm_vocabulary_find(const wm_vocabulary *self, wm_text text);
/* NULL if the id has no token. */
const wm_token *wm_vocabulary_token(const wm_vocabulary *self, int64_t id);

/* GPT-2's spelling of a byte: a printable one is itself, and the others follow from U+0100 on. */
static inline uint32_t wm_byte_to_unicode(uint8_t byte)
{
    if (byte <= ' ') {
        return 0x100U + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121U + byte - 0x7F;
    }
    return byte == 0xAD ? 0x143 : byte;
}

bool wm_templates_mention(const wm_vocabulary *self, const char *text);

/* Whether it is spelled as <|name|>, with ASCII or full-width bars. */
bool wm_token_has_bars(const wm_token *token);

/* Whether it is matched whole, before the text is split. */
static inline bool wm_token_is_added(const wm_token *token)
{
    return token->type >= WM_TOKEN_UNKNOWN && token->type <= WM_TOKEN_USER;
}

/* A terminated copy with each `old` replaced. Its data is NULL when memory runs out. */
wm_text wm_text_replacing(wm_arena *arena, wm_text text, const char *old, const char *new);

#endif
