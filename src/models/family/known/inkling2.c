/* Inkling 2. It has no RoPE, but a learned bias by distance. Short convolutions follow its keys,
 * values and blocks, and each block's input is attention over earlier outputs. Its makers and
 * transformers have different names for nearly every tensor; adapters have the second. */
#include "family/known/experts.h"
#include "family/known/hybrid.h"

#define HEADS "attention.head_count"

static void recover_layers(wm_config *config)
{
    wm_recover_layer_types(config, WINDOW_PATTERN, "hybrid_sliding", "hybrid");
    for (uint32_t i = 0; i < config->hparams.layer_count && i < WM_MAX_LAYERS; i++) {
        bool slides = wm_layer_key(config, WINDOW_PATTERN, i);
        wm_assume_size(config, slides ? "swa_num_attention_heads" : "num_attention_heads",
                       wm_layer_key(config, HEADS, i));
        wm_assume_size(config, slides ? "swa_num_key_value_heads" : "num_key_value_heads",
                       wm_layer_key(config, KV_HEADS, i));
    }
    wm_assume(config, "swa_head_dim", wm_get(config, "head_dim"));
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    bool is_listed = wm_get(config, "local_layer_ids");
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        bool slides = is_listed ? wm_setting_lists(config, "local_layer_ids", i) : (i + 1) % 6 != 0;
        types[i] = wm_name_value(slides ? "hybrid_sliding" : "hybrid");
    }
    wm_read_layer_types(config,
                        LAYER_TYPES({"hybrid_sliding", WM_MIXER_ATTENTION, WM_MASK_SLIDING}, {"hybrid"}));
    uint32_t widest = 0;
    for (wm_layer_hparams *layer = hp->layers; layer < hp->layers + hp->layer_count; layer++) {
        layer->head_count = hp->head_count;
        layer->head_dim = hp->usual.head_dim;
        if (layer->mask == WM_MASK_SLIDING) {
            layer->head_count = wm_get_count(config, "swa_num_attention_heads", 0);
            layer->kv_head_count = wm_get_count(config, "swa_num_key_value_heads", 0);
            layer->head_dim = wm_get_count(config, "swa_head_dim", 0);
        }
        layer->value_dim = layer->head_dim;
        uint32_t keys = wm_size_product(layer->kv_head_count, layer->head_dim);
        widest = keys > widest ? keys : widest;
    }
    /* llama.cpp gives every layer the room of the widest. */
    for (uint32_t i = 0; hp->ssm.conv_kernel <= UINT16_MAX && i < hp->layer_count; i++) {
        hp->layers[i].extra_state =
            2 * ((uint64_t)widest + hp->hidden_size) * (uint16_t)(hp->ssm.conv_kernel - 1);
    }
}

static bool has_uneven_heads(const wm_scope *at)
{
    return !wm_divides(at->layer->kv_head_count, at->layer->head_count);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    wm_require_layer_types(check, "hybrid_sliding and hybrid");
    wm_require(check, !wm_count_layers(check->config, has_uneven_heads),
               WM_CODE_UNSUPPORTED_SETTING, "has a layer whose KV heads do not divide its heads");
    wm_require(check, hp->token_count <= hp->vocab_size, WM_CODE_UNSUPPORTED_SETTING,
               "has an unpadded_vocab_size above its vocab_size");
    wm_require(check, hp->ssm.conv_kernel >= 2 && hp->ssm.conv_kernel <= 64, WM_CODE_WILL_NOT_LOAD,
               "has convolutions over %u tokens, and llama.cpp takes from 2 to 64",
               hp->ssm.conv_kernel);
}

static uint32_t heads_of(const wm_scope *at)
{
    return at->layer->head_count;
}

static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    uint64_t head_dim = wm_value_uint(wm_get(keys->config, "swa_head_dim"));
    wm_put_layer_counts(keys, HEADS, heads_of);
    wm_put_layer_counts(keys, KV_HEADS, wm_kv_heads_of);
    wm_put_size(keys, "attention.key_length_swa", head_dim);
    wm_put_size(keys, "attention.value_length_swa", head_dim);
    wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
    wm_put_count(keys, "rope.dimension_count", 0);
}

static const wm_trait inkling2 = {
    .defaults = JSON({
        "unpadded_vocab_size": 200058, "swa_num_attention_heads": 48, "swa_num_key_value_heads": 8,
        "swa_head_dim": 128, "sliding_window": 1024, "d_rel": 16, "rel_extent": 1024,
        "log_scaling_n_floor": 128000, "log_scaling_alpha": 0.1, "conv_kernel_size": 4,
        "moe_intermediate_size": 2304, "route_scale": 8.0, "rel_l2_clip_threshold": 8.0,
        "qk_l2_clip_threshold": 22.627416997969522, "n_layers_per_attn_res_block": 6,
        "mlp_gate_softcap": 4.0, "mlp_up_softcap": 25.0, "final_logit_softcapping": 30.0,
        "local_layer_ids": null
    }),
    /* The makers' own code has other forms, which transformers and llama.cpp both lack. */
    .fixed = JSON({
        "is_causal": [true],
        "scoring_func": ["sigmoid"], "q_bias": [false], "o_bias": [false], "n_shared_experts": [0],
        "use_value_norm_no_gamma": [true], "attn_res_normalize_values": [true]
    }),
    .nullable = GLOBS("layer_types"),
    .aliases = ALIASES({"sliding_window", {"sliding_window", "sliding_window_size"}},
                       {"num_local_experts", {"num_local_experts", "n_routed_experts"}},
                       {"conv_kernel_size", {"sconv_kernel_size", "conv_kernel_size"}},
                       {"max_position_embeddings", {"model_max_length", "max_position_embeddings"}},
                       {"moe_intermediate_size", {"intermediate_size", "moe_intermediate_size"}},
                       {"route_scale", {"routed_scaling_factor", "route_scale"}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, HEADS, WM_KEY_REPLACES},
        {NULL, COMPUTED, KV_HEADS, WM_KEY_REPLACES},
        {NULL, COMPUTED, "feed_forward_length", WM_KEY_REPLACES},
        {"swa_head_dim", COMPUTED, "attention.key_length_swa"},
        {"unpadded_vocab_size", FIELD(token_count), "vocab_size_unpadded"},
        {"sliding_window", FIELD(window), "attention.sliding_window"},
        {"d_rel", FIELD(relative.size), "attention.relative_length"},
        {"rel_extent", FIELD(relative.extent), "attention.relative_extent"},
        {"rel_l2_clip_threshold", FIELD(relative.clip), "attention.relative_clip"},
        {"qk_l2_clip_threshold", FIELD(qk_clip), "attention.qk_clip"},
        {"log_scaling_n_floor", FIELD(temperature_floor), "attention.log_scale_floor"},
        {"log_scaling_alpha", FIELD(temperature_scale), "attention.log_scale_alpha",
         WM_KEY_MAY_BE_ZERO},
        {"conv_kernel_size", FIELD(ssm.conv_kernel), "shortconv.l_cache"},
        {"n_layers_per_attn_res_block", FIELD(residual_block_size), "attn_res.block_size"},
        {"moe_intermediate_size", FIELD(moe.expert_size), "expert_feed_forward_length"},
        {"route_scale", FIELD(moe.scale), "expert_weights_scale"},
        {"mlp_gate_softcap", FIELD(gate_softcap), "activation.situ_beta"},
        {"mlp_up_softcap", FIELD(up_softcap), "activation.situ_linear_beta"},
        {"final_logit_softcapping", FIELD(logit_softcap), "final_logit_softcapping"}),
    .harmless = GLOBS("hidden_act", "expert_gating_func"),
    .recover = recover_layers,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

/* The makers' name, and then transformers' in memory. */
#define EITHER(own, renamed, target, shape, steps) \
    {own, target, shape, steps}, {renamed, target, shape, steps, WM_RULE_VARIANT}
#define BOTH(own, renamed, target, shape, steps) \
    EITHER("layers.#." own, "layers.#." renamed, "blk.#." target, shape, steps)
#define KEYS "num_key_value_heads * head_dim"

static const wm_rule ends[] = {
    EITHER("embed.*", "embed_tokens.*", "token_embd.*", "vocab_size, hidden_size", NULL),
    EITHER("embed_norm.*", "embed_tokens.embed_norm.*", "token_embd_norm.*", "hidden_size", NULL),
    EITHER("attn_res.output_query", "final_input.query", "output_res_query.weight", "hidden_size",
           NULL),
    {"norm.*", "output_norm.*", "hidden_size"},
    {"unembed.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD | WM_RULE_NEVER_TIED},
    {"lm_head.*", "output.*", "unpadded_vocab_size, hidden_size", STEPS(PAD_ROWS("unpadded_vocab_size", "vocab_size")),
     WM_RULE_HEAD | WM_RULE_NEVER_TIED | WM_RULE_VARIANT},
    {0},
};

static const wm_rule layers[] = {
    BOTH("attn.wq_du.*", "self_attn.q_proj.linear.*", "attn_q.*", QUERY_SHAPE, NULL),
    BOTH("attn.wk_dv.*", "self_attn.k_proj.linear.*", "attn_k.*", KEY_SHAPE, NULL),
    BOTH("attn.wv_dv.*", "self_attn.v_proj.linear.*", "attn_v.*", KEY_SHAPE, NULL),
    BOTH("attn.wr_du.*", "self_attn.relative_position_bias.linear.*", "attn_rel.*",
         "num_attention_heads * d_rel, hidden_size", NULL),
    BOTH("attn.attn_sink_proj.*", "self_attn.sink_proj.*", "attn_sink_proj.*",
         "num_attention_heads, hidden_size", NULL),
    BOTH("attn.gate_attn.*", "self_attn.o_proj.gate_proj.*", "attn_gate.*", QUERY_SHAPE, NULL),
    BOTH("attn.wo_ud.*", "self_attn.o_proj.linear.*", "attn_output.*", OUTPUT_SHAPE, NULL),
    BOTH("attn.q_l2_clip.scale", "self_attn.q_proj.norm.scale", "attn_q_clip.weight",
         "num_attention_heads, head_dim", NULL),
    BOTH("attn.rel_l2_clip.scale", "self_attn.relative_position_bias.norm.scale",
         "attn_rel_clip.weight", "num_attention_heads, d_rel", NULL),
    BOTH("attn.rel_logits_proj.proj", "self_attn.relative_position_bias.proj",
         "attn_rel_bias.weight", "d_rel, rel_extent", STEPS(TRANSPOSE)),
    BOTH("attn_sconv.*", "post_attention_convolution.conv1d.*", "attn_post_conv.*",
         "hidden_size, 1, conv_kernel", STEPS(FILTERS)),
    EITHER("attn_res.mlp_queries.#", "layers.#.mlp_input.query", "blk.#.ffn_res_query.weight",
           "hidden_size", NULL),
    BOTH("mlp_norm.*", "post_attention_layernorm.*", "ffn_norm.*", "hidden_size", NULL),
    {"layers.#.mlp.gate.weight", "blk.#.ffn_gate_inp.weight", "num_local_experts, hidden_size"},
    BOTH("mlp.gate.bias", "mlp.gate.e_score_correction_bias", "exp_probs_b.bias",
         "num_local_experts", NULL),
    {"layers.#.mlp.experts.w13_weight", "blk.#.ffn_gate_up_exps.weight",
     "num_local_experts, 2 * expert_size, hidden_size",
     STEPS(REARRANGE("e (n 2) h", "e (2 n) h"))},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight",
     "num_local_experts, 2 * expert_size, hidden_size", NULL, WM_RULE_VARIANT},
    BOTH("mlp.experts.w2_weight", "mlp.experts.down_proj", "ffn_down_exps.weight",
         "num_local_experts, hidden_size, expert_size", NULL),
    BOTH("mlp_sconv.*", "post_mlp_convolution.conv1d.*", "ffn_post_conv.*",
         "hidden_size, 1, conv_kernel", STEPS(FILTERS)),
    {0},
};

static const wm_rule sliding_layers[] = {
    BOTH("attn_norm.*", "input_layernorm.*", "attn_norm.*", "hidden_size", NULL),
    BOTH("attn.k_sconv.*", "self_attn.k_proj.sconv.conv1d.*", "attn_k_conv.*",
         KEYS ", 1, conv_kernel", STEPS(FILTERS)),
    BOTH("attn.v_sconv.*", "self_attn.v_proj.sconv.conv1d.*", "attn_v_conv.*",
         KEYS ", 1, conv_kernel", STEPS(FILTERS)),
    {0},
};

/* Here the keys and values have an input each, which also gives a part of their filters. */
#define DYNAMIC(which)                                                                          \
    BOTH(which "_input_norm.*", which "_input_layernorm.*", "attn_" which "_inp_norm.*",        \
         "hidden_size", NULL),                                                                  \
    BOTH("attn." which "_sconv.static_w", "self_attn." which "_proj.sconv.static_weight",       \
         "attn_" which "_conv.weight", "conv_kernel, " KEYS, STEPS(REVERSE, TRANSPOSE)),        \
    BOTH("attn." which "_sconv.weight_proj", "self_attn." which "_proj.sconv.weight_proj.weight", \
         "attn_" which "_conv_proj.weight", "num_key_value_heads * conv_kernel, hidden_size", NULL)

static const wm_rule full_layers[] = {
    BOTH("q_input_norm.*", "q_input_layernorm.*", "attn_q_inp_norm.*", "hidden_size", NULL),
    DYNAMIC("k"),
    DYNAMIC("v"),
    {0},
};

#define INPUT_QUERY(shape)                                                     \
    RULES(EITHER("attn_res.attn_queries.<", "layers.#.attention_input.query", \
                 "blk.#.attn_res_query.weight", shape, NULL))

static bool has_one_query(const wm_scope *at)
{
    return at->number && wm_slides(at);
}

static bool has_three_queries(const wm_scope *at)
{
    return at->number && !wm_slides(at);
}

const wm_family wm_inkling2 = {
    .model_type = "inkling2_text",
    .wrappers = GLOBS("inkling2"),
    .gguf_name = "inkling2",
    .class_name = "Inkling2ForCausalLM",
    .root = "model.llm.",
    .hparams = HPARAMS(.moe.gating = WM_GATING_SIGMOID, .moe.normalises = true),
    .defaults = JSON({
        "num_hidden_layers": 48, "max_position_embeddings": 1048576, "hidden_size": 4608,
        "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 201024,
        "num_local_experts": 384, "num_experts_per_tok": 8
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_vocabulary_key, &wm_experts, &inkling2,
                     &wm_newer_architecture),
    .parts = PARTS({ends},
                   {INPUT_QUERY("hidden_size"), has_one_query},
                   {INPUT_QUERY("3, hidden_size"), has_three_queries},
                   {sliding_layers, wm_slides},
                   {full_layers, wm_has_full_attention},
                   {layers}),
    .buffers = GLOBS("*attn_res.*_queries.*"), /* of layers that truncation has dropped */
    .left_out = GLOBS("*visual.*", "*vision_tower.*", "mtp.*", "*.mtp.*"),
    .unrunnable = "attention over earlier blocks",
};
