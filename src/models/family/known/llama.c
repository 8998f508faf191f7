/* Llama, Mistral and Mixtral, all of which llama.cpp runs as "llama". */
#include "family/known/common.h"

const wm_rule_group wm_llama_parts[] = {
    {wm_embedding_rules},
    {wm_norm_rules},
    {wm_interleaved_qkv_rules, .bias = WM_BIAS_ATTENTION},
    {wm_attention_output_rules, .bias = WM_BIAS_ATTENTION},
    {wm_gated_mlp_rules, .bias = WM_BIAS_MLP},
    {wm_final_norm_rules},
    {wm_head_rules},
    {0},
};

/* What old configs repeat, and transformers no longer reads. */
static const wm_trait llama = {.harmless = GLOBS("is_llama_config", "max_sequence_length")};

const wm_family wm_llama = {
    .model_type = "llama",
    .gguf_name = "llama",
    .class_name = "LlamaForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_HAS_70B,
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope, &wm_silu,
                     &wm_attention_bias, &wm_mlp_bias, &llama),
    .parts = wm_llama_parts,
};

#define MISTRAL_TRAITS ROTARY_DECODER, &wm_window, &wm_silu

static bool is_mixtral(const wm_config *config)
{
    return wm_value_uint(wm_config_key(config, "expert_count"));
}

static bool is_mistral(const wm_config *config)
{
    return wm_value_uint(wm_config_key(config, "attention.sliding_window")) && !is_mixtral(config);
}

const wm_family wm_mistral = {
    .model_type = "mistral",
    .gguf_name = "llama",
    .claims_gguf = is_mistral,
    .class_name = "MistralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_HAS_70B,
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 32000, "sliding_window": 4096
    }),
    .traits = TRAITS(MISTRAL_TRAITS, &wm_rope_scaling, &wm_llama3_rope, &wm_unsupported_window),
    .parts = wm_llama_parts,
};

static const wm_trait mixtral = {
    .aliases = ALIASES({"num_local_experts", {"num_experts", "num_local_experts"}}),
};

const wm_family wm_mixtral = {
    .model_type = "mixtral",
    .gguf_name = "llama",
    .claims_gguf = is_mixtral,
    .class_name = "MixtralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.rope.pairs_adjacent = true, .moe.normalises = true),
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
                   {wm_interleaved_qkv_rules, .bias = WM_BIAS_NEVER},
                   {wm_attention_output_rules, .bias = WM_BIAS_NEVER},
                   {wm_mixtral_expert_rules},
                   {wm_expert_rules, .flags = WM_RULE_VARIANT},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
