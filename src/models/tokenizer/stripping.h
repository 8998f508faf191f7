/* rstrip: added tokens that strip the white space after them. GGUF has no key for it, but if
 * general.name contains "Phi-3", llama.cpp sets it on all added tokens but three. */
#ifndef WM_TOKENIZER_STRIPPING_H
#define WM_TOKENIZER_STRIPPING_H

#include "tokenizer/vocabulary.h"

/* Under that rule. */
bool wm_token_has_rstrip(const wm_token *token);
/* Whether the rule is wrong for fewer tokens than no rule is, given those in `stripping`. */
bool wm_rstrip_rule_fits(const wm_vocabulary *vocabulary, const wm_name_set *stripping);
/* Adds "Phi-3" to the draft's general.name if the rule is wanted, and else rewrites it as "Phi
 * 3". */
wm_status wm_set_name_for_rstrip(const wm_vocabulary *vocabulary);
/* Whether llama.cpp would apply the rule to a GGUF with these keys and tokens. */
bool wm_name_implies_rstrip(const wm_vocabulary *vocabulary, const wm_value *metadata);

#endif
