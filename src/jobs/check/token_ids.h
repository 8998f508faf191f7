/* Tells whether models share a tokenizer, by the ids that they give to one text. */
#ifndef WM_CHECK_TOKEN_IDS_H
#define WM_CHECK_TOKEN_IDS_H

#include "tokenizer/encoder.h"

/* Gives NULL if the model has no tokenizer that can be run. */
wm_status wm_find_encoder(const wm_model *model, wm_arena *arena, const wm_encoder **encoder,
                          wm_error *error);
/* Gives no ids for such a model. Only the ids go into `arena`. */
wm_status wm_try_to_encode(const wm_model *model, wm_text text, wm_arena *arena, wm_token_ids *ids,
                           wm_error *error);
/* Whether `other` has three quarters of the ids, in any order. A GGUF may cut a few words otherwise
 * than its source does. */
wm_status wm_ids_agree(const wm_token_ids *ids, const wm_token_ids *other, size_t vocab_size,
                       wm_arena *arena, bool *agree, wm_error *error);

#endif
