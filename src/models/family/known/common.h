/* The traits and rules that many families have. */
#ifndef WM_FAMILY_KNOWN_COMMON_H
#define WM_FAMILY_KNOWN_COMMON_H

#include "family/known/notation.h"

/* ---- Traits. A family's keys are written in the order of its traits. ---- */

/* Layers, context, widths and heads. */
extern const wm_trait wm_sizes;
/* num_key_value_heads, head_dim and is_causal. */
extern const wm_trait wm_gqa;
/* is_causal alone. */
extern const wm_trait wm_causal;
extern const wm_trait wm_rms_norm;
extern const wm_trait wm_layer_norm;
/* RoPE over all of each head, or over the fraction that partial_rotary_factor gives. */
extern const wm_trait wm_rope;
extern const wm_trait wm_partial_rope;
/* RoPE scaling: linear, YaRN, and dynamic up to the length where it takes effect. Any other kind is
 * refused unless another trait supports it. */
extern const wm_trait wm_rope_scaling;
extern const wm_trait wm_llama3_rope;
/* In place of those, with a base for each type of layer. The family gives global_head_dim. */
extern const wm_trait wm_proportional_rope;
/* For learned position embeddings, which have this shape and step. */
extern const wm_trait wm_learned_positions;
#define POSITIONS_SHAPE "max_position_embeddings, hidden_size"
#define USED_POSITIONS TAKE(0, "first_position", "context_length")
/* For a head: tie_word_embeddings. */
extern const wm_trait wm_head;
/* Goes after wm_head, where the head is WM_RULE_ALWAYS_TIED. */
extern const wm_trait wm_tied_head;
/* llama.cpp assumes that num_attention_heads * head_dim == hidden_size. */
extern const wm_trait wm_square_attention;
/* For an architecture that b9222 lacks. */
extern const wm_trait wm_newer_architecture;
extern const wm_trait wm_vocabulary_key;
extern const wm_trait wm_silu;
extern const wm_trait wm_attention_bias;
extern const wm_trait wm_mlp_bias;
/* num_local_experts and num_experts_per_tok. */
extern const wm_trait wm_experts;
/* sliding_window and layer_types, with no key. */
extern const wm_trait wm_window;
/* Goes after wm_window, where every layer has a window in transformers and none in llama.cpp. */
extern const wm_trait wm_unsupported_window;
/* As wm_window, where the last layer of each period has full attention. The period is
 * sliding_window_pattern, or where transformers has no such setting the family's layer_period. */
extern const wm_trait wm_periodic_window;

#define ROTARY_DECODER \
    &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_rope, &wm_vocabulary_key, &wm_head

/* ---- For the families' own traits ---- */

/* Keys that may have an item for each layer. */
#define WINDOW_PATTERN "attention.sliding_window_pattern"
#define KV_HEADS "attention.head_count_kv"
#define WIDTHS "feed_forward_length"

/* What an item of layer_types means. */
typedef struct wm_layer_type {
    const char *name;
    wm_mixer mixer;
    wm_mask mask;
} wm_layer_type;

#define LAYER_TYPES(...) ((const wm_layer_type[]){__VA_ARGS__, {0}})
/* "sliding_attention" and "full_attention". */
extern const wm_layer_type wm_window_types[];

/* Gives the layers the mixers and masks that layer_types names, if the config has it. */
void wm_read_layer_types(wm_config *config, const wm_layer_type *types);
/* The same, and finds the period. Without layer_types, the last layer of each `period` has full
 * attention, and the others are of types[0]. */
void wm_read_periodic_layers(wm_config *config, const wm_layer_type *types, uint32_t period);
/* From a GGUF's key with a number or a flag for each layer. */
void wm_recover_layer_types(wm_config *config, const char *key, const char *if_set,
                            const char *if_zero);
/* `types` names those that are known, as in "conv and full_attention". */
void wm_require_layer_types(wm_checker *check, const char *types);
bool wm_is_unknown_layer(const wm_scope *at);
/* Layers that truncation has dropped count too. */
bool wm_some_slide(const wm_hparams *hp);
void wm_check_window_types(wm_checker *check, const wm_hparams *hp);
/* Limits the context if any layer has a window, where llama.cpp has none. */
void wm_limit_to_window(wm_checker *check, const wm_hparams *hp);
/* Every build of llama.cpp reads a period. Without one, the key is a list. */
void wm_put_window_pattern(wm_key_writer *keys, const wm_hparams *hp);

/* Whether a layer is as llama.cpp assumes, where every fourth has no RoPE. */
bool wm_skips_rope_if_fourth(const wm_scope *at);
wm_rope_scaling_kind wm_rope_scaling_of(const wm_config *config);
/* YaRN's scale for a factor of the context and a multiplier of its log. */
double wm_yarn_mscale(double factor, double multiplier);
/* Whether YaRN's attention factor can be written as llama.cpp's log multiplier. */
bool wm_has_log_multiplier(const wm_scope *at);
void wm_read_rope_sections(wm_config *config, const wm_value *sections);
void wm_put_rope_sections(wm_key_writer *keys, const wm_hparams *hp);

void wm_recover_token_types(wm_config *config);
void wm_check_whole_heads(wm_checker *check, const wm_hparams *hp);
bool wm_has_experts(const wm_scope *at);
bool wm_is_dense(const wm_scope *at);
bool wm_is_sparse(const wm_scope *at);
bool wm_has_dense_module(const wm_scope *at);
bool wm_has_own_kv(const wm_scope *at);
uint32_t wm_kv_heads_of(const wm_scope *at);
uint32_t wm_intermediate_size_of(const wm_scope *at);

/* ---- Rules, under the names of transformers' Llama ---- */

#define QUERY_SHAPE "num_attention_heads * head_dim, hidden_size"
#define KEY_SHAPE "num_key_value_heads * head_dim, hidden_size"
#define OUTPUT_SHAPE "hidden_size, num_attention_heads * head_dim"

extern const wm_rule wm_embedding_rules[];
extern const wm_rule wm_norm_rules[]; /* before the attention, and before the feed-forward */
extern const wm_rule wm_output_norm_rules[]; /* after each of them */
extern const wm_rule wm_qkv_rules[];
extern const wm_rule wm_interleaved_qkv_rules[];
extern const wm_rule wm_qk_norm_rules[]; /* QK norm, for each head */
extern const wm_rule wm_attention_output_rules[];
extern const wm_rule wm_gated_mlp_rules[];
extern const wm_rule wm_expert_rules[]; /* with their router */
/* The same, where transformers loads them only stacked. */
extern const wm_rule wm_stacked_expert_rules[];
extern const wm_rule wm_mixtral_expert_rules[];
/* Variants for the experts of a module: each apart, as quantisers store them; and stacked, as
 * transformers 5 holds them in memory. */
#define EXPERTS_APART(module, size)                                                        \
    {"layers.#." module ".@.gate_proj.*", "blk.#.ffn_gate_exps.*", size ", hidden_size",   \
     NULL, WM_RULE_VARIANT},                                                               \
    {"layers.#." module ".@.up_proj.*", "blk.#.ffn_up_exps.*", size ", hidden_size", NULL, \
     WM_RULE_VARIANT},                                                                     \
    {"layers.#." module ".@.down_proj.*", "blk.#.ffn_down_exps.*", "hidden_size, " size,   \
     NULL, WM_RULE_VARIANT}
#define EXPERTS_STACKED(module, size) STACKED_EXPERTS(module, size, WM_RULE_VARIANT)
#define STACKED_EXPERTS(module, size, flags)                                                 \
    {"layers.#." module ".gate_up_proj", "blk.#.ffn_gate_exps.weight",                       \
     "num_local_experts, 2 * " size ", hidden_size", STEPS(TAKE(1, "0", size)), flags},      \
    {"layers.#." module ".gate_up_proj", "blk.#.ffn_up_exps.weight",                         \
     "num_local_experts, 2 * " size ", hidden_size", STEPS(TAKE(1, size, size)), flags},     \
    {"layers.#." module ".down_proj", "blk.#.ffn_down_exps.weight",                          \
     "num_local_experts, hidden_size, " size, NULL, flags}
extern const wm_rule wm_final_norm_rules[];
extern const wm_rule wm_head_rules[];
/* With the second norm under transformers' name, which llama.cpp has for some architectures. */
extern const wm_rule wm_post_attention_norm_rules[];
extern const wm_rule wm_all_heads_qk_norm_rules[];
extern const wm_rule wm_plus_one_final_norm_rules[];

/* How MLX saves experts. */
#define SWITCHED_EXPERTS(module, size)                                                \
    {"layers.#." module ".gate_proj.weight", "blk.#.ffn_gate_exps.weight", \
     "num_local_experts, " size ", hidden_size", NULL, MLX},                     \
    {"layers.#." module ".up_proj.weight", "blk.#.ffn_up_exps.weight",     \
     "num_local_experts, " size ", hidden_size", NULL, MLX},                     \
    {"layers.#." module ".down_proj.weight", "blk.#.ffn_down_exps.weight", \
     "num_local_experts, hidden_size, " size, NULL, MLX}

/* And a dense MLP, where the family has other names for that. */
#define MLX_MLP(module, size)                                                                     \
    {"layers.#." module ".gate_proj.*", "blk.#.ffn_gate.*", size ", hidden_size", NULL, MLX},     \
    {"layers.#." module ".up_proj.*", "blk.#.ffn_up.*", size ", hidden_size", NULL, MLX},         \
    {"layers.#." module ".down_proj.*", "blk.#.ffn_down.*", "hidden_size, " size, NULL, MLX}

/* All of a Llama, with such biases as the family has settings for. */
extern const wm_rule_group wm_llama_parts[];

/* The tensors of a multimodal wrapper's vision tower and projector. */
extern const char *const wm_towers[];

#endif
