/* The settings and keys that many families have. */
#include "family/known/common.h"

const wm_trait wm_sizes = {
    .defaults = JSON({
        "num_hidden_layers": null, "max_position_embeddings": null, "hidden_size": null,
        "intermediate_size": null, "num_attention_heads": null, "vocab_size": null
    }),
    .derived = DEFINITIONS({"$context", "max_position_embeddings"}),
    .recovered = DEFINITIONS({"max_position_embeddings", "$context"},
                             {"vocab_size", "rows('token_embd.weight')"}),
    .keys = KEYS({"block_count", "num_hidden_layers", U32},
                 {"context_length", "$context", U32},
                 {"embedding_length", "hidden_size", U32},
                 {"feed_forward_length", "intermediate_size", U32},
                 {"attention.head_count", "num_attention_heads", U32}),
    .checks = CHECKS({"(num_hidden_layers ?? 0) <= 512", WM_CODE_WILL_NOT_LOAD,
                      "has {num_hidden_layers} layers, and llama.cpp takes at most 512"},
                     {"(num_local_experts ?? 0) <= 1024", WM_CODE_WILL_NOT_LOAD,
                      "has {num_local_experts} experts, and llama.cpp takes at most 1024"}),
    .harmless = GLOBS("pooling_type", "vocab_size"),
};

#define CAUSAL_KEY {"attention.causal", "is_causal", FLAG, "is_causal == false"}

const wm_trait wm_causal = {.defaults = JSON({"is_causal": true}), .keys = KEYS(CAUSAL_KEY)};

const wm_trait wm_gqa = {
    .defaults = JSON({"is_causal": true}),
    .derived = DEFINITIONS({"num_key_value_heads", "num_attention_heads"},
                           {"head_dim", "hidden_size / num_attention_heads"}),
    .keys = KEYS({"attention.head_count_kv", "num_key_value_heads", U32},
                 {"attention.key_length", "head_dim", U32},
                 {"attention.value_length", "(head_dim)", U32},
                 CAUSAL_KEY),
    .checks = CHECKS({"num_attention_heads % num_key_value_heads == 0", WM_CODE_UNSUPPORTED_SETTING,
                      "has {num_attention_heads} heads, which its num_key_value_heads of "
                      "{num_key_value_heads} does not divide"}),
};

const wm_trait wm_rms_norm = {
    .defaults = JSON({"rms_norm_eps": 1e-6}),
    .keys = KEYS({"attention.layer_norm_rms_epsilon", "rms_norm_eps", F32}),
};

const wm_trait wm_layer_norm = {
    .defaults = JSON({"layer_norm_eps": 1e-5}),
    .keys = KEYS({"attention.layer_norm_epsilon", "layer_norm_eps", F32}),
};

const wm_trait wm_learned_positions = {
    .checks = CHECKS({"$context <= max_position_embeddings", WM_CODE_UNSUPPORTED_SETTING,
                      "has learned {max_position_embeddings} positions, so --context-length can be "
                      "no more than that"},
                     {"hidden_size % num_attention_heads == 0", WM_CODE_UNSUPPORTED_SETTING,
                      "has a hidden_size of {hidden_size}, which its {num_attention_heads} heads "
                      "do not divide"}),
};

const wm_trait wm_head = {
    .defaults = JSON({"tie_word_embeddings": false}),
    .recovered = DEFINITIONS({"tie_word_embeddings", "!has('output.weight')"}),
};

const wm_trait wm_tied_head = {.fixed = JSON({"tie_word_embeddings": [true]})};

const wm_trait wm_square_attention = {
    .checks = CHECKS({"num_attention_heads * head_dim == hidden_size", WM_CODE_WILL_NOT_LOAD,
                      "has {num_attention_heads} heads of {head_dim}, and for this architecture "
                      "llama.cpp needs them to make up the hidden_size of {hidden_size}"}),
};

const wm_trait wm_vocabulary_key = {
    .keys = KEYS({"vocab_size", "vocab_size", U32, "(vocab_size ?? 0) > 0"}),
};

const wm_trait wm_silu = {.fixed = JSON({"hidden_act": ["silu", "swish"]})};

const wm_trait wm_attention_bias = {
    .defaults = JSON({"attention_bias": false}),
    .recovered = DEFINITIONS(
        {"attention_bias", "any(has('blk.#.attn_q.bias') || has('blk.#.attn_output.bias'))"}),
};

const wm_trait wm_mlp_bias = {
    .defaults = JSON({"mlp_bias": false}),
    .recovered = DEFINITIONS({"mlp_bias", "has('blk.0.ffn_up.bias')"}),
};

const wm_trait wm_experts = {
    .defaults = JSON({"num_local_experts": null, "num_experts_per_tok": null}),
    .derived = DEFINITIONS({"$expert_size", "moe_intermediate_size ?? intermediate_size"}),
    .keys = KEYS({"expert_count", "num_local_experts", U32},
                 {"expert_used_count", "num_experts_per_tok", U32}),
    .checks = CHECKS({"num_experts_per_tok <= num_local_experts", WM_CODE_UNSUPPORTED_SETTING,
                      "has a num_experts_per_tok of {num_experts_per_tok}, and only "
                      "{num_local_experts} experts"}),
};

/* Derived, so that an explicit null in config.json is kept and does not take the default. */
const wm_trait wm_window = {
    .derived = DEFINITIONS({"sliding_window", "null"}, {"layer_types", "null"}),
};

/* llama.cpp does not read this key. It is for conversion back from GGUF. */
const wm_trait wm_unsupported_window = {
    .derived = DEFINITIONS({"$slides", "sliding_window && $context && sliding_window < $context"}),
    .recovered = DEFINITIONS({"sliding_window", "@attention.sliding_window || null"}),
    .keys = KEYS({"attention.sliding_window", "(sliding_window)", U32, "$slides"}),
    .limits = LIMITS({"$slides", "sliding_window", LACKS_WINDOW}),
};

#define PATTERN "@attention.sliding_window_pattern"
#define TYPE_BY_PERIOD "((layer + 1) % $period ? 'sliding_attention' : 'full_attention')"

const wm_trait wm_periodic_window = {
    .derived = DEFINITIONS(
        {"sliding_window", "null"},
        {"$period", "layer_types ? first(layer_types[layer] == 'full_attention') + 1"
                    " : " PATTERN " ?? sliding_window_pattern ?? $usual_period"},
        {"layer_types", TYPE_BY_PERIOD},
        {"$is_periodic", "all(layer_types[layer] == " TYPE_BY_PERIOD ")"}),
    .recovered = DEFINITIONS({"layer_types", "!length(" PATTERN ") ? null : " PATTERN
                                             "[layer] ? 'sliding_attention' : 'full_attention'"}),
    .keys = KEYS({"attention.sliding_window", "sliding_window", U32, SOME_SLIDE},
                 {"attention.sliding_window_pattern", "($period)", U32,
                  "$is_periodic && $period > 1 && !length(" PATTERN ")"},
                 SLIDING_LAYERS_KEY),
    .checks = CHECKS(SLIDING_LAYERS_CHECKS,
                     {"$embeds || " SOME_SEE_ALL, WM_CODE_NEWER_RUNTIME,
                      "gives every layer a sliding window" NEEDS_NEWER},
                     {"!$embeds || " SOME_SEE_ALL, WM_CODE_WILL_NOT_LOAD, ONLY_SLIDING_ENCODER},
                     {"is_causal != false || !" SOME_SLIDE " || $embeds", WM_CODE_OTHER_ANSWERS,
                      "has is_causal = false, and llama.cpp's sliding window looks only back"}),
};

const wm_family wm_unknown_family = {
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_layer_norm, &wm_rope,
                     &wm_vocabulary_key, &wm_experts),
};
