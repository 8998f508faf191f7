/* SmolLM3: a Llama in which every fourth layer has no RoPE. */
#include "family/known/common.h"

#define WINDOW "layer_types[layer] == 'sliding_attention' ? sliding_window : 0"

/* Despite its name, no_rope_layers is 1 for the layers that have RoPE. */
static const wm_trait smollm3 = {
    .defaults = JSON({
        "no_rope_layer_interval": 4, "use_sliding_window": false, "sliding_window": null
    }),
    .derived = DEFINITIONS({"no_rope_layers", "(layer + 1) % no_rope_layer_interval ? 1 : 0"},
                           {"layer_types", "!no_rope_layers[layer] && use_sliding_window && "
                                           "sliding_window ? 'sliding_attention' : "
                                           "'full_attention'"}),
    .checks = CHECKS({"all(!no_rope_layers[layer] == ((layer + 1) % 4 == 0))",
                      WM_CODE_OTHER_ANSWERS,
                      "has no_rope_layers of its own, and llama.cpp leaves the positions out of "
                      "every fourth layer"}),
    .limits = LIMITS({"any(((" WINDOW ") || $context) < $context)", "sliding_window",
                      LACKS_WINDOW}),
    .harmless = GLOBS("max_window_layers", "attention.rope_pattern"),
};

const wm_family wm_smollm3 = {
    .model_type = "smollm3",
    .gguf_name = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 36, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 11008, "num_attention_heads": 16, "num_key_value_heads": 4,
        "vocab_size": 128256, "rope_theta": 2e6, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_mlp_bias,
                     &smollm3),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .window = WINDOW,
};
