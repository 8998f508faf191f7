/* llama.cpp's second way to run SentencePiece's BPE: by the merges, and not by scores. Its keys
 * call that kind of tokenizer "gemma4". */
#ifndef WM_TOKENIZER_MERGED_PIECES_H
#define WM_TOKENIZER_MERGED_PIECES_H

#include "tokenizer/reading.h"

#define WM_MERGED_PIECES "gemma4"

/* Takes that way if it suits the tokenizer, which is otherwise complete. */
wm_status wm_try_merged_pieces(const wm_tokenizer_reading *self);
/* Gives the markup of a chat that type: llama.cpp wants it printed, and transformers special. */
void wm_retype_chat_markup(wm_vocabulary *vocabulary, wm_token_type type);

#endif
