/* Converts tokens' texts from tokenizer.json's form to GGUF's. */
#ifndef WM_TOKENIZER_SPELLING_H
#define WM_TOKENIZER_SPELLING_H

#include "tokenizer/vocabulary.h"

/* Gives a string for each token. No two are alike, since llama.cpp aborts on such a file. */
wm_status wm_tokens_to_gguf(const wm_vocabulary *vocabulary, wm_value **texts);

#endif
