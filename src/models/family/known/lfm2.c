/* LFM2 and LFM3, in which most layers have a short gated convolution in place of attention. */
#include "family/known/experts.h"
#include "family/known/hybrid.h"

static void recover_layer_types(wm_config *config)
{
    wm_recover_layer_types(config, KV_HEADS, "full_attention", "conv");
}

static void read_layer_types(wm_config *config, wm_hparams *hp)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        bool attends =
            !wm_get(config, "full_attn_idxs") || wm_setting_lists(config, "full_attn_idxs", i);
        types[i] = wm_name_value(attends ? "full_attention" : "conv");
    }
    wm_read_layer_types(config, LAYER_TYPES({"full_attention"}));
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        if (hp->layers[i].mixer == WM_MIXER_UNKNOWN) {
            hp->layers[i].mixer = WM_MIXER_SHORT_CONV;
        }
    }
}

static void check_causal(wm_checker *check, const wm_hparams *hp)
{
    wm_require_to_run(check, hp->is_causal, WM_CODE_OTHER_ANSWERS,
                      "has is_causal = false, for which llama.cpp also centres the convolutions, "
                      "and transformers does not");
}

static const wm_trait convolutions = {
    .defaults = JSON({"conv_L_cache": 3, "full_attn_idxs": null}),
    .fixed = JSON({"conv_bias": [false]}),
    .nullable = GLOBS("layer_types"),
    .aliases = ALIASES({"rms_norm_eps", {"norm_eps"}},
                       {"tie_word_embeddings", {"tie_embedding", "tie_word_embeddings"}}),
    .bindings = BINDINGS({"conv_L_cache", FIELD(ssm.conv_kernel), "shortconv.l_cache"}),
    /* transformers reads none of these. */
    .harmless = GLOBS("block_dim", "block_*_init*", "block_norm_eps", "block_use_swiglu",
                      "conv_dim*", "conv_use_xavier_init", "num_heads", "use_pos_enc", "theta",
                      "auto_map"),
    .recover = recover_layer_types,
    .read = read_layer_types,
    .check = check_causal,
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
    {"layers.#.conv.conv.*", "blk.#.shortconv.conv.*", "hidden_size, 1, conv_kernel",
     STEPS(FILTERS)},
    {"layers.#.conv.out_proj.*", "blk.#.shortconv.out_proj.*", "hidden_size, hidden_size"},
    {0},
};

static const wm_rule dense_mlp[] = {
    {"layers.#.feed_forward.w1.*", "blk.#.ffn_gate.*", "intermediate_size, hidden_size"},
    {"layers.#.feed_forward.w3.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.feed_forward.w2.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {0},
};

/* Despite its names, this is the final norm. */
static const wm_rule final_norm[] = {
    {"embedding_norm.*", "token_embd_norm.*", "hidden_size"},
    {0},
};

static void recover_width(wm_config *config)
{
    wm_assume(config, "intermediate_size", wm_take_key(config, "feed_forward_length"));
    wm_assume_flag(config, "block_auto_adjust_ff_dim", false);
}

/* The feed-forward may be two thirds as wide as the config says, scaled and rounded up. */
static void adjust_width(wm_config *config, wm_hparams *hp)
{
    if (!wm_get_flag(config, "block_auto_adjust_ff_dim")) {
        return;
    }
    uint32_t multiple = wm_get_count(config, "block_multiple_of", 0);
    uint64_t width = wm_whole_size(wm_get_real(config, "block_ffn_dim_multiplier", 1) *
                                   wm_quotient(2 * (uint64_t)hp->usual.intermediate_size, 3));
    hp->usual.intermediate_size =
        wm_size_product(wm_quotient(width + multiple - 1, multiple), multiple);
}

static const wm_trait adjusted_width = {
    .defaults = JSON({
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256
    }),
    .aliases = ALIASES({"intermediate_size", {"block_ff_dim", "intermediate_size"}}),
    .bindings = BINDINGS(
        {NULL, FIELD(usual.intermediate_size), "feed_forward_length", WM_KEY_REPLACES}),
    .recover = recover_width,
    .read = adjust_width,
};

const wm_family wm_lfm2 = {
    .model_type = "lfm2",
    .gguf_name = "lfm2",
    .class_name = "Lfm2ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_PER_HEAD),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 128000, "hidden_size": 2560,
        "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 65536, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true
    }),
    .traits = TRAITS(LFM2_TRAITS, &adjusted_width),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_qkv_rules, wm_attends},
                   {rest_of_attention, wm_attends},
                   {convolution, wm_recurs},
                   {dense_mlp},
                   {final_norm},
                   {wm_head_rules}),
};

/* ---- With experts ---- */

static void recover_dense_layers(wm_config *config)
{
    wm_assume_count(config, "num_dense_layers", config->hparams.moe.leading_dense_count);
}

static const wm_trait lfm2_moe = {
    .defaults = JSON({"num_dense_layers": 2}),
    .fixed = JSON({
        "use_expert_bias": [true], "norm_topk_prob": [true], "routed_scaling_factor": [1.0]
    }),
    .bindings = BINDINGS({"num_dense_layers", FIELD(moe.leading_dense_count)}),
    .recover = recover_dense_layers,
};

static const wm_rule experts[] = {
    {"layers.#.feed_forward.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.feed_forward.expert_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {"layers.#.feed_forward.experts.@.w1.*", "blk.#.ffn_gate_exps.*", "expert_size, hidden_size"},
    {"layers.#.feed_forward.experts.@.w3.*", "blk.#.ffn_up_exps.*", "expert_size, hidden_size"},
    {"layers.#.feed_forward.experts.@.w2.*", "blk.#.ffn_down_exps.*", "hidden_size, expert_size"},
    EXPERTS_APART("feed_forward.experts", "expert_size"),
    EXPERTS_STACKED("feed_forward.experts", "expert_size"),
    SWITCHED_EXPERTS("feed_forward.switch_mlp", "expert_size"),
    {0},
};

const wm_family wm_lfm2_moe = {
    .model_type = "lfm2_moe",
    .gguf_name = "lfm2moe",
    .class_name = "Lfm2MoeForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_PER_HEAD, .moe.gating = WM_GATING_SIGMOID),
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
                   {wm_qkv_rules, wm_attends},
                   {rest_of_attention, wm_attends},
                   {convolution, wm_recurs},
                   {dense_mlp, wm_is_dense},
                   {RULES(MLX_MLP("feed_forward", "intermediate_size")), wm_is_dense},
                   {experts, wm_is_sparse},
                   {final_norm},
                   {wm_head_rules}),
};

/* ---- LFM3, which adds sliding layers, a gate for each head, and norms after the blocks ---- */

static void recover_lfm3(wm_config *config)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        bool slides = wm_layer_key(config, WINDOW_PATTERN, i);
        const char *attention = slides ? "sliding_attention" : "full_attention";
        types[i] = wm_name_value(wm_layer_key(config, KV_HEADS, i) ? attention : "conv");
    }
    wm_assume_flag(config, "use_sandwich_norm", wm_has_tensor(config, "blk.0.post_ffw_norm.weight"));
}

static void read_lfm3(wm_config *config, wm_hparams *hp)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        const char *other = i && i % 4 == 0 ? "sliding_attention" : "conv";
        types[i] = wm_name_value(i % 4 == 2 ? "full_attention" : other);
    }
    wm_read_layer_types(config, LAYER_TYPES({"conv", WM_MIXER_SHORT_CONV}, {"full_attention"},
                                            {"sliding_attention", .mask = WM_MASK_SLIDING}));
    hp->global_head_dim = hp->usual.head_dim;
    if (wm_get_flag(config, "use_sandwich_norm")) {
        hp->residual = WM_RESIDUAL_SANDWICH;
    }
}

static void check_lfm3(wm_checker *check, const wm_hparams *hp)
{
    const wm_config *config = check->config;
    wm_require_layer_types(check, "conv, sliding_attention and full_attention");
    wm_require(check,
               wm_count_layers(config, wm_slides) && wm_count_layers(config, wm_has_full_attention),
               WM_CODE_WILL_NOT_LOAD,
               "lacks sliding or full attention in the %u layers that are converted, and llama.cpp "
               "needs both", hp->layer_count);
    check_causal(check, hp);
}

static void write_lfm3(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
}

static const wm_trait lfm3 = {
    .defaults = JSON({"conv_L_cache": 7, "sliding_window": 256, "use_sandwich_norm": true}),
    .fixed = JSON({"conv_bias": [false], "attention_bias": [false], "use_attention_gate": [true]}),
    .nullable = GLOBS("layer_types"),
    .aliases = ALIASES({"rms_norm_eps", {"rms_norm_eps", "norm_eps"}}),
    .bindings = BINDINGS({"conv_L_cache", FIELD(ssm.conv_kernel), "shortconv.l_cache"},
                         {"sliding_window", FIELD(window), "attention.sliding_window"}),
    .recover = recover_lfm3,
    .read = read_lfm3,
    .check = check_lfm3,
    .write = write_lfm3,
};

static bool has_sandwich_norms(const wm_scope *at)
{
    return at->hp->residual == WM_RESIDUAL_SANDWICH;
}

static const wm_rule sandwich_norms[] = {
    {"layers.#.post_operator_norm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.post_ffn_norm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

/* The variant is transformers' name in memory. */
static const wm_rule head_gates[] = {
    {"layers.#.self_attn.gate_proj.*", "blk.#.attn_gate.*", "num_attention_heads, hidden_size"},
    {"layers.#.self_attn.g_proj.*", "blk.#.attn_gate.*", "num_attention_heads, hidden_size", NULL,
     WM_RULE_VARIANT},
    {0},
};

const wm_family wm_lfm3 = {
    .model_type = "lfm3",
    .gguf_name = "lfm3",
    .class_name = "Lfm3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_ROPE_BY_TYPE,
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_PER_HEAD, .output_gate = WM_OUTPUT_GATE_PER_HEAD),
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 128000, "hidden_size": 2048,
        "intermediate_size": 7680, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 128, "vocab_size": 128000, "rms_norm_eps": 1e-5, "tie_word_embeddings": true
    }),
    .rope_parameters = JSON({
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {
            "rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5
        }
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_vocabulary_key, &wm_head, &lfm3,
                     &wm_proportional_rope, &wm_hybrid, &wm_kv_heads_by_layer,
                     &wm_newer_architecture),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_qkv_rules, wm_attends},
                   {wm_qk_norm_rules, wm_attends},
                   {head_gates, wm_attends},
                   {wm_attention_output_rules, wm_attends},
                   {convolution, wm_recurs},
                   {dense_mlp},
                   {sandwich_norms, has_sandwich_norms},
                   {RULES({"embedding_norm.*", "output_norm.*", "hidden_size"})},
                   {wm_head_rules}),
};
