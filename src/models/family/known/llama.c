/* Llama, Mistral and Mixtral, all of which llama.cpp runs as "llama". */
#include "family/known/common.h"

/* What old configs repeat, and transformers no longer reads. */
static const wm_trait llama = {.harmless = GLOBS("is_llama_config", "max_sequence_length")};

const wm_family wm_llama = {
    .model_type = "llama",
    .gguf_name = "llama",
    .class_name = "LlamaForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_HAS_70B,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope, &wm_silu,
                     &wm_attention_bias, &wm_mlp_bias, &llama),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules, .bias = "attention_bias"},
                   {wm_gated_mlp_rules, .bias = "mlp_bias"},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};

#define MISTRAL_TRAITS \
    ROTARY_DECODER, &wm_window, &wm_silu
#define MISTRAL_WINDOW \
    "@block_count || (layer_types && layer_types[layer] == 'full_attention') ? 0 : sliding_window"

const wm_family wm_mistral = {
    .model_type = "mistral",
    .gguf_name = "llama",
    .gguf_when = "@attention.sliding_window && !@expert_count",
    .class_name = "MistralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_HAS_70B,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 32000, "sliding_window": 4096
    }),
    .traits = TRAITS(MISTRAL_TRAITS, &wm_rope_scaling, &wm_llama3_rope, &wm_unsupported_window),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "false"},
                   {wm_attention_output_rules, .bias = "false"},
                   {wm_gated_mlp_rules, .bias = "false"},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .window = MISTRAL_WINDOW,
};

static const wm_trait mixtral = {
    .aliases = ALIASES({"num_local_experts", {"num_experts", "num_local_experts"}}),
};

const wm_family wm_mixtral = {
    .model_type = "mixtral",
    .gguf_name = "llama",
    .gguf_when = "@expert_count",
    .class_name = "MixtralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 32000, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
        "num_experts_per_tok": 2
    }),
    .traits = TRAITS(MISTRAL_TRAITS, &wm_experts, &wm_rope_scaling, &wm_llama3_rope,
                     &wm_unsupported_window, &mixtral),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "false"},
                   {wm_attention_output_rules, .bias = "false"},
                   {wm_mixtral_expert_rules},
                   {wm_expert_rules, .flags = WM_RULE_VARIANT},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .window = MISTRAL_WINDOW,
};
