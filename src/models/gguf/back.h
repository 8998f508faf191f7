/* Converts a GGUF to a folder that transformers loads. */
#ifndef WM_GGUF_BACK_H
#define WM_GGUF_BACK_H

#include "catalog/catalog.h"

typedef struct wm_generated_file {
    const char *name; /* in the folder */
    wm_builder text;
    wm_tensor *tensor; /* instead, for a safetensors file */
} wm_generated_file;

typedef VECTOR(wm_generated_file) wm_generated_files;

typedef struct wm_reverse_translation {
    wm_catalog *draft;    /* indexed, with the GGUF's tensors and keys */
    const char *dtype;    /* for config.json, as torch calls it */
    bool skips_tokenizer; /* because its files are copied from elsewhere */
    wm_generated_files *files;
    wm_error *error;
} wm_reverse_translation;

/* Replaces the draft's tensors with transformers', and appends the sidecar files. */
wm_status wm_translate_back(const wm_reverse_translation *request);

#endif
