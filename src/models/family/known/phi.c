/* Phi-1, Phi-1.5 and Phi-2. One norm feeds both the attention and the feed-forward. */
#include "family/known/common.h"

static const wm_trait phi = {
    .fixed = JSON({
        "hidden_act": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "qk_layernorm": [false]
    }),
};

static const wm_rule after_attention[] = {
    {"layers.#.self_attn.dense.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {"layers.#.mlp.fc1.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.fc2.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"final_layernorm.*", "output_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_phi = {
    .model_type = "phi",
    .gguf_name = "phi2",
    .class_name = "PhiForCausalLM",
    .tokenizer_class = "GPT2Tokenizer",
    .root = "model.",
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .residual = WM_RESIDUAL_PARALLEL_ONE_NORM,
                       .gate = WM_GATE_NONE),
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 2048, "hidden_size": 2048,
        "intermediate_size": 8192, "num_attention_heads": 32, "vocab_size": 51200,
        "partial_rotary_factor": 0.5
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_square_attention, &wm_layer_norm,
                     &wm_partial_rope, &wm_vocabulary_key, &wm_head, &wm_rope_scaling, &phi),
    .parts = PARTS({wm_embedding_rules},
                   {RULES({"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"}),
                    .bias = WM_BIAS_ALWAYS},
                   {wm_qkv_rules, .bias = WM_BIAS_ALWAYS},
                   {after_attention, .bias = WM_BIAS_ALWAYS},
                   {wm_head_rules, .bias = WM_BIAS_ALWAYS, .flags = WM_RULE_NEVER_TIED}),
};
