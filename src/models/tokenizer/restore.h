/* Converts a GGUF's tokenizer keys to the files that transformers loads. The whole pipeline goes
 * into tokenizer.json, which the generic class runs unchanged. */
#ifndef WM_TOKENIZER_RESTORE_H
#define WM_TOKENIZER_RESTORE_H

#include "tokenizer/vocabulary.h"

/* `vocabulary` is fresh from wm_vocabulary_init. Its algorithm stays unknown if the keys have no
 * tokenizer. Of its specials, some may be tokens of ordinary text. */
wm_status wm_read_tokenizer_keys(wm_vocabulary *vocabulary, const wm_value *metadata);
/* Reads only the special tokens' ids, for a tokenizer that comes from elsewhere. */
void wm_read_special_ids(wm_vocabulary *vocabulary, const wm_value *metadata);
wm_status wm_write_tokenizer_json(const wm_vocabulary *vocabulary, wm_builder *out);
/* Appends the settings of tokenizer_config.json. `forced_class` is NULL, or the class that
 * transformers uses for this model whatever the settings name. */
wm_status wm_tokenizer_settings(const wm_vocabulary *vocabulary, const char *forced_class,
                                wm_members *settings);
/* llama.cpp's stop tokens, as an eos_token_id: null, an id, or a list of them. */
wm_status wm_list_stop_tokens(const wm_vocabulary *vocabulary, wm_value *ids);

/* ---- Steps of wm_read_tokenizer_keys ---- */

/* Converts the tokens' texts, drops trailing padding tokens, and indexes the rest. */
wm_status wm_tokens_from_gguf(wm_vocabulary *vocabulary);
/* `listed` is the GGUF's array. */
wm_status wm_merges_from_list(wm_vocabulary *vocabulary, const wm_value *listed);
wm_status wm_merges_from_scores(wm_vocabulary *vocabulary);

/* The two sides of a merge. The right one is empty if the merge has no space. */
void wm_split_merge(const wm_value *merge, wm_text *left, wm_text *right);

#endif
