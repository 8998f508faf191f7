/* tiktoken's byte-level BPE: a ranked list of tokens and no merges. It merges the adjacent pair
 * that gives the lowest rank, and takes a word that is a token whole. */
#ifndef WM_TOKENIZER_RANKS_H
#define WM_TOKENIZER_RANKS_H

#include "tokenizer/reading.h"

wm_status wm_append_ranked_token(wm_vocabulary *vocabulary, wm_text base64, wm_builder *scratch);
/* Derives the merges of the ordinary tokens, and indexes the vocabulary. */
wm_status wm_finish_ranks(wm_tokenizer_reading *self, const struct wm_pre_tokenizer *pre);

/* Leaves the algorithm unknown if the file does not begin as tiktoken's do. */
wm_status wm_read_tiktoken(wm_tokenizer_reading *self, wm_source *source);
wm_status wm_read_tekken(wm_tokenizer_reading *self, wm_source *source);
/* For a tokenizer.json that may have been made from a tekken.json beside it. */
wm_status wm_take_tekken_pattern(wm_tokenizer_reading *self);

#endif
