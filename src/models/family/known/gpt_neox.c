/* GPT-NeoX and Pythia, which store each head's query, key and value together. */
#include "family/known/common.h"

static void read_residual(wm_config *config, wm_hparams *hp)
{
    if (wm_get_flag(config, "use_parallel_residual")) {
        hp->residual = WM_RESIDUAL_PARALLEL;
    }
}

static void write_residual(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flag(keys, "use_parallel_residual", hp->residual == WM_RESIDUAL_PARALLEL);
}

/* llama.cpp has only the tanh form of GELU, which is within 0.0005 of the exact one. */
static const wm_trait gpt_neox = {
    .defaults = JSON({"use_parallel_residual": true}),
    .fixed = JSON({
        "hidden_act": ["gelu", "gelu_fast", "gelu_new", "gelu_pytorch_tanh"],
        "attention_bias": [true]
    }),
    .aliases = ALIASES({"rope_theta", {"rotary_emb_base"}},
                       {"partial_rotary_factor", {"rotary_pct"}}),
    .bindings = BINDINGS({"use_parallel_residual", COMPUTED, "use_parallel_residual"}),
    .harmless = GLOBS("is_decoder"),
    .read = read_residual,
    .write = write_residual,
};

/* Every head has its own key and value, whatever else a config says. */
static const wm_trait whole_heads = {
    .nullable = GLOBS("head_dim"),
    .bindings = BINDINGS({"head_dim", FIELD(usual.head_dim)},
                         {NULL, FIELD(head_count), "attention.head_count_kv"}),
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
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .gate = WM_GATE_NONE),
    .defaults = JSON({
        "num_hidden_layers": 44, "max_position_embeddings": 2048, "hidden_size": 6144,
        "intermediate_size": 24576, "num_attention_heads": 64, "vocab_size": 50432,
        "partial_rotary_factor": 0.25
    }),
    .traits = TRAITS(&wm_sizes, &whole_heads, &wm_square_attention, &wm_layer_norm,
                     &wm_partial_rope, &wm_vocabulary_key, &wm_head, &wm_rope_scaling,
                     &wm_causal, &gpt_neox),
    .parts = PARTS({RULES({"embed_in.*", "token_embd.*", "vocab_size, hidden_size"})},
                   {wm_norm_rules, .bias = WM_BIAS_ALWAYS},
                   {layers, .bias = WM_BIAS_ALWAYS},
                   {head, .flags = WM_RULE_OUTSIDE | WM_RULE_NEVER_TIED}),
    .buffers = GLOBS("*layers.*.attention.bias", "*layers.*.attention.masked_bias"),
};
