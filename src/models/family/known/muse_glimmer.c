/* Muse Glimmer: Gemma 2's sandwich norms, with gated attention, and RoPE only in sliding layers. */
#include "family/known/common.h"
#include "family/known/divisors.h"
#include "family/names.h"

/* ---- Its QK norm has no weights, and a factor for the queries. llama.cpp has that as weights. ---- */

#define QUERY_NORM "blk.#.attn_q_norm.weight"
#define KEY_NORM "blk.#.attn_k_norm.weight"

static wm_status add_norm(const wm_hparams *hp, wm_catalog *draft, const char *name, double weight,
                          wm_error *error)
{
    wm_divisors weights = {.count = hp->usual.head_dim};
    for (int64_t i = 0; i < weights.count; i++) {
        weights.items[i] = (float)weight;
    }
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        const char *kept = wm_arena_format(draft->arena, "%s", wm_expand_name(name, i, 0, false).text);
        TRY_ALLOC(kept, error);
        TRY(wm_add_divisors(draft, kept, &weights, error));
    }
    return WM_STATUS_OK;
}

static wm_status add_norms(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    double factor = wm_value_float(wm_get(config, "qk_scale_factor"));
    if (config->hparams.usual.head_dim > WM_MAX_FREQUENCIES) {
        return wm_fail_setting(config, "head_dim", error);
    }
    if (!(factor > 0 && factor < 1e9)) {
        return wm_fail_setting(config, "qk_scale_factor", error);
    }
    TRY(add_norm(&config->hparams, draft, QUERY_NORM, factor, error));
    return add_norm(&config->hparams, draft, KEY_NORM, 1, error);
}

/* The one value that every layer's weights have, or zero. */
static wm_status read_norm(const wm_config *config, const char *name, float *weight, wm_error *error)
{
    *weight = 0;
    for (uint32_t layer = 0; layer < config->hparams.layer_count; layer++) {
        wm_divisors weights;
        TRY(wm_read_divisors(config, wm_expand_name(name, layer, 0, false).text, &weights, error));
        *weight = layer ? *weight : weights.items[0];
        for (int64_t i = 0; i < weights.count; i++) {
            *weight = weights.items[i] == *weight ? *weight : 0;
        }
        if (!weights.count || *weight == 0) {
            *weight = 0;
            break;
        }
    }
    return WM_STATUS_OK;
}

static wm_status recover_factor(wm_config *config, wm_error *error)
{
    float queries;
    float keys;
    TRY(read_norm(config, QUERY_NORM, &queries, error));
    TRY(read_norm(config, KEY_NORM, &keys, error));
    if (queries > 0 && keys > 0) {
        wm_assume_real(config, "qk_scale_factor", (double)queries * (double)keys);
    } else {
        wm_config_fail(config, WM_ERR_UNSUPPORTED,
                       "%s has QK norms that no qk_scale_factor gives. Leave out --target to keep "
                       "llama.cpp's names.", config->file);
    }
    return WM_STATUS_OK;
}

static const wm_trait query_factor = {
    .defaults = JSON({"qk_scale_factor": 3.87}),
    .recover_added = recover_factor,
    .add_tensors = add_norms,
    .added = GLOBS("blk.*.attn_[qk]_norm.weight"),
};

/* ---- Layers. Unless a config lists them, every fourth from the end has full attention. ---- */

static void recover_layers(wm_config *config)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    bool is_listed = wm_value_count(wm_take_key(config, WINDOW_PATTERN));
    uint32_t period = is_listed ? 0 : wm_key_count(config, WINDOW_PATTERN, 4);
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        bool slides = is_listed ? wm_layer_key(config, WINDOW_PATTERN, i) : !wm_divides(period, i + 1);
        types[i] = wm_name_value(slides ? "sliding_attention" : "full_attention");
    }
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    wm_value *bases = wm_assume_by_layer(config, "layer_rope_theta");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        types[i] = wm_name_value((hp->layer_count - 1 - i) % 4 ? "sliding_attention" : "full_attention");
    }
    wm_read_layer_types(config, wm_window_types);
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        bool rotates = config->source == WM_CONFIG_GGUF ? hp->layers[i].mask == WM_MASK_SLIDING
                                                        : (hp->layer_count - 1 - i) % 4 != 0;
        if (bases) {
            bases[i] = wm_float_value(rotates ? hp->rope.freq_base : 0);
        }
        const wm_value *base = wm_item_of(config, wm_get(config, "layer_rope_theta"), i, "layer_rope_theta");
        hp->layers[i].skips_rope = wm_value_float(base) == 0;
    }
}

static bool rotates_otherwise(const wm_scope *at)
{
    return at->layer->skips_rope == wm_slides(at);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    const wm_config *config = check->config;
    wm_require_layer_types(check, "sliding_attention and full_attention");
    wm_require_to_run(check, !wm_count_layers(config, rotates_otherwise), WM_CODE_OTHER_ANSWERS,
                      "has a layer_rope_theta of %s, and llama.cpp has RoPE in just the sliding "
                      "layers", wm_show(check, "layer_rope_theta"));
    wm_require_to_run(check,
                      hp->rope.scaling != WM_ROPE_YARN &&
                          (hp->rope.scaling != WM_ROPE_LINEAR || hp->rope.factor == 1),
                      WM_CODE_OTHER_ANSWERS,
                      "scales the rope of its sliding layers, which llama.cpp cannot");
    wm_require(check, wm_count_layers(config, wm_slides), WM_CODE_WILL_NOT_LOAD,
               "has no sliding layer among the %u that are converted, and llama.cpp needs one",
               hp->layer_count);
}

static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
}

static const wm_trait muse_glimmer = {
    .defaults = JSON({
        "sliding_window": 2048, "final_logit_softcapping": 20.0,
        "output_multiplier": 0.19611613513818404
    }),
    .fixed = JSON({
        "hidden_activation": ["silu", "swish"], "attention_bias": [false], "post_norm_eps": [1e-8],
        "is_causal": [true]
    }),
    .nullable = GLOBS("layer_types", "layer_rope_theta"),
    .bindings = BINDINGS({"sliding_window", FIELD(window), "attention.sliding_window"},
                         {"final_logit_softcapping", FIELD(logit_softcap), "final_logit_softcapping"},
                         {"output_multiplier", FIELD(logit_scale), "logit_scale"},
                         {"post_norm_eps", FIELD(output_norm_eps)}),
    .recover = recover_layers,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

static const wm_rule norms_and_gate[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.gate_proj.*", "blk.#.attn_gate.*", QUERY_SHAPE},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {0},
};

const wm_family wm_muse_glimmer = {
    .model_type = "muse_glimmer_text",
    .wrappers = GLOBS("muse_glimmer"),
    .gguf_name = "muse-glimmer",
    .class_name = "MuseGlimmerForConditionalGeneration",
    .root = "model.language_model.",
    .flags = WM_FAMILY_ALWAYS_WRAPPED,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .qk_norm = WM_QK_NORM_PER_HEAD,
                       .output_gate = WM_OUTPUT_GATE_PER_CHANNEL, .rope.pairs_adjacent = true,
                       .normalises_embeddings = true),
    .defaults = JSON({
        "num_hidden_layers": 52, "max_position_embeddings": 131072, "hidden_size": 6656,
        "intermediate_size": 19968, "num_attention_heads": 32, "num_key_value_heads": 2,
        "head_dim": 128, "vocab_size": 202048, "rms_norm_eps": 1e-5
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &muse_glimmer, &query_factor,
                     &wm_newer_architecture),
    .parts = PARTS({wm_embedding_rules},
                   {norms_and_gate},
                   {wm_interleaved_qkv_rules},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
    .left_out = GLOBS("*vision_*"),
};
