/* What sentence-transformers does to a model's output, as tensors that llama.cpp runs. Each joins
 * the draft under a name that the family's rules take. */
#ifndef WM_GGUF_HEADS_H
#define WM_GGUF_HEADS_H

#include "family/config.h"

/* The two dense modules that llama.cpp has a place for, by their usual folders. */
extern const char *const wm_dense_folders[2];
#define WM_DENSE_WEIGHT "linear.weight"

/* Adds the weight in the folder `path`, and defines $dense_width by the first. */
wm_status wm_add_dense_module(wm_config *config, wm_catalog *draft, const char *path,
                              size_t position, wm_error *error);
/* Makes a classifier of the rows that a language model's head has for two tokens. `settings` are
 * those of a LogitScore module. */
wm_status wm_score_by_tokens(wm_config *config, wm_catalog *draft, const wm_value *settings,
                             wm_error *error);
/* Where llama.cpp takes a softmax, a lone score would always be 1. Beside a score of zero it
 * becomes its sigmoid. */
wm_status wm_pair_lone_score(wm_config *config, wm_catalog *draft, wm_error *error);

#endif
