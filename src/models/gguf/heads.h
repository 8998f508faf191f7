/* sentence-transformers' Dense and LogitScore modules, as tensors that llama.cpp runs. Each is
 * added to the draft under a name that the family's rules match. */
#ifndef WM_GGUF_HEADS_H
#define WM_GGUF_HEADS_H

#include "family/config.h"

/* The two dense modules that llama.cpp has a place for, by their usual folders. */
extern const char *const wm_dense_folders[2];
#define WM_DENSE_WEIGHT "linear.weight"

/* Adds the weight in the folder `path`. The first module also sets $dense_width. */
wm_status wm_add_dense_module(wm_config *config, wm_catalog *draft, const char *path,
                              size_t position, wm_error *error);
/* Builds a classifier from the LM head's rows for the true and false tokens. `settings` are those
 * of a LogitScore module. */
wm_status wm_score_by_tokens(wm_config *config, wm_catalog *draft, const wm_value *settings,
                             wm_error *error);
/* llama.cpp's softmax of a single logit is always 1. This adds a zero logit, which makes the
 * softmax a sigmoid. */
wm_status wm_add_zero_logit(wm_config *config, wm_catalog *draft, wm_error *error);

#endif
