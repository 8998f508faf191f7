/* GLM-4.5 and its successors: DeepSeek-V3's MoE, with grouped-query attention and partial RoPE. */
#include "family/known/experts.h"
#include "family/known/mtp.h"

static void recover(wm_config *config)
{
    wm_assume_flag(config, "use_qk_norm", wm_has_tensor(config, "blk.0.attn_q_norm.weight"));
}

static void read_qk_norm(wm_config *config, wm_hparams *hp)
{
    hp->qk_norm = wm_get_flag(config, "use_qk_norm") ? WM_QK_NORM_PER_HEAD : WM_QK_NORM_NONE;
}

static const wm_trait glm4_moe = {
    .defaults = JSON({"use_qk_norm": false}),
    .recover = recover,
    .read = read_qk_norm,
};

static bool has_qk_norm(const wm_scope *at)
{
    return at->hp->qk_norm != WM_QK_NORM_NONE;
}

const wm_family wm_glm4_moe = {
    .model_type = "glm4_moe",
    .gguf_name = "glm4moe",
    .class_name = "Glm4MoeForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 46, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 10944, "num_attention_heads": 96, "num_key_value_heads": 8,
        "vocab_size": 151552, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
        "moe_intermediate_size": 1408, "num_local_experts": 128, "num_experts_per_tok": 8,
        "first_k_dense_replace": 1, "num_nextn_predict_layers": 1
    }),
    .traits = TRAITS(&wm_mtp, &wm_sizes, &wm_gqa, &wm_rms_norm,
                     &wm_partial_rope, &wm_vocabulary_key, &wm_head, &wm_silu, &wm_rope_scaling,
                     &wm_attention_bias, &wm_experts, &wm_grouped_router, &wm_sigmoid_router,
                     &wm_narrow_experts, &wm_shared_experts, &wm_leading_dense_layers,
                     &wm_first_k_dense, &glm4_moe),
    .parts = PARTS({wm_embedding_rules},
                   {wm_post_attention_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_qk_norm_rules, has_qk_norm},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules, wm_is_dense},
                   {wm_router_bias_rules, wm_is_sparse},
                   {wm_expert_rules, wm_is_sparse},
                   {wm_shared_expert_rules, wm_is_sparse},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .mtp_parts = PARTS({wm_mtp_rules},
                       {wm_post_attention_norm_rules},
                       {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                       {wm_qk_norm_rules, has_qk_norm},
                       {wm_attention_output_rules},
                       {wm_router_bias_rules},
                       {wm_expert_rules},
                       {wm_shared_expert_rules}),
};
