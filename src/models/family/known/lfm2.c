/* LFM2, in which most layers have a short gated convolution in place of attention. */
#include "family/known/experts.h"
#include "family/known/hybrid.h"

#define CONVOLUTION_STATE RECURS " ? (conv_L_cache - 1) * hidden_size : 0"

static const wm_trait convolutions = {
    .defaults = JSON({"conv_L_cache": 3, "full_attn_idxs": null}),
    .fixed = JSON({"conv_bias": [false]}),
    .aliases = ALIASES({"rms_norm_eps", {"norm_eps"}},
                       {"tie_word_embeddings", {"tie_embedding", "tie_word_embeddings"}}),
    .derived = DEFINITIONS(
        {"layer_types", "contains(full_attn_idxs, layer) || full_attn_idxs == null ? "
                        "'full_attention' : 'conv'"},
        {"$attends", "layer_types[layer] == 'full_attention'"},
        {"$recurs", "!" ATTENDS}),
    .recovered = DEFINITIONS({"layer_types", KV_HEADS "[layer] ? 'full_attention' : 'conv'"}),
    .keys = KEYS({"shortconv.l_cache", "conv_L_cache", U32}),
    .checks = CHECKS({"is_causal != false", WM_CODE_OTHER_ANSWERS,
                      "has is_causal = false, for which llama.cpp also centres the convolutions, "
                      "and transformers does not",
                      .is_recorded = true}),
    /* transformers reads none of these. */
    .harmless = GLOBS("block_dim", "block_*_init*", "block_norm_eps", "block_use_swiglu",
                      "conv_dim*", "conv_use_xavier_init", "num_heads", "use_pos_enc", "theta",
                      "auto_map"),
};

#define LFM2_TRAITS                                                                            \
    ROTARY_DECODER, &wm_rope_scaling, &wm_hybrid, &wm_kv_heads_by_layer, &wm_square_attention, \
        &convolutions

static const wm_rule norms[] = {
    {"layers.#.operator_norm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.ffn_norm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {0},
};

static const wm_rule rest_of_attention[] = {
    {"layers.#.self_attn.q_layernorm.*", "blk.#.attn_q_norm.*", "head_dim"},
    {"layers.#.self_attn.k_layernorm.*", "blk.#.attn_k_norm.*", "head_dim"},
    {"layers.#.self_attn.out_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {0},
};

static const wm_rule convolution[] = {
    {"layers.#.conv.in_proj.*", "blk.#.shortconv.in_proj.*", "3 * hidden_size, hidden_size"},
    {"layers.#.conv.conv.*", "blk.#.shortconv.conv.*", "hidden_size, 1, conv_L_cache",
     STEPS(FILTERS)},
    {"layers.#.conv.out_proj.*", "blk.#.shortconv.out_proj.*", "hidden_size, hidden_size"},
    {0},
};

#define WIDTH "($width ?? intermediate_size)"

static const wm_rule dense_mlp[] = {
    {"layers.#.feed_forward.w1.*", "blk.#.ffn_gate.*", WIDTH ", hidden_size"},
    {"layers.#.feed_forward.w3.*", "blk.#.ffn_up.*", WIDTH ", hidden_size"},
    {"layers.#.feed_forward.w2.*", "blk.#.ffn_down.*", "hidden_size, " WIDTH},
    {0},
};

/* Despite its names, this is the final norm. */
static const wm_rule final_norm[] = {
    {"embedding_norm.*", "token_embd_norm.*", "hidden_size"},
    {0},
};

/* The feed-forward may be two thirds as wide as the config says, scaled and rounded up. */
static const wm_trait adjusted_width = {
    .defaults = JSON({
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256
    }),
    .aliases = ALIASES({"intermediate_size", {"block_ff_dim", "intermediate_size"}}),
    .derived = DEFINITIONS(
        {"$width", "!block_auto_adjust_ff_dim ? intermediate_size : "
                   "(round(block_ffn_dim_multiplier * (2 * intermediate_size / 3) - 0.4999) + "
                   "block_multiple_of - 1) / block_multiple_of * block_multiple_of"}),
    .recovered = DEFINITIONS({"intermediate_size", "$width"},
                             {"block_auto_adjust_ff_dim", "false"}),
    .keys = KEYS({"feed_forward_length", "$width", U32, NULL, WM_KEY_REPLACES}),
};

const wm_family wm_lfm2 = {
    .model_type = "lfm2",
    .gguf_name = "lfm2",
    .class_name = "Lfm2ForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 128000, "hidden_size": 2560,
        "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 65536, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true
    }),
    .traits = TRAITS(LFM2_TRAITS, &adjusted_width),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_qkv_rules, ATTENDS},
                   {rest_of_attention, ATTENDS},
                   {convolution, RECURS},
                   {dense_mlp},
                   {final_norm},
                   {wm_head_rules}),
    .cached = HYBRID_CACHE,
    .state = CONVOLUTION_STATE,
};

/* ---- With experts ---- */

static const wm_trait lfm2_moe = {
    .defaults = JSON({"num_dense_layers": 2}),
    .fixed = JSON({
        "use_expert_bias": [true], "norm_topk_prob": [true], "routed_scaling_factor": [1.0]
    }),
    .derived = DEFINITIONS({"$dense_layers", "num_dense_layers"}),
    .recovered = DEFINITIONS({"num_dense_layers", "$dense_layers"}),
};

static const wm_rule experts[] = {
    {"layers.#.feed_forward.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.feed_forward.expert_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {"layers.#.feed_forward.experts.@.w1.*", "blk.#.ffn_gate_exps.*", "$expert_size, hidden_size"},
    {"layers.#.feed_forward.experts.@.w3.*", "blk.#.ffn_up_exps.*", "$expert_size, hidden_size"},
    {"layers.#.feed_forward.experts.@.w2.*", "blk.#.ffn_down_exps.*", "hidden_size, $expert_size"},
    EXPERTS_APART("feed_forward.experts", "$expert_size"),
    EXPERTS_STACKED("feed_forward.experts", "$expert_size"),
    {0},
};

const wm_family wm_lfm2_moe = {
    .model_type = "lfm2_moe",
    .gguf_name = "lfm2moe",
    .class_name = "Lfm2MoeForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 128000, "hidden_size": 2048,
        "intermediate_size": 7168, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 65536, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true,
        "moe_intermediate_size": 1792, "num_local_experts": 32, "num_experts_per_tok": 4
    }),
    .traits = TRAITS(LFM2_TRAITS, &wm_experts, &wm_narrow_experts, &wm_sigmoid_router,
                     &wm_leading_dense_layers, &lfm2_moe),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_qkv_rules, ATTENDS},
                   {rest_of_attention, ATTENDS},
                   {convolution, RECURS},
                   {dense_mlp, IS_DENSE},
                   {experts, IS_SPARSE},
                   {final_norm},
                   {wm_head_rules}),
    .cached = HYBRID_CACHE,
    .state = CONVOLUTION_STATE,
};
