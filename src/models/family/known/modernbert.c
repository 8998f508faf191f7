/* ModernBERT. Each period's first layer has full attention, and the rest a two-sided window. */
#include "family/known/classifier.h"

#define PATTERN "@attention.sliding_window_pattern"
#define ACTIVATION "@hidden_activation"
#define GELUS "'gelu', 'gelu_new', 'gelu_fast', 'gelu_pytorch_tanh'"
/* llama.cpp's numbers for two kinds of pooling. */
#define MEAN "1"
#define FIRST_TOKEN "2"
#define LAYER_TYPE "(layer % $stride ? 'sliding_attention' : 'full_attention')"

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
    .derived = DEFINITIONS(
        {"$stride", "layer_types ? first(layer && layer_types[layer] == 'full_attention')"
                    " : global_attn_every_n_layers"},
        {"layer_types", LAYER_TYPE},
        {"$is_periodic", "all(layer_types[layer] == " LAYER_TYPE ")"}),
    .recovered = DEFINITIONS({"rope_theta", "10000.0"},
                             {"rope_local_base_freq", "10000.0"},
                             {"global_attn_every_n_layers",
                              "length(" PATTERN ") ? null : local_attention ? " PATTERN " : 1"},
                             {"layer_types", "!length(" PATTERN ") ? null : " PATTERN
                                             "[layer] ? 'sliding_attention' : 'full_attention'"},
                             {"hidden_activation",
                              ACTIVATION " == 'reglu' ? 'relu' : "
                              ACTIVATION " == 'swiglu' ? 'silu' : "
                              ACTIVATION " == 'geglu' ? 'gelu_new' : " ACTIVATION},
                             {"local_attention", "128"},
                             {"classifier_pooling",
                              "@classifier.pooling_type == " FIRST_TOKEN " ? 'cls' : 'mean'"}),
    .keys = KEYS({"rope.freq_base", "rope_theta", F32},
                 {"rope.freq_base_swa", "rope_local_base_freq", F32},
                 {"attention.sliding_window", "local_attention", U32},
                 {"attention.sliding_window_pattern", "($stride)", U32,
                  "$is_periodic && !length(" PATTERN ")"},
                 SLIDING_LAYERS_KEY,
                 {"hidden_activation", "hidden_activation == 'relu' ? 'reglu' : hidden_activation",
                  TEXT, "!@block_count"},
                 {"classifier.pooling_type",
                  "classifier_pooling == 'cls' ? " FIRST_TOKEN " : " MEAN, U32, "$labels"},
                 {"classifier.activation", "classifier_activation", TEXT, "$labels"},
                 {"attention.causal", "false", FLAG}),
    .checks = CHECKS(
        WHOLE_HEADS,
        SLIDING_LAYERS_CHECKS,
        {SOME_SEE_ALL, WM_CODE_WILL_NOT_LOAD, ONLY_SLIDING_ENCODER},
        {"contains([" GELUS ", 'silu', 'swish', 'relu'], hidden_activation)", WM_CODE_OTHER_ANSWERS,
         "has the hidden_activation {hidden_activation}, which llama.cpp lacks",
         .is_recorded = true},
        {"contains([" GELUS "], hidden_activation)", WM_CODE_NEWER_RUNTIME,
         "has the hidden_activation {hidden_activation}" NEEDS_NEWER},
        {"!$labels || contains(['gelu', 'silu', 'tanh'], classifier_activation)",
         WM_CODE_WILL_NOT_LOAD,
         "has the classifier_activation {classifier_activation}, which llama.cpp lacks"},
        {"!$labels || (classifier_pooling == 'mean' && classifier_activation == 'gelu')",
         WM_CODE_NEWER_RUNTIME,
         "has a classifier_pooling or classifier_activation of its own" NEEDS_NEWER},
        {"!$labels || !classifier_bias", WM_CODE_UNSUPPORTED_SETTING,
         "has a classifier_bias, which llama.cpp has no place for"}),
    /* For masked language modelling, or not read by transformers. */
    .harmless = GLOBS("tie_word_embeddings", "decoder_bias", "sparse_pred*", "reference_compile",
                      "deterministic_flash_attn", "repad_logits_with_grad", "rope_parameters",
                      "rope_scaling", "position_embedding_type", "rope.scaling.type",
                      "attention.head_count_kv", "attention.layer_norm_rms_epsilon"),
};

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
    .defaults = JSON({
        "num_hidden_layers": 22, "max_position_embeddings": 8192, "hidden_size": 768,
        "intermediate_size": 1152, "num_attention_heads": 12, "vocab_size": 50368,
        "rope_theta": 1.6e5
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &modernbert, &wm_vocabulary_key, &wm_classifier),
    .parts = PARTS({layers},
                   {RULES({"layers.#.attn_norm.*", "blk.#.attn_norm.*", "hidden_size"}), "layer"},
                   {RULES({"head.dense.*", "cls.*", SQUARE},
                          {"head.norm.*", "cls.norm.*", "hidden_size"}),
                    "$labels", .flags = WM_RULE_OUTSIDE},
                   {RULES({"classifier.*", "cls.output.*", LABELS_SHAPE, NULL, WM_RULE_OUTSIDE}),
                    "$labels", .bias = "true"}),
    .left_out = GLOBS("head.*", "decoder.*", "cls.*"),
    .cached = "0",
    .window = "0",
};
