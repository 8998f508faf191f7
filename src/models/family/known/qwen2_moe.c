/* Qwen1.5's and Qwen2's mixtures of experts. */
#include "family/known/experts.h"
#include "family/known/qwen.h"

static void recover(wm_config *config)
{
    wm_assume_flag(config, "qkv_bias", wm_has_tensor(config, "blk.0.attn_q.bias"));
}

/* Every other layer has a sliding window, up to max_window_layers. */
static void derive_layer_types(wm_config *config)
{
    uint64_t end = wm_value_uint(wm_get(config, "max_window_layers"));
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        bool slides = i % 2 == 0 && i < end && wm_get_flag(config, "use_sliding_window");
        types[i] = wm_name_value(slides ? "sliding_attention" : "full_attention");
    }
}

static const wm_trait qwen2_moe = {
    .defaults = JSON({"qkv_bias": true}),
    .fixed = JSON({"norm_topk_prob": [false]}),
    .nullable = GLOBS("layer_types"),
    .bindings = BINDINGS({"qkv_bias", FIELD(attention_bias)}),
    .recover = recover,
    .derive = derive_layer_types,
};

const wm_family wm_qwen2_moe = {
    .model_type = "qwen2_moe",
    .gguf_name = "qwen2moe",
    .class_name = "Qwen2MoeForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
        "vocab_size": 151936, "max_window_layers": 28, "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632, "num_local_experts": 60, "num_experts_per_tok": 4
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_silu, &qwen2_moe, &wm_optional_window, &wm_rope_scaling,
                     &wm_experts, &wm_narrow_experts, &wm_gated_shared_expert,
                     &wm_experts_in_every_layer, &wm_square_attention),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
};
