/* ModernBERT. Each period's first layer has full attention, and the rest a two-sided window. */
#include "family/known/classifier.h"

/* llama.cpp's numbers for two kinds of pooling. */
enum {
    MEAN = 1,
    FIRST_TOKEN = 2
};

static void recover(wm_config *config)
{
    static const wm_pair gated[] = {{"reglu", "relu"}, {"swiglu", "silu"}, {"geglu", "gelu_new"}};
    const wm_value *pattern = wm_take_key(config, WINDOW_PATTERN);
    const wm_value *activation = wm_take_key(config, "hidden_activation");
    wm_assume_real(config, "rope_theta", 10000);
    wm_assume_real(config, "rope_local_base_freq", 10000);
    if (wm_value_count(pattern)) {
        wm_recover_layer_types(config, WINDOW_PATTERN, "sliding_attention", "full_attention");
    } else if (config->hparams.window) {
        wm_assume(config, "global_attn_every_n_layers", pattern);
    } else {
        wm_assume_size(config, "global_attn_every_n_layers", 1);
    }
    for (size_t i = 0; wm_value_string(activation) && i < COUNT_OF(gated); i++) {
        if (strcmp(wm_value_string(activation), gated[i].key) == 0) {
            wm_assume_text(config, "hidden_activation", gated[i].value);
        }
    }
    wm_assume(config, "hidden_activation", activation);
    wm_assume_size(config, "local_attention", 128);
    wm_assume_text(config, "classifier_pooling",
                   wm_key_count(config, "classifier.pooling_type", 0) == FIRST_TOKEN ? "cls"
                                                                                     : "mean");
}

static bool begins_a_later_period(const wm_scope *at)
{
    return at->number && wm_has_full_attention(at);
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    bool is_listed = wm_get(config, "layer_types");
    uint32_t period = is_listed ? 0 : wm_get_count(config, "global_attn_every_n_layers", 0);
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        types[i] = wm_name_value(wm_divides(period, i) ? "full_attention" : "sliding_attention");
    }
    wm_read_layer_types(config, wm_window_types);
    hp->layer_period = is_listed ? wm_first_layer(config, begins_a_later_period) : period;
    hp->is_periodic = true;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->is_periodic &= (hp->layers[i].mask == WM_MASK_FULL) == wm_divides(hp->layer_period, i);
    }
}

static void check_settings(wm_checker *check, const wm_hparams *hp)
{
    const wm_config *config = check->config;
    const char *activation = wm_show(check, "hidden_activation");
    bool is_gelu = hp->activation == WM_GELU || hp->activation == WM_GELU_TANH;
    wm_check_whole_heads(check, hp);
    wm_check_window_types(check, hp);
    wm_require_to_run(check, is_gelu || hp->activation == WM_SILU || hp->activation == WM_RELU,
                      WM_CODE_OTHER_ANSWERS,
                      "has the hidden_activation %s, which llama.cpp lacks", activation);
    wm_require(check, is_gelu, WM_CODE_NEWER_RUNTIME, "has the hidden_activation %s" NEEDS_NEWER,
               activation);
    if (!hp->labels) {
        return;
    }
    bool has_gelu_head = wm_setting_is(config, "classifier_activation", "gelu");
    wm_require(check,
               has_gelu_head || wm_setting_is(config, "classifier_activation", "silu") ||
                   wm_setting_is(config, "classifier_activation", "tanh"),
               WM_CODE_WILL_NOT_LOAD, "has the classifier_activation %s, which llama.cpp lacks",
               wm_show(check, "classifier_activation"));
    wm_require(check, has_gelu_head && wm_setting_is(config, "classifier_pooling", "mean"),
               WM_CODE_NEWER_RUNTIME,
               "has a classifier_pooling or classifier_activation of its own" NEEDS_NEWER);
    wm_require(check, !wm_get_flag(config, "classifier_bias"), WM_CODE_UNSUPPORTED_SETTING,
               "has a classifier_bias, which llama.cpp has no place for");
}

static void write_settings(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_config *config = keys->config;
    wm_put_window_pattern(keys, hp);
    if (config->source != WM_CONFIG_GGUF) {
        wm_put_text(keys, "hidden_activation",
                    hp->activation == WM_RELU
                        ? "reglu" : wm_value_string(wm_get(config, "hidden_activation")));
    }
    if (hp->labels) {
        wm_put_size(keys, "classifier.pooling_type",
                    wm_setting_is(config, "classifier_pooling", "cls") ? FIRST_TOKEN : MEAN);
        wm_put_text(keys, "classifier.activation",
                    wm_value_string(wm_get(config, "classifier_activation")));
    }
}

static const wm_trait modernbert = {
    .defaults = JSON({
        "rope_local_base_freq": 1e4, "local_attention": 128, "global_attn_every_n_layers": 3,
        "classifier_pooling": "cls", "classifier_activation": "gelu", "classifier_bias": false,
        "hidden_activation": "gelu"
    }),
    .fixed = JSON({
        "norm_bias": [false], "attention_bias": [false], "mlp_bias": [false],
        "rope_scaling.rope_type": ["default"]
    }),
    .aliases = ALIASES({"layer_norm_eps", {"norm_eps"}},
                       {"rope_theta", {"global_rope_theta"}},
                       {"rope_local_base_freq", {"local_rope_theta"}}),
    .nullable = GLOBS("layer_types"),
    .bindings = BINDINGS({"rope_theta", FIELD(rope.freq_base), "rope.freq_base"},
                         {"rope_local_base_freq", FIELD(rope.freq_base_swa), "rope.freq_base_swa"},
                         {"local_attention", FIELD(window), "attention.sliding_window"},
                         {NULL, COMPUTED, WINDOW_PATTERN},
                         {NULL, COMPUTED, "hidden_activation"},
                         {NULL, COMPUTED, "classifier.pooling_type"},
                         {"classifier_activation", COMPUTED, "classifier.activation", 0,
                          wm_has_labels},
                         {NULL, FIELD(is_causal), "attention.causal"}),
    /* For masked language modelling, or not read by transformers. */
    .harmless = GLOBS("tie_word_embeddings", "decoder_bias", "sparse_pred*", "reference_compile",
                      "deterministic_flash_attn", "repad_logits_with_grad", "rope_parameters",
                      "rope_scaling", "position_embedding_type", "rope.scaling.type",
                      "attention.head_count_kv", "attention.layer_norm_rms_epsilon"),
    .recover = recover,
    .read = read_layers,
    .check = check_settings,
    .write = write_settings,
};

static bool is_after_first(const wm_scope *at)
{
    return at->number > 0;
}

static const wm_rule layers[] = {
    {"embeddings.tok_embeddings.*", "token_embd.*", "vocab_size, hidden_size"},
    {"embeddings.norm.*", "token_embd_norm.*", "hidden_size"},
    {"layers.#.attn.Wqkv.*", "blk.#.attn_qkv.*", "3 * hidden_size, hidden_size"},
    {"layers.#.attn.Wo.*", "blk.#.attn_output.*", SQUARE},
    {"layers.#.mlp_norm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"layers.#.mlp.Wi.*", "blk.#.ffn_up.*", "2 * intermediate_size, hidden_size"},
    {"layers.#.mlp.Wo.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"final_norm.*", "output_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_modernbert = {
    .model_type = "modernbert",
    .gguf_name = "modern-bert",
    .class_name = "ModernBertModel",
    .classifier_name = "ModernBertForSequenceClassification",
    .root = "model.",
    .flags = WM_FAMILY_ENCODER | WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .gate = WM_GATE_FUSED, .has_two_sided_window = true,
                       .rope.attention_factor = 1),
    .defaults = JSON({
        "num_hidden_layers": 22, "max_position_embeddings": 8192, "hidden_size": 768,
        "intermediate_size": 1152, "num_attention_heads": 12, "vocab_size": 50368,
        "rope_theta": 1.6e5
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &modernbert, &wm_vocabulary_key, &wm_classifier),
    .parts = PARTS({layers},
                   {RULES({"layers.#.attn_norm.*", "blk.#.attn_norm.*", "hidden_size"}),
                    is_after_first},
                   {RULES({"head.dense.*", "cls.*", SQUARE},
                          {"head.norm.*", "cls.norm.*", "hidden_size"}),
                    wm_has_labels, .flags = WM_RULE_OUTSIDE},
                   {RULES({"classifier.*", "cls.output.*", LABELS_SHAPE, NULL, WM_RULE_OUTSIDE}),
                    wm_has_labels, .bias = WM_BIAS_ALWAYS}),
    .left_out = GLOBS("head.*", "decoder.*", "cls.*"),
};
