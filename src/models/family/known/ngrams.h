/* Qwen4-Exp's embeddings of n-grams, which it calls PLE. */
#ifndef WM_FAMILY_KNOWN_NGRAMS_H
#define WM_FAMILY_KNOWN_NGRAMS_H

#include "family/known/hybrid.h"

/* Goes after the traits that give the layers their mixers. */
extern const wm_trait wm_ngrams;
extern const wm_rule wm_ngram_rules[];
bool wm_has_ngrams(const wm_scope *at);

#define STREAMS "hc_count * hidden_size"

#endif
