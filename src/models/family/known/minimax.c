/* MiniMax-M2. */
#include "family/known/experts.h"

static void derive_rotary_factor(wm_config *config)
{
    uint32_t rotated = wm_get_count(config, "rotary_dim", 0);
    uint32_t head_dim = config->hparams.usual.head_dim;
    wm_assume_real(config, "partial_rotary_factor",
                   rotated && head_dim ? (double)rotated / head_dim : 1);
}

static const wm_trait rotary_dim = {
    .defaults = JSON({"rotary_dim": null, "partial_rotary_factor": null}),
    .derive = derive_rotary_factor,
};

static const wm_trait minimax_m2 = {
    /* Only MiniMax's own code reads these. */
    .fixed = JSON({
        "use_qk_norm": [true], "qk_norm_type": ["per_layer"], "use_routing_bias": [true],
        "shared_intermediate_size": [0]
    }),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "num_local_experts"}}),
    .bindings = BINDINGS({NULL, FIELD(moe.expert_size), "expert_feed_forward_length"}),
    .harmless = GLOBS("auto_map", "attn_type_list", "layernorm_*_beta", "mlp_intermediate_size",
                      "shared_moe_mode", "sliding_window", "*mtp*"),
};

static const wm_rule router_bias[] = {
    {"layers.#.block_sparse_moe.e_score_correction_bias", "blk.#.exp_probs_b.bias",
     "num_local_experts"},
    {"layers.#.mlp.e_score_correction_bias", "blk.#.exp_probs_b.bias", "num_local_experts", NULL,
     WM_RULE_VARIANT},
    {0},
};

const wm_family wm_minimax_m2 = {
    .model_type = "minimax_m2",
    .gguf_name = "minimax-m2",
    .class_name = "MiniMaxM2ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_ALL_HEADS, .moe.gating = WM_GATING_SIGMOID,
                       .moe.normalises = true),
    .defaults = JSON({
        "num_hidden_layers": 62, "max_position_embeddings": 196608, "hidden_size": 3072,
        "intermediate_size": 1536, "num_attention_heads": 48, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 200064, "rope_theta": 5e6, "num_local_experts": 256,
        "num_experts_per_tok": 8
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &rotary_dim, &wm_partial_rope,
                     &wm_vocabulary_key, &wm_head, &wm_silu, &wm_rope_scaling, &wm_experts,
                     &wm_sigmoid_router, &minimax_m2),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules},
                   {wm_all_heads_qk_norm_rules},
                   {wm_attention_output_rules},
                   {router_bias},
                   {wm_mixtral_expert_rules},
                   {wm_expert_rules, .flags = WM_RULE_VARIANT},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
};
