/* GLM-4 as of its 0414 release. Its RoPE pairs adjacent values, as llama.cpp's does. */
#include "family/known/common.h"

static const wm_rule after_attention[] = {
    {"layers.#.post_self_attn_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.mlp.gate_up_proj.*", "blk.#.ffn_up.*", "2 * intermediate_size, hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"layers.#.post_mlp_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_glm4 = {
    .model_type = "glm4",
    .gguf_name = "glm4",
    .class_name = "Glm4ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .gate = WM_GATE_FUSED,
                       .rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 13696, "num_attention_heads": 32, "num_key_value_heads": 2,
        "head_dim": 128, "vocab_size": 151552, "rms_norm_eps": 1.5625e-7,
        "partial_rotary_factor": 0.5, "attention_bias": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope,
                     &wm_vocabulary_key, &wm_head, &wm_rope_scaling, &wm_silu, &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {after_attention},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
