/* Granite: Llama with four multipliers. */
#include "family/known/granite.h"

/* Where a GGUF lacks a scale, llama.cpp runs as for Llama. */
const wm_trait wm_granite_multipliers = {
    .defaults = JSON({
        "attention_multiplier": 1.0, "embedding_multiplier": 1.0, "residual_multiplier": 1.0,
        "logits_scaling": 1.0
    }),
    .recovered = DEFINITIONS(
        {"attention_multiplier", "1 / sqrt(head_dim ?? hidden_size / num_attention_heads)"},
        {"embedding_multiplier", "1.0"},
        {"residual_multiplier", "1.0"}),
    .keys = KEYS({"attention.scale", "attention_multiplier", F32},
                 {"embedding_scale", "embedding_multiplier", F32},
                 {"residual_scale", "residual_multiplier", F32},
                 {"logit_scale", "logits_scaling", F32}),
};

/* With this key false, llama.cpp skips RoPE, which transformers' Granite cannot do. */
const wm_trait wm_granite_always_rotated = {
    .keys = KEYS({"rope.scaling.finetuned", "true", FLAG, "@rope.scaling.finetuned != null"}),
};

const wm_family wm_granite = {
    .model_type = "granite",
    .gguf_name = "granite",
    .class_name = "GraniteForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope, &wm_silu,
                     &wm_attention_bias, &wm_mlp_bias, &wm_granite_multipliers,
                     &wm_granite_always_rotated),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules, .bias = "attention_bias"},
                   {wm_gated_mlp_rules, .bias = "mlp_bias"},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
