/* The keys that a GGUF of each architecture must have. */
#ifndef WM_FAMILY_NEEDED_KEYS_H
#define WM_FAMILY_NEEDED_KEYS_H

#include "family/config.h"

/* For a config from a GGUF: a message that names the missing keys and the remedy; or NULL.
 * `is_to_run` adds keys that llama.cpp requires, though other keys imply them. */
wm_status wm_describe_missing_keys(const wm_config *config, bool is_to_run, const char **message,
                                   wm_error *error);

/* Ollama keeps these in the text model's file. llama.cpp loads no file that has them. */
#define WM_OLLAMA_TOWERS "v.*", "a.*", "mm.*", "mtp.*"

#endif
