/* StarCoder2: biases everywhere, and a feed-forward with no gate. */
#include "family/known/common.h"

static const wm_trait starcoder2 = {
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"], "use_bias": [true]
    }),
    .aliases = ALIASES({"layer_norm_eps", {"norm_epsilon"}}),
    /* The published configs have these from the training code. transformers reads none. */
    .harmless = GLOBS("mlp_type", "norm_type", "activation_function", "layer_norm_epsilon",
                      "*softmax_in_fp32", "scale_attn_weights"),
};

static const wm_rule mlp[] = {
    {"layers.#.mlp.c_fc.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.c_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {0},
};

const wm_family wm_starcoder2 = {
    .model_type = "starcoder2",
    .gguf_name = "starcoder2",
    .class_name = "Starcoder2ForCausalLM",
    .tokenizer_class = "GPT2Tokenizer",
    .root = "model.",
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .gate = WM_GATE_NONE),
    .defaults = JSON({
        "num_hidden_layers": 30, "max_position_embeddings": 4096, "hidden_size": 3072,
        "intermediate_size": 12288, "num_attention_heads": 24, "num_key_value_heads": 2,
        "vocab_size": 49152, "tie_word_embeddings": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_square_attention, &wm_layer_norm, &wm_rope,
                     &wm_vocabulary_key, &wm_head, &wm_rope_scaling, &wm_window,
                     &wm_unsupported_window, &starcoder2),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules, .bias = WM_BIAS_ALWAYS},
                   {wm_qkv_rules, .bias = WM_BIAS_ALWAYS},
                   {wm_attention_output_rules, .bias = WM_BIAS_ALWAYS},
                   {mlp, .bias = WM_BIAS_ALWAYS},
                   {wm_final_norm_rules, .bias = WM_BIAS_ALWAYS},
                   {wm_head_rules}),
};
