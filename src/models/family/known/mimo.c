/* MiMo-V2-Flash. Its sliding layers have attention sinks and twice the KV heads, and its values are
 * narrower than its keys. The published config and transformers' own have different settings for
 * the same things, and both are read. */
#include "family/known/experts.h"
#include "family/known/hybrid.h"
#include "family/known/mtp.h"

#define LOCAL_BASE "rope_local_base_freq"

static void recover_layers(wm_config *config)
{
    wm_recover_layer_types(config, WINDOW_PATTERN, "sliding_attention", "full_attention");
    wm_value *types = wm_assume_by_layer(config, "mlp_layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        bool is_sparse = wm_layer_has_tensor(config, "blk.#.ffn_gate_inp.weight", i);
        types[i] = wm_name_value(is_sparse ? "sparse" : "dense");
    }
    uint32_t multiple = wm_layer_key(config, WINDOW_PATTERN, 0) ? 2 : 1;
    wm_assume_size(config, "num_key_value_heads", wm_layer_key(config, KV_HEADS, 0) / multiple);
    wm_assume_flag(config, "norm_topk_prob", true);
    wm_assume_real(config, "attention_value_scale", 1);
    wm_assume_real(config, LOCAL_BASE, 10000);
}

/* An item of a published list of zeros and ones, or else the fallback. */
static bool is_marked(wm_config *config, const char *list, uint32_t layer, bool fallback)
{
    const wm_value *marks = wm_get(config, list);
    return marks ? wm_count_in(config, wm_item_of(config, marks, layer, list), list) : fallback;
}

static void derive_layers(wm_config *config)
{
    wm_value *mixers = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; mixers && i < config->hparams.layer_count; i++) {
        bool slides = is_marked(config, "hybrid_layer_pattern", i, i && (i + 1) % 6);
        mixers[i] = wm_name_value(slides ? "sliding_attention" : "full_attention");
    }
    wm_value *blocks = wm_assume_by_layer(config, "mlp_layer_types");
    for (uint32_t i = 0; blocks && i < config->hparams.layer_count; i++) {
        blocks[i] = wm_name_value(is_marked(config, "moe_layer_freq", i, i) ? "sparse" : "dense");
    }
    /* That one does not count the token itself, except in mlx-lm, and so in our folders for it. */
    bool is_for_mlx =
        wm_value_find(config->given, "quantization") && wm_value_find(config->given, "layer_types");
    if (wm_get(config, "sliding_window_size") && !is_for_mlx) {
        uint64_t before = wm_get_count(config, "sliding_window_size", 0);
        wm_set(config, "sliding_window", wm_uint_value(before + 1));
    }
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    uint32_t doubled = wm_size_product(2, hp->usual.kv_head_count);
    wm_read_layer_types(config, wm_window_types);
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        wm_layer_hparams *layer = &hp->layers[i];
        layer->ffn = wm_has_mlp_type(config, i, "sparse") ? WM_FFN_EXPERTS : WM_FFN_DENSE;
        layer->kv_head_count = layer->mask == WM_MASK_SLIDING ? doubled : hp->usual.kv_head_count;
    }
    hp->mtp_layer = (wm_layer_hparams){.mask = WM_MASK_SLIDING, .kv_head_count = doubled};
    hp->usual.value_dim = wm_get_count(config, "v_head_dim", 0);
}

static bool states_fraction(const wm_config *config)
{
    const wm_value *parameters = wm_value_find(config->given, "rope_parameters");
    return config->source == WM_CONFIG_GGUF ||
           wm_value_find(config->given, "partial_rotary_factor") ||
           wm_value_find(wm_value_find(parameters, "full_attention"), "partial_rotary_factor");
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    const wm_value *parameters = wm_value_find(check->config->given, "rope_parameters");
    const wm_value *sliding = wm_value_find(parameters, "sliding_attention");
    const wm_value *stated = wm_value_find(sliding, "partial_rotary_factor");
    double fraction = stated ? wm_value_float(stated) : 0.334;
    wm_require_layer_types(check, "sliding_attention and full_attention");
    wm_require(check, wm_divides(2 * (uint64_t)hp->usual.kv_head_count, hp->head_count),
               WM_CODE_UNSUPPORTED_SETTING,
               "has %u heads, which twice its num_key_value_heads does not divide", hp->head_count);
    wm_require(check, !sliding || wm_whole_size(fraction * hp->usual.head_dim) == hp->rope.dims,
               WM_CODE_UNSUPPORTED_SETTING,
               "has a partial_rotary_factor for each type of layer, and llama.cpp one for both");
    wm_require(check, hp->rope.scaling == WM_ROPE_UNSCALED || states_fraction(check->config),
               WM_CODE_UNSUPPORTED_SETTING,
               "scales the rope, and has no partial_rotary_factor, so that only its full layers "
               "rotate all of each head; llama.cpp has one factor for both types");
    wm_require(check, wm_count_layers(check->config, wm_slides), WM_CODE_WILL_NOT_LOAD,
               "has no sliding layer among the %u that are converted, and llama.cpp needs one",
               hp->layer_count);
}

static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_counts(keys, KV_HEADS, wm_kv_heads_of);
    wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
}

static const wm_trait mimo = {
    .defaults = JSON({
        "v_head_dim": 128, "sliding_window": 129, "sliding_window_size": null,
        "attention_value_scale": 0.707, "rope_local_base_freq": 1e4, "hybrid_layer_pattern": null,
        "moe_layer_freq": null
    }),
    .fixed = JSON({
        "attention_bias": [false], "norm_topk_prob": [true], "routed_scaling_factor": [1.0],
        "scoring_func": ["sigmoid"], "add_swa_attention_sink_bias": [true],
        "add_full_attention_sink_bias": [false], "n_shared_experts": [0], "is_causal": [true]
    }),
    .nullable = GLOBS("layer_types", "mlp_layer_types", "attention_value_scale"),
    .aliases = ALIASES({"rms_norm_eps", {"rms_norm_eps", "layernorm_epsilon", "rms_norm_eps"}},
                       {LOCAL_BASE, {"swa_rope_theta", LOCAL_BASE}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, KV_HEADS, WM_KEY_REPLACES},
        {"v_head_dim", FIELD(usual.value_dim), "attention.value_length", WM_KEY_REPLACES},
        {"sliding_window", FIELD(window), "attention.sliding_window"},
        {LOCAL_BASE, FIELD(rope.freq_base_swa), "rope.freq_base_swa"},
        {"attention_value_scale", FIELD(value_scale), "attention.value_scale", WM_KEY_OPTIONAL}),
    /* The tensors' shapes show whether the sliding layers' sizes agree. */
    .harmless = GLOBS("auto_map", "swa_*head*", "attention_chunk_size", "expert_gating_func"),
    .recover = recover_layers,
    .derive = derive_layers,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

static const wm_rule attention[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*",
     "num_key_value_heads * v_head_dim, hidden_size"},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*",
     "hidden_size, num_attention_heads * v_head_dim"},
    {0},
};

/* The variant is transformers' name in memory. */
static const wm_rule sinks[] = {
    {"layers.#.self_attn.attention_sink_bias", "blk.#.attn_sinks.weight", "num_attention_heads"},
    {"layers.#.self_attn.sinks", "blk.#.attn_sinks.weight", "num_attention_heads", NULL,
     WM_RULE_VARIANT},
    {0},
};

const wm_family wm_mimo_v2_flash = {
    .model_type = "mimo_v2_flash",
    .gguf_name = "mimo2",
    .class_name = "MiMoV2FlashForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_ROPE_BY_TYPE,
    .hparams = HPARAMS(.moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 48, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 16384, "num_attention_heads": 64, "num_key_value_heads": 4,
        "head_dim": 192, "vocab_size": 152576, "rms_norm_eps": 1e-5, "rope_theta": 5e6,
        "partial_rotary_factor": 0.334, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 8
    }),
    .traits = TRAITS(&wm_mtp, &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope,
                     &wm_vocabulary_key, &wm_head, &wm_silu, &wm_rope_scaling, &mimo,
                     &wm_grouped_router, &wm_biased_router, &wm_experts, &wm_narrow_experts),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {attention},
                   {sinks, wm_slides},
                   {wm_gated_mlp_rules, wm_is_dense},
                   {wm_router_bias_rules, wm_is_sparse},
                   {wm_expert_rules, wm_is_sparse},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
    .left_out = GLOBS("mtp.*", "*.mtp.*"),
};
