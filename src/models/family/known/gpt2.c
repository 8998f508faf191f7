/* GPT-2, whose Conv1D matrices are stored transposed, as [inputs, outputs]. */
#include "family/known/common.h"

static void derive_width(wm_config *config)
{
    wm_assume_size(config, "intermediate_size", 4 * (uint64_t)config->hparams.hidden_size);
}

static const wm_trait gpt2 = {
    .fixed = JSON({
        "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        "scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false],
        "add_cross_attention": [false]
    }),
    .aliases = ALIASES({"hidden_size", {"hidden_size", "n_embd"}},
                       {"num_hidden_layers", {"num_hidden_layers", "n_layer"}},
                       {"num_attention_heads", {"num_attention_heads", "n_head"}},
                       {"max_position_embeddings", {"max_position_embeddings", "n_positions"}},
                       {"intermediate_size", {"n_inner"}},
                       {"layer_norm_eps", {"layer_norm_epsilon"}}),
    .nullable = GLOBS("intermediate_size"),
    .harmless = GLOBS("n_ctx", "summary_*", "reorder_and_upcast_attn", "n_special",
                      "predict_special_tokens", "attention.head_count_kv"),
    .derive = derive_width,
};

static const wm_rule embeddings[] = {
    {"wte.*", "token_embd.*", "vocab_size, hidden_size"},
    {"wpe.*", "position_embd.*", POSITIONS_SHAPE, STEPS(USED_POSITIONS)},
    {0},
};

static const wm_rule layers[] = {
    {"h.#.ln_1.*", "blk.#.attn_norm.*", "hidden_size"},
    {"h.#.attn.c_attn.*", "blk.#.attn_qkv.*", "hidden_size, 3 * hidden_size", STEPS(TRANSPOSE)},
    {"h.#.attn.c_proj.*", "blk.#.attn_output.*", "hidden_size, hidden_size", STEPS(TRANSPOSE)},
    {"h.#.ln_2.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"h.#.mlp.c_fc.*", "blk.#.ffn_up.*", "hidden_size, intermediate_size", STEPS(TRANSPOSE)},
    {"h.#.mlp.c_proj.*", "blk.#.ffn_down.*", "intermediate_size, hidden_size", STEPS(TRANSPOSE)},
    {"ln_f.*", "output_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_gpt2 = {
    .model_type = "gpt2",
    .gguf_name = "gpt2",
    .class_name = "GPT2LMHeadModel",
    .tokenizer_class = "GPT2Tokenizer",
    .root = "transformer.",
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .gate = WM_GATE_NONE),
    .defaults = JSON({
        "num_hidden_layers": 12, "max_position_embeddings": 1024, "hidden_size": 768,
        "num_attention_heads": 12, "vocab_size": 50257, "tie_word_embeddings": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &wm_learned_positions, &wm_head, &wm_causal, &gpt2),
    .parts = PARTS({embeddings}, {layers, .bias = WM_BIAS_ALWAYS}, {wm_head_rules}),
    .buffers = GLOBS("*h.*.attn.bias", "*h.*.attn.masked_bias"),
};
