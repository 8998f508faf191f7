/* Nemotron-H. Each layer is one norm and one mixer: Mamba-2, attention without RoPE, a
 * feed-forward or experts. llama.cpp tells which from the KV heads and the width of each. */
#include "family/known/experts.h"
#include "family/known/mamba2.h"
#include "family/known/mtp.h"


static void recover_mixers(wm_config *config)
{
    const char *feed_forward = config->hparams.moe.expert_count ? "moe" : "mlp";
    uint32_t first_width = 0;
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        uint32_t width = wm_layer_key(config, WIDTHS, i);
        types[i] = wm_name_value(width                               ? feed_forward
                                 : wm_layer_key(config, KV_HEADS, i) ? "full_attention"
                                                                     : "linear_attention");
        first_width = first_width ? first_width : width;
    }
    wm_assume_size(config, "intermediate_size", config->hparams.moe.expert_count ? 0 : first_width);
}

/* Published configs have a letter for each layer, and transformers 5 saves a list. */
static void derive_mixers(wm_config *config)
{
    static const char letters[] = "M*E-";
    static const char *const names[] = {"linear_attention", "full_attention", "moe", "mlp"};
    const wm_value *listed = wm_get(config, "layer_types");
    if (listed) {
        wm_assume_size(config, "num_hidden_layers", listed->count);
        return;
    }
    wm_assume_text(config, "hybrid_override_pattern", "ME*-");
    const char *pattern = wm_value_string(wm_get(config, "hybrid_override_pattern"));
    wm_assume_size(config, "num_hidden_layers", pattern ? strlen(pattern) : 0);
    if (!pattern || strlen(pattern) < config->hparams.layer_count) {
        wm_reject(config, "hybrid_override_pattern");
        return;
    }
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        const char *letter = strchr(letters, pattern[i]);
        types[i] = wm_name_value(letter ? names[letter - letters] : "unknown");
    }
}

static void read_mixers(wm_config *config, wm_hparams *hp)
{
    const wm_value *types = wm_get(config, "layer_types");
    wm_read_layer_types(config,
                        LAYER_TYPES(MAMBA2_TYPES, {"mlp", WM_MIXER_NONE}, {"moe", WM_MIXER_NONE}));
    hp->has_experts = false;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        wm_layer_hparams *layer = &hp->layers[i];
        layer->ffn = WM_FFN_NONE;
        if (layer->mixer == WM_MIXER_NONE) {
            const char *name = wm_value_string(wm_item_of(config, types, i, "layer_types"));
            layer->ffn = strcmp(name, "moe") == 0 ? WM_FFN_EXPERTS : WM_FFN_DENSE;
        }
        hp->has_experts |= layer->ffn == WM_FFN_EXPERTS;
    }
    if (!hp->ssm.inner_size) {
        hp->ssm.inner_size = wm_size_product(hp->ssm.head_count, hp->ssm.head_dim);
    }
}

static void check_mixers(wm_checker *check, const wm_hparams *hp)
{
    /* A pattern may have given the types, so no setting is named. */
    wm_require(check, !wm_count_layers(check->config, wm_is_unknown_layer), WM_CODE_UNSUPPORTED_SETTING,
               "has a type of layer other than Mamba, attention, mlp and moe");
    wm_require(check, !hp->has_experts || !wm_count_layers(check->config, wm_is_dense),
               WM_CODE_WILL_NOT_LOAD,
               "has both mlp and moe layers, and llama.cpp runs only one kind in a model");
}

static uint32_t width_of(const wm_scope *at)
{
    return wm_is_dense(at) ? at->layer->intermediate_size
                           : wm_is_sparse(at) ? at->hp->moe.expert_size : 0;
}

static void write_widths(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_counts(keys, WIDTHS, width_of);
}

static const wm_trait mixers = {
    .nullable = GLOBS("hybrid_override_pattern", "num_hidden_layers", "layer_types"),
    .aliases = ALIASES({"layer_types", {"layer_types", "layers_block_type"}}),
    .bindings = BINDINGS({NULL, COMPUTED, WIDTHS, WM_KEY_REPLACES}),
    .recover = recover_mixers,
    .derive = derive_mixers,
    .read = read_mixers,
    .check = check_mixers,
    .write = write_widths,
};

static void recover(wm_config *config)
{
    const wm_ssm_hparams *ssm = &config->hparams.ssm;
    wm_assume_size(config, "mamba_head_dim", wm_quotient(ssm->inner_size, ssm->head_count));
    wm_assume(config, "rms_norm_eps", wm_take_key(config, "attention.layer_norm_epsilon"));
    wm_assume_flag(config, "mlp_bias", wm_has_tensor(config, "blk.#.ffn_up.bias"));
}

static bool has_latent_experts(const wm_scope *at)
{
    return at->hp->has_experts && at->hp->moe.latent_size;
}

static bool has_latent_projections(const wm_scope *at)
{
    return wm_is_sparse(at) && at->hp->moe.latent_size;
}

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
    .bindings = BINDINGS(
        {"mamba_head_dim", FIELD(ssm.head_dim)},
        {"mlp_bias", FIELD(mlp_bias)},
        {NULL, FIELD(norm_eps), "attention.layer_norm_epsilon"},
        {"moe_intermediate_size", FIELD(moe.expert_size), "expert_feed_forward_length", 0,
         wm_has_experts},
        {"moe_shared_expert_intermediate_size", FIELD(moe.shared_size),
         "expert_shared_feed_forward_length", 0, wm_has_experts},
        {"moe_latent_size", FIELD(moe.latent_size), "moe_latent_size", 0, has_latent_experts}),
    /* Settings that transformers does not read, or only to initialise and to choose kernels; and
     * keys that llama.cpp's converter writes, and nothing reads. */
    .harmless = GLOBS("auto_map", "attention_bias", "attention_head_dim", "*chunk_size", "*expand",
                      "mamba_proj_bias", "mamba_dt_*", "time_step_*", "use_mamba_kernels",
                      "rescale_prenorm_residual", "residual_in_fp32", "n_shared_experts",
                      "moe_shared_expert_overlap", "mtp_*", "norm_eps",
                      "rope_theta", "partial_rotary_factor", "sliding_window", "rope.*",
                      "expert_shared_count"),
    .recover = recover,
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

#define EXPERT_UP_SHAPE "expert_size, expert_input_size"
#define EXPERT_DOWN_SHAPE "expert_input_size, expert_size"

/* The variants are how transformers 5 holds them in memory. */
static const wm_rule experts[] = {
    {"layers.#.mixer.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mixer.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {"layers.#.mixer.experts.@.up_proj.*", "blk.#.ffn_up_exps.*", EXPERT_UP_SHAPE},
    {"layers.#.mixer.experts.@.down_proj.*", "blk.#.ffn_down_exps.*", EXPERT_DOWN_SHAPE},
    {"layers.#.mixer.experts.up_proj", "blk.#.ffn_up_exps.weight", "num_local_experts, " EXPERT_UP_SHAPE,
     NULL, WM_RULE_VARIANT},
    {"layers.#.mixer.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, " EXPERT_DOWN_SHAPE, NULL, WM_RULE_VARIANT},
    {"layers.#.mixer.switch_mlp.fc1.weight", "blk.#.ffn_up_exps.weight", "num_local_experts, " EXPERT_UP_SHAPE, NULL, MLX},
    {"layers.#.mixer.switch_mlp.fc2.weight", "blk.#.ffn_down_exps.weight", "num_local_experts, " EXPERT_DOWN_SHAPE, NULL, MLX},
    {"layers.#.mixer.shared_experts.up_proj.*", "blk.#.ffn_up_shexp.*",
     "shared_expert_size, hidden_size"},
    {"layers.#.mixer.shared_experts.down_proj.*", "blk.#.ffn_down_shexp.*",
     "hidden_size, shared_expert_size"},
    {0},
};

/* The experts may work on a narrower vector than the model does. */
static const wm_rule latent_projections[] = {
    {"layers.#.mixer.fc1_latent_proj.*", "blk.#.ffn_latent_down.*",
     "expert_input_size, hidden_size"},
    {"layers.#.mixer.fc2_latent_proj.*", "blk.#.ffn_latent_up.*",
     "hidden_size, expert_input_size"},
    {0},
};

/* An MTP layer is stored as two, with attention and with experts, of which llama.cpp makes one
 * block. It drafts only for a model that has experts. */
static const wm_rule mtp_rules[] = {
    {"mtp.layers.0.enorm.*", "blk.#.nextn.enorm.*", "hidden_size"},
    {"mtp.layers.0.hnorm.*", "blk.#.nextn.hnorm.*", "hidden_size"},
    {"mtp.layers.0.eh_proj.*", "blk.#.nextn.eh_proj.*", EH_PROJ_SHAPE},
    {"mtp.layers.0.norm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"mtp.layers.1.norm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"mtp.layers.1.final_layernorm.*", "blk.#.nextn.shared_head_norm.*", "hidden_size"},
    {0},
};

static const wm_rule_group mtp_parts[] = {
    {mtp_rules, wm_has_experts, .flags = WM_RULE_OUTSIDE},
    {attention, wm_has_experts, .flags = WM_RULE_OUTSIDE, .prefix = "mtp.layers.0."},
    {latent_projections, has_latent_experts, .flags = WM_RULE_OUTSIDE, .prefix = "mtp.layers.1."},
    {experts, wm_has_experts, .flags = WM_RULE_OUTSIDE, .prefix = "mtp.layers.1."},
    {0},
};

static const char *choose_architecture(const wm_config *config)
{
    return config->hparams.has_experts ? "nemotron_h_moe" : NULL;
}

const wm_family wm_nemotron_h = {
    .model_type = "nemotron_h",
    .gguf_name = "nemotron_h",
    .other_gguf_names = GLOBS("nemotron_h_moe"),
    .choose_gguf_name = choose_architecture,
    .class_name = "NemotronHForCausalLM",
    .root = "backbone.",
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_MTP_APART,
    .hparams = HPARAMS(.gate = WM_GATE_NONE, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "max_position_embeddings": 4096, "hidden_size": 4096, "intermediate_size": 21504,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 131072,
        "rms_norm_eps": 1e-5, "ssm_state_size": 128, "n_groups": 8, "mamba_num_heads": 128,
        "num_local_experts": 8, "num_experts_per_tok": 2
    }),
    .traits = TRAITS(&wm_mtp, &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_vocabulary_key, &wm_head,
                     &mixers, &wm_hybrid, &wm_kv_heads_by_layer, &nemotron_h, &wm_mamba2,
                     &wm_optional_experts, &wm_grouped_router),
    .parts = PARTS({RULES({"embeddings.*", "token_embd.*", "vocab_size, hidden_size"})},
                   {RULES({"layers.#.norm.*", "blk.#.attn_norm.*", "hidden_size"})},
                   MAMBA2_PART("layers.#.mixer."),
                   {attention, wm_attends},
                   {mlp, wm_is_dense, .bias = WM_BIAS_MLP},
                   {latent_projections, has_latent_projections},
                   {experts, wm_is_sparse},
                   {RULES({"norm_f.*", "output_norm.*", "hidden_size"})},
                   {wm_head_rules}),
    .mtp_parts = mtp_parts,
    .left_out = GLOBS("mtp.*"),
    .unadapted = GLOBS("*.ffn_latent_*"),
};
