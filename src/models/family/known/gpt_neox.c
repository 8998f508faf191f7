/* GPT-NeoX and Pythia, which store each head's query, key and value together. */
#include "family/known/common.h"

/* llama.cpp has only the tanh form of GELU, which is within 0.0005 of the exact one. */
static const wm_trait gpt_neox = {
    .defaults = JSON({"use_parallel_residual": true}),
    .fixed = JSON({
        "hidden_act": ["gelu", "gelu_fast", "gelu_new", "gelu_pytorch_tanh"],
        "attention_bias": [true]
    }),
    .aliases = ALIASES({"rope_theta", {"rotary_emb_base"}},
                       {"partial_rotary_factor", {"rotary_pct"}}),
    .keys = KEYS({"use_parallel_residual", "use_parallel_residual", FLAG}),
    .harmless = GLOBS("is_decoder"),
};

/* Every head has its own key and value, whatever else a config says. */
static const wm_trait whole_heads = {
    .derived = DEFINITIONS({"head_dim", "hidden_size / num_attention_heads"}),
    .keys = KEYS({"attention.head_count_kv", "(num_attention_heads)", U32}),
    .harmless = GLOBS("num_key_value_heads"),
};

static const wm_rule layers[] = {
    {"layers.#.attention.query_key_value.*", "blk.#.attn_qkv.*", "3 * hidden_size, hidden_size",
     STEPS(REARRANGE("(n 3 head_dim) ...", "(3 n head_dim) ..."))},
    {"layers.#.attention.dense.*", "blk.#.attn_output.*", "hidden_size, hidden_size"},
    {"layers.#.mlp.dense_h_to_4h.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.dense_4h_to_h.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"final_layer_norm.*", "output_norm.*", "hidden_size"},
    {0},
};

/* The variant is how transformers 5 holds it in memory. */
static const wm_rule head[] = {
    {"embed_out.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD},
    {"lm_head.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD | WM_RULE_VARIANT},
    {0},
};

const wm_family wm_gpt_neox = {
    .model_type = "gpt_neox",
    .gguf_name = "gptneox",
    .class_name = "GPTNeoXForCausalLM",
    .tokenizer_class = "GPTNeoXTokenizer",
    .root = "gpt_neox.",
    .defaults = JSON({
        "num_hidden_layers": 44, "max_position_embeddings": 2048, "hidden_size": 6144,
        "intermediate_size": 24576, "num_attention_heads": 64, "vocab_size": 50432,
        "partial_rotary_factor": 0.25
    }),
    .traits = TRAITS(&wm_sizes, &whole_heads, &wm_square_attention, &wm_layer_norm,
                     &wm_partial_rope, &wm_vocabulary_key, &wm_head, &wm_rope_scaling,
                     &wm_causal, &gpt_neox),
    .parts = PARTS({RULES({"embed_in.*", "token_embd.*", "vocab_size, hidden_size"})},
                   {wm_norm_rules, .bias = "true"},
                   {layers, .bias = "true"},
                   {head, .flags = WM_RULE_OUTSIDE | WM_RULE_NEVER_TIED}),
    .buffers = GLOBS("*layers.*.attention.bias", "*layers.*.attention.masked_bias"),
    .cached = "2 * hidden_size",
};
