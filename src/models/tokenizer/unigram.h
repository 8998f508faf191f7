/* The steps of reading a Unigram tokenizer. */
#ifndef WM_TOKENIZER_UNIGRAM_H
#define WM_TOKENIZER_UNIGRAM_H

#include "syntax/json.h"
#include "tokenizer/reading.h"

wm_status wm_read_scored_tokens(wm_vocabulary *vocabulary, wm_json *json);
/* Leaves the algorithm unknown if llama.cpp has no such pipeline. */
wm_status wm_recognise_unigram(wm_tokenizer_reading *self, const wm_value *model,
                               const char *steps);
/* Reads the class's SentencePiece model. Leaves the algorithm unknown if there is none. */
wm_status wm_read_unigram_model(wm_tokenizer_reading *self);
/* Applies the class's settings, and reports where llama.cpp differs. */
wm_status wm_finish_unigram(wm_tokenizer_reading *self);

#endif
