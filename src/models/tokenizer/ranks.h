/* Byte-level BPE as tiktoken has it: a list of tokens and no merges. It joins whichever two
 * neighbours make the earliest token, and takes a word that is a token whole. */
#ifndef WM_TOKENIZER_RANKS_H
#define WM_TOKENIZER_RANKS_H

#include "tokenizer/reading.h"

/* Puts a token after all others. */
wm_status wm_append_ranked_token(wm_vocabulary *vocabulary, wm_text base64, wm_builder *scratch);
/* Works out the merges of the ordinary tokens, and indexes the vocabulary. */
wm_status wm_finish_ranks(wm_tokenizer_reading *self, const struct wm_splitting *splitting);

/* Leaves the algorithm unknown if the file does not begin as tiktoken's do. */
wm_status wm_read_tiktoken(wm_tokenizer_reading *self, wm_source *source);
wm_status wm_read_tekken(wm_tokenizer_reading *self, wm_source *source);
/* For a tokenizer.json that may have been made from a tekken.json beside it. */
wm_status wm_take_tekken_pattern(wm_tokenizer_reading *self);

#endif
