/* llama.cpp can also run SentencePiece BPE by merges instead of scores: as the tokenizer model
 * "gemma4", or as "gpt2" with one of two pre-tokenizers. Only then does it add the leading space
 * exactly where transformers' Metaspace does. */
#ifndef WM_TOKENIZER_MERGED_PIECES_H
#define WM_TOKENIZER_MERGED_PIECES_H

#include "tokenizer/reading.h"

#define WM_GEMMA4_MODEL "gemma4"
/* Leaves the leading space to the key metaspace.prepend_scheme. */
#define WM_PRE_SARVAM "sarvam-moe"
/* Puts a space before each line, and splits at spaces. */
#define WM_PRE_MMBERT "mmbert"

/* Whether prompts contain added tokens, and the tokenizer adds a space only at the start of a
 * text. */
bool wm_space_after_tokens_matters(const wm_vocabulary *vocabulary);
/* Switches a finished tokenizer to merges, if that suits it. */
wm_status wm_try_spm_merges(const wm_tokenizer_reading *self);
/* Sets the type of chat markup tokens: user-defined for llama.cpp, special for transformers. */
void wm_retype_chat_markup(wm_vocabulary *vocabulary, wm_token_type type);

#endif
