/* Encodes text as token ids, as transformers does. An encoder never changes once it is made, so
 * threads may share it. With a given tokenizer, any text of n bytes takes O(n log n) time. */
#ifndef WM_TOKENIZER_ENCODER_H
#define WM_TOKENIZER_ENCODER_H

#include "tokenizer/tokenizer.h"

typedef struct wm_encoder wm_encoder;
typedef VECTOR(int32_t) wm_token_ids;

/* Both allocate in the draft's arena. The draft is for this call alone: what it is told of
 * llama.cpp does not bear on the encoder. */
wm_status wm_encoder_from_files(wm_catalog *draft, const wm_tokenizer_request *request,
                                const wm_encoder **encoder, wm_error *error);
wm_status wm_encoder_from_keys(wm_catalog *draft, const wm_value *metadata,
                               const wm_encoder **encoder, wm_error *error);

/* Appends the ids of valid UTF-8 text, with no BOS or EOS added. They are the tokenizer's, so the
 * caller checks that the embedding has a row for each. */
wm_status wm_encode_text(const wm_encoder *self, wm_text text, wm_arena *arena, wm_token_ids *ids,
                         wm_error *error);
/* The token that transformers puts before a text, or -1. */
int32_t wm_encoder_first_token(const wm_encoder *self);
/* The token of an id, or NULL past the last. */
const wm_token *wm_encoder_token(const wm_encoder *self, size_t id);
/* The tokenizer's chat templates, by name. */
const wm_members *wm_encoder_templates(const wm_encoder *self);

#endif
