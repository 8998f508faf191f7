/* Reads and writes tokenizers: from their own files to GGUF's keys, and back.
 *
 * A tokenizer is spread over as many as eight files, which tools leave stale and people edit. They
 * are read as transformers reads them. Where they disagree, or llama.cpp cannot do as they say,
 * the draft gets a diagnostic. */
#ifndef WM_TOKENIZER_TOKENIZER_H
#define WM_TOKENIZER_TOKENIZER_H

#include "tokenizer/vocabulary.h"

/* What a model knows of its tokenizer. Any pointer but `place` may be NULL. */
typedef struct wm_tokenizer_request {
    const wm_settings *place; /* whose folder has the files */
    const wm_value *legacy;   /* instead: the metadata of a legacy GGML file */
    bool is_from_meta;        /* Meta's downloads keep one tokenizer above the models' folders */
    const char *usual_class;  /* in transformers, unless the files name another */
    bool insists;             /* on that class, even if they name another */
    bool prefers_merges;      /* to scores, for SentencePiece's BPE */
    const wm_value *config;   /* the model's */
    const wm_value *stops;    /* an id or a list of them: transformers' stop tokens */
    const char *stops_file;   /* NULL if the model generates no text */
    bool continues_text;      /* a causal LM, not an embedding model or a reranker */
    uint64_t rows;            /* of the embedding, or 0 if that is not known */
} wm_tokenizer_request;

/* A setting such as eos_token_id. A wrapper's config may leave it to its text_config. */
const wm_value *wm_find_token_setting(const wm_value *config, const char *name);
/* `vocabulary` is fresh from wm_vocabulary_init. */
wm_status wm_read_tokenizer(wm_vocabulary *vocabulary, const wm_tokenizer_request *request);
/* Adds the keys to the vocabulary's draft. */
wm_status wm_write_tokenizer_keys(const wm_vocabulary *vocabulary);
/* Replaces a draft's keys for chat templates, if the folder has any template. */
wm_status wm_replace_chat_templates(wm_catalog *draft, const wm_settings *place, wm_error *error);

#endif
