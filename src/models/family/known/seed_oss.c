/* Seed-OSS: a Llama whose second norm llama.cpp names as transformers does. */
#include "family/known/common.h"

/* llama.cpp has no place for this bias, so only one of zeros converts. */
static const wm_trait output_bias = {.defaults = JSON({"attention_out_bias": false})};

const wm_family wm_seed_oss = {
    .model_type = "seed_oss",
    .gguf_name = "seed_oss",
    .class_name = "SeedOssForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 64, "max_position_embeddings": 524288, "hidden_size": 4096,
        "intermediate_size": 27648, "num_attention_heads": 80, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 155136, "attention_bias": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_mlp_bias,
                     &output_bias),
    .parts = PARTS({wm_embedding_rules},
                   {wm_post_attention_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
