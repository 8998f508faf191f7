/* What transformers and its kin usually call a model's parts, and which models they treat
 * specially. Unlike a family's rules, these apply to any model. */
#ifndef WM_FAMILY_CONVENTIONS_H
#define WM_FAMILY_CONVENTIONS_H

#include "catalog/catalog.h"

/* Globs. */
extern const char *const wm_embedding_names[];
extern const char *const wm_head_names[];
/* All the tensors that only predict tokens, as at the top of a model. */
extern const char *const wm_head_modules[];
/* Buffers that some checkpoints store. */
extern const char *const wm_recomputed_tensors[];

/* The name of a vision tower's layers, as a suffix, and the same for its rotary embedding. Where
 * transformers has renamed that, each name has a row. The last row is empty. */
extern const wm_pair wm_tower_rotary_modules[];

#define WM_USUAL_HEAD "lm_head"
/* T5 and BART store one embedding, which their encoder and their decoder both have. */
#define WM_SHARED_EMBEDDING "shared.weight"
#define WM_ENCODER_EMBEDDING "encoder.embed_tokens"
#define WM_DECODER_EMBEDDING "decoder.embed_tokens"
/* BART and its kin keep this beside their head. */
#define WM_LOGITS_BIAS "final_logits_bias"
/* wav2vec2 makes the second for training, beside the first. Checkpoints may lack it. */
#define WM_FEATURE_PROJECTION "feature_projection"
#define WM_MASK_EMBEDDING "masked_spec_embed"
/* A language model with RoPE has this beside its layers. */
#define WM_ROTARY_MODULE "rotary_emb"

/* The outermost module that has the head in it. */
const char *wm_head_module(const wm_catalog *catalog);
/* The start of a name that a class replaces as it loads, and its replacement; or NULL. */
const wm_pair *wm_loading_rename(const char *class, const char *name);
/* Whether transformers builds that module outside the base model. */
bool wm_is_outside_base(wm_text module);
/* Whether a language model's settings mention RoPE, for one whose family has no rules. */
bool wm_mentions_rope(const wm_value *settings);

/* Whether transformers heeds a tokenizer's fix_mistral_regex for this model_type. */
bool wm_heeds_mistral_regex(const char *model_type);

/* Whether the last segment of a name is that of one of transformers' fused expert tensors. */
bool wm_is_expert_stack(const char *parameter);
/* Whether Unsloth's forward pass grouped a LoRA's columns by expert for this model_type, in the
 * releases that did not yet record it. */
bool wm_unsloth_grouped_experts(const char *model_type);
/* Mixtral-style modules store gate_proj, down_proj and up_proj as w1, w2 and w3. Any other matrix
 * keeps its name. */
const char *wm_expert_matrix_name(const char *module, const char *matrix);

/* Whether a model's `encoder.layer_norm` comes before its layers, as in wav2vec2. */
bool wm_is_early_norm(const wm_value *config, const char *name);
/* Whether the second stack's first layer runs before the first's, as in a UNet's middle block. */
bool wm_stacks_alternate(const char *stack, const char *next);

#endif
