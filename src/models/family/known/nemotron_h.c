/* Nemotron-H. Each layer is one norm and one mixer: Mamba-2, attention without RoPE, a
 * feed-forward or experts. llama.cpp tells which from the KV heads and the width of each. */
#include "family/known/experts.h"
#include "family/known/mamba2.h"

#define IS_MLP "layer_types[layer] == 'mlp'"
#define IS_MOE "layer_types[layer] == 'moe'"
#define LETTER "hybrid_override_pattern[layer]"
#define WIDTHS "@feed_forward_length"

/* Published configs have a letter for each layer, and transformers 5 saves a list. */
static const wm_trait mixers = {
    .aliases = ALIASES({"layer_types", {"layer_types", "layers_block_type"}}),
    .derived = DEFINITIONS(
        {"hybrid_override_pattern", "layer_types ? null : 'ME*-'"},
        {"num_hidden_layers", "length(layer_types ?? hybrid_override_pattern)"},
        {"layer_types", LETTER " == 'M' ? 'linear_attention' : " LETTER " == '*' ? "
                        "'full_attention' : " LETTER " == 'E' ? 'moe' : " LETTER " == '-' ? 'mlp'"
                        " : " LETTER},
        {"$attends", "layer_types[layer] == 'full_attention' || layer_types[layer] == 'attention'"},
        {"$recurs", "layer_types[layer] == 'linear_attention' || layer_types[layer] == 'mamba'"},
        {"$has_experts", "any(" IS_MOE ")"}),
    .recovered = DEFINITIONS(
        {"layer_types", WIDTHS "[layer] ? (@expert_count ? 'moe' : 'mlp') : " KV_HEADS
                        "[layer] ? 'full_attention' : 'linear_attention'"},
        {"intermediate_size", "any(" IS_MLP ") ? " WIDTHS "[first(" IS_MLP ")] : null"}),
    .keys = KEYS({"feed_forward_length",
                  IS_MLP " ? intermediate_size : " IS_MOE " ? moe_intermediate_size : 0",
                  WM_DTYPE_I32, NULL, WM_KEY_BY_LAYER | WM_KEY_REPLACES}),
    .checks = CHECKS({"all(" ATTENDS " || " RECURS " || " IS_MLP " || " IS_MOE ")",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has a type of layer other than Mamba, attention, mlp and moe"},
                     {"!$has_experts || !any(" IS_MLP ")", WM_CODE_WILL_NOT_LOAD,
                      "has both mlp and moe layers, and llama.cpp runs only one kind in a model"}),
};

static const wm_trait nemotron_h = {
    .defaults = JSON({
        "mamba_head_dim": 64, "moe_intermediate_size": 7688, "moe_latent_size": null,
        "moe_shared_expert_intermediate_size": 7688, "mlp_bias": false
    }),
    .fixed = JSON({
        "mlp_hidden_act": ["relu2"], "mamba_hidden_act": ["silu", "swish"], "use_bias": [false]
    }),
    .aliases = ALIASES({"rms_norm_eps", {"layer_norm_epsilon"}},
                       {"n_groups", {"mamba_n_groups", "n_groups"}},
                       {"conv_kernel", {"mamba_d_conv", "conv_kernel"}},
                       {"use_conv_bias", {"mamba_conv_bias", "use_conv_bias"}},
                       {"time_step_limit", {"mamba_dt_limit", "time_step_limit"}}),
    .derived = DEFINITIONS({"$inner_size", "mamba_num_heads * mamba_head_dim"}),
    .recovered = DEFINITIONS({"mamba_head_dim", "$inner_size / mamba_num_heads"},
                             {"rms_norm_eps", "@attention.layer_norm_epsilon"},
                             {"mlp_bias", "any(has('blk.#.ffn_up.bias'))"}),
    .keys = KEYS({"attention.layer_norm_epsilon", "(rms_norm_eps)", F32},
                 {"expert_feed_forward_length", "moe_intermediate_size", U32, "$has_experts"},
                 {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size", U32,
                  "$has_experts"},
                 {"moe_latent_size", "moe_latent_size", U32, "$has_experts && moe_latent_size"}),
    /* Settings that transformers does not read, or only to initialise and to choose kernels; and
     * keys that llama.cpp's converter writes, and nothing reads. */
    .harmless = GLOBS("auto_map", "attention_bias", "attention_head_dim", "*chunk_size", "*expand",
                      "mamba_proj_bias", "mamba_dt_*", "time_step_*", "use_mamba_kernels",
                      "rescale_prenorm_residual", "residual_in_fp32", "n_shared_experts",
                      "moe_shared_expert_overlap", "mtp_*", "num_nextn_predict_layers", "norm_eps",
                      "rope_theta", "partial_rotary_factor", "sliding_window", "rope.*",
                      "expert_shared_count"),
};

/* Without RoPE the order within a head does not matter. This is that of llama.cpp's converter. */
static const wm_rule attention[] = {
    {"layers.#.mixer.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.mixer.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.mixer.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {"layers.#.mixer.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {0},
};

static const wm_rule mlp[] = {
    {"layers.#.mixer.up_proj.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mixer.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {0},
};

#define UP_SHAPE "moe_intermediate_size, moe_latent_size ?? hidden_size"
#define DOWN_SHAPE "moe_latent_size ?? hidden_size, moe_intermediate_size"

/* The variants are how transformers 5 holds them in memory. */
static const wm_rule experts[] = {
    {"layers.#.mixer.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mixer.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {"layers.#.mixer.experts.@.up_proj.*", "blk.#.ffn_up_exps.*", UP_SHAPE},
    {"layers.#.mixer.experts.@.down_proj.*", "blk.#.ffn_down_exps.*", DOWN_SHAPE},
    {"layers.#.mixer.experts.up_proj", "blk.#.ffn_up_exps.weight", "num_local_experts, " UP_SHAPE,
     NULL, WM_RULE_VARIANT},
    {"layers.#.mixer.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, " DOWN_SHAPE, NULL, WM_RULE_VARIANT},
    {"layers.#.mixer.shared_experts.up_proj.*", "blk.#.ffn_up_shexp.*",
     "moe_shared_expert_intermediate_size, hidden_size"},
    {"layers.#.mixer.shared_experts.down_proj.*", "blk.#.ffn_down_shexp.*",
     "hidden_size, moe_shared_expert_intermediate_size"},
    {0},
};

/* The experts may work on a narrower vector than the model does. */
static const wm_rule latent_projections[] = {
    {"layers.#.mixer.fc1_latent_proj.*", "blk.#.ffn_latent_down.*", "moe_latent_size, hidden_size"},
    {"layers.#.mixer.fc2_latent_proj.*", "blk.#.ffn_latent_up.*", "hidden_size, moe_latent_size"},
    {0},
};

const wm_family wm_nemotron_h = {
    .model_type = "nemotron_h",
    .gguf_name = "nemotron_h",
    .other_gguf_names = DEFINITIONS({"nemotron_h_moe", "$has_experts"}),
    .class_name = "NemotronHForCausalLM",
    .root = "backbone.",
    .defaults = JSON({
        "max_position_embeddings": 4096, "hidden_size": 4096, "intermediate_size": 21504,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 131072,
        "rms_norm_eps": 1e-5, "ssm_state_size": 128, "n_groups": 8, "mamba_num_heads": 128,
        "num_local_experts": 8, "num_experts_per_tok": 2
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_vocabulary_key, &wm_head,
                     &mixers, &wm_hybrid, &wm_kv_heads_by_layer, &nemotron_h, &wm_mamba2,
                     &wm_optional_experts, &wm_grouped_router),
    .parts = PARTS({RULES({"embeddings.*", "token_embd.*", "vocab_size, hidden_size"})},
                   {RULES({"layers.#.norm.*", "blk.#.attn_norm.*", "hidden_size"})},
                   MAMBA2_PART("layers.#.mixer."),
                   {attention, ATTENDS},
                   {mlp, IS_MLP, .bias = "mlp_bias"},
                   {latent_projections, IS_MOE " && moe_latent_size"},
                   {experts, IS_MOE},
                   {RULES({"norm_f.*", "output_norm.*", "hidden_size"})},
                   {wm_head_rules}),
    .left_out = GLOBS("mtp.*"),
    .unadapted = GLOBS("*.ffn_latent_*"),
    .cached = HYBRID_CACHE,
    .state = MAMBA2_STATE,
};
