/* Added tokens that take in the white space after them. GGUF has no key for that, but llama.cpp
 * applies Phi-3's rule to any model whose name has that word: all added tokens do, but for three.
 */
#ifndef WM_TOKENIZER_STRIPPING_H
#define WM_TOKENIZER_STRIPPING_H

#include "tokenizer/vocabulary.h"

/* Under that rule. */
bool wm_token_strips(const wm_token *token);
/* Whether the rule is wrong for fewer tokens than no rule is, given those in `stripping`. */
bool wm_stripping_fits(const wm_vocabulary *vocabulary, const wm_name_set *stripping);
/* Puts the word in the name of the vocabulary's draft if the rule is wanted, and else breaks it up.
 */
wm_status wm_name_for_stripping(const wm_vocabulary *vocabulary);
/* Whether llama.cpp would apply the rule to a GGUF with these keys and tokens. */
bool wm_name_asks_stripping(const wm_vocabulary *vocabulary, const wm_value *metadata);

#endif
