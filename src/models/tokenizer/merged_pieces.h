/* llama.cpp's second way to run SentencePiece's BPE: by the merges, and not by scores. It has
 * Gemma 4's kind of tokenizer for that, and two pre-tokenizers of the kind "gpt2". Only with those
 * does it put the leading space just where transformers' Metaspace step does. */
#ifndef WM_TOKENIZER_MERGED_PIECES_H
#define WM_TOKENIZER_MERGED_PIECES_H

#include "tokenizer/reading.h"

#define WM_MERGED_PIECES "gemma4"
/* Leaves the leading space to the key metaspace.prepend_scheme. */
#define WM_WHOLE_LINES "sarvam-moe"
/* Puts a space before each line, and splits at spaces. */
#define WM_MARKED_WORDS "mmbert"

/* Whether prompts have added tokens, after which the tokenizer puts no space although it puts one
 * before a text. */
bool wm_space_after_tokens_matters(const wm_vocabulary *vocabulary);
/* Takes that way if it suits the tokenizer, which is otherwise complete. */
wm_status wm_try_merged_pieces(const wm_tokenizer_reading *self);
/* Gives the markup of a chat that type: llama.cpp wants it printed, and transformers special. */
void wm_retype_chat_markup(wm_vocabulary *vocabulary, wm_token_type type);

#endif
