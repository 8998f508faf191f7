/* The traits and rules that many families have. */
#ifndef WM_FAMILY_KNOWN_COMMON_H
#define WM_FAMILY_KNOWN_COMMON_H

#include "family/known/notation.h"

/* ---- Traits. A family's keys are written in the order of its traits. ---- */

/* Layers, context, widths and heads. It defines $context, which --context-length overrides. */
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
/* RoPE scaling: linear, YaRN, and dynamic up to the length where it takes effect. Any other type is
 * refused unless another trait sets $own_rope. Also refused: YaRN's betas without $reads_betas; its
 * attention_factor without $spares_sliding, if sliding layers have their own base; and truncate =
 * false without $may_truncate. */
extern const wm_trait wm_rope_scaling;
extern const wm_trait wm_llama3_rope;
/* For learned position embeddings, which have this shape and step. */
extern const wm_trait wm_learned_positions;
#define POSITIONS_SHAPE "max_position_embeddings, hidden_size"
#define FIRST_POSITIONS TAKE(0, "0", "$context")
/* For a head: tie_word_embeddings. */
extern const wm_trait wm_head;
/* Goes after wm_head, where the head is WM_RULE_ALWAYS_TIED. */
extern const wm_trait wm_tied_head;
/* llama.cpp assumes that num_attention_heads * head_dim == hidden_size. */
extern const wm_trait wm_square_attention;
extern const wm_trait wm_vocabulary_key;
extern const wm_trait wm_silu;
/* attention_bias and mlp_bias, for the parts' formulas. */
extern const wm_trait wm_attention_bias;
extern const wm_trait wm_mlp_bias;
/* num_local_experts and num_experts_per_tok. It defines $expert_size. */
extern const wm_trait wm_experts;
/* sliding_window and layer_types, with no key. */
extern const wm_trait wm_window;
/* Goes after wm_window, where every layer has a window in transformers and none in llama.cpp. */
extern const wm_trait wm_unsupported_window;
#define LACKS_WINDOW "has a sliding window that llama.cpp lacks for this architecture"
/* As wm_window, where the last layer of each period has full attention. The family's defaults
 * give sliding_window_pattern, or $usual_period if transformers has no such setting. */
extern const wm_trait wm_periodic_window;
#define SOME_SLIDE "contains(layer_types, 'sliding_attention')"
#define SOME_SEE_ALL "any(layer_types[layer] == 'full_attention')"
#define ONLY_SLIDING_ENCODER                                                           \
    "gives each of the {num_hidden_layers} layers a sliding window, and llama.cpp runs " \
    "no encoder without one that sees the whole text"
/* Every build of llama.cpp reads a period. Unless $is_periodic holds, the key is a list. */
#define SLIDING_LAYERS_KEY                                                                 \
    {"attention.sliding_window_pattern", "layer_types[layer] == 'sliding_attention'", FLAG, \
     "!$is_periodic", WM_KEY_BY_LAYER}
#define SLIDING_LAYERS_CHECKS                                                           \
    {"all(contains(['sliding_attention', 'full_attention'], layer_types[layer]))",      \
     WM_CODE_UNSUPPORTED_SETTING,                                                       \
     "has layer_types other than sliding_attention and full_attention"},                \
    {"$is_periodic", WM_CODE_NEWER_RUNTIME, "has layer_types with no period" NEEDS_NEWER}

#define ROTARY_DECODER \
    &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_rope, &wm_vocabulary_key, &wm_head

/* ---- Rules, under the names of transformers' Llama ---- */

#define QUERY_SHAPE "num_attention_heads * head_dim, hidden_size"
#define KEY_SHAPE "num_key_value_heads * head_dim, hidden_size"
#define OUTPUT_SHAPE "hidden_size, num_attention_heads * head_dim"

extern const wm_rule wm_embedding_rules[];
extern const wm_rule wm_norm_rules[]; /* before the attention, and before the feed-forward */
extern const wm_rule wm_qkv_rules[];
extern const wm_rule wm_interleaved_qkv_rules[];
extern const wm_rule wm_qk_norm_rules[]; /* QK norm, for each head */
extern const wm_rule wm_attention_output_rules[];
extern const wm_rule wm_gated_mlp_rules[];
extern const wm_rule wm_expert_rules[]; /* with their router */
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
#define EXPERTS_STACKED(module, size)                                                          \
    {"layers.#." module ".gate_up_proj", "blk.#.ffn_gate_exps.weight",                         \
     "num_local_experts, 2 * " size ", hidden_size", STEPS(TAKE(1, "0", size)),                \
     WM_RULE_VARIANT},                                                                         \
    {"layers.#." module ".gate_up_proj", "blk.#.ffn_up_exps.weight",                           \
     "num_local_experts, 2 * " size ", hidden_size", STEPS(TAKE(1, size, size)),               \
     WM_RULE_VARIANT},                                                                         \
    {"layers.#." module ".down_proj", "blk.#.ffn_down_exps.weight",                            \
     "num_local_experts, hidden_size, " size, NULL, WM_RULE_VARIANT}
extern const wm_rule wm_final_norm_rules[];
extern const wm_rule wm_head_rules[];

/* The tensors of a multimodal wrapper's vision tower and projector. */
extern const char *const wm_towers[];

#endif
