/* The way back: a GGUF as the folder that transformers loads. */
#ifndef WM_GGUF_BACK_H
#define WM_GGUF_BACK_H

#include "catalog/catalog.h"

typedef struct wm_made_file {
    const char *name; /* in the folder */
    wm_builder text;
    wm_tensor *tensor; /* instead, for a safetensors file */
} wm_made_file;

typedef VECTOR(wm_made_file) wm_made_files;

typedef struct wm_way_back {
    wm_catalog *draft;    /* indexed, with the GGUF's tensors and keys */
    const char *dtype;    /* for config.json, as torch calls it */
    bool skips_tokenizer; /* since its files come from elsewhere */
    wm_made_files *files;
    wm_error *error;
} wm_way_back;

/* Gives the draft transformers' tensors, and appends the files that go beside them. */
wm_status wm_translate_back(const wm_way_back *request);

#endif
