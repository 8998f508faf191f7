/* Gemma 3. Its RMSNorm multiplies by 1 + weight. */
#include "family/known/common.h"

/* llama.cpp scales attention by head_dim, or in the 27B by hidden_size / heads. The difference from
 * query_pre_attn_scalar is folded into q_norm. */
#define ASSUMED_SCALAR \
    "(num_hidden_layers == 62 && !$embeds ? hidden_size / num_attention_heads : head_dim ?? 256)"

static const wm_trait gemma3 = {
    .defaults = JSON({
        "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6,
        "final_logit_softcapping": null
    }),
    .fixed = JSON({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"]}),
    .recovered = DEFINITIONS({"query_pre_attn_scalar", ASSUMED_SCALAR},
                             {"rope_local_base_freq", "@rope.local.freq_base ?? 10000.0"},
                             {"$period", "sliding_window ? null : 1"},
                             {"sliding_window_pattern", "$period ?? (layer_types ? null : "
                                                        "@attention.sliding_window_pattern)"},
                             {"sliding_window", "$context"}),
    .keys = KEYS({"rope.freq_base_swa", "rope_local_base_freq", F32},
                 {"final_logit_softcapping", "final_logit_softcapping", F32,
                  "final_logit_softcapping"}),
    /* transformers reads neither setting. The keys are Ollama's names for the two bases. */
    .harmless = GLOBS("attn_logit_softcapping", "hidden_act", "rope.local.freq_base",
                      "rope.global.freq_base"),
};

static const wm_rule layer_norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim",
     STEPS(AFFINE("1", "sqrt(1.0 * " ASSUMED_SCALAR " / query_pre_attn_scalar)"))},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {0},
};

static const wm_rule final_norm[] = {
    {"norm.*", "output_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

static const char gemma3_defaults[] = JSON({
    "num_hidden_layers": 26, "max_position_embeddings": 131072, "hidden_size": 2304,
    "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "vocab_size": 262208, "rope_theta": 1e6, "sliding_window": 4096,
    "tie_word_embeddings": true
});

static const wm_trait causal = {.fixed = JSON({"use_bidirectional_attention": [false]})};

const wm_family wm_gemma3 = {
    .model_type = "gemma3_text",
    .wrappers = GLOBS("gemma3"),
    .gguf_name = "gemma3",
    .class_name = "Gemma3ForCausalLM",
    .tokenizer_class = "GemmaTokenizer",
    .root = "model.",
    .flags = WM_FAMILY_SCALED_TOKENS,
    .defaults = gemma3_defaults,
    .traits = TRAITS(ROTARY_DECODER, &wm_periodic_window, &gemma3, &wm_rope_scaling,
                     &wm_attention_bias, &causal),
    .parts = PARTS({wm_embedding_rules},
                   {layer_norms},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {final_norm},
                   {wm_head_rules}),
    .left_out = wm_towers,
};

/* EmbeddingGemma sees half of its window on each side, and has two dense modules after its
 * pooling. */
static const wm_trait embedder = {
    .fixed = JSON({"use_bidirectional_attention": [true]}),
    .derived = DEFINITIONS({"$embeds", "true"}),
    .recovered = DEFINITIONS({"$embeds", "true"}),
    .keys = KEYS({"attention.sliding_window", "sliding_window", U32, NULL, WM_KEY_REPLACES},
                 {"attention.sliding_window_pattern", "($period)", U32, "$is_periodic",
                  WM_KEY_REPLACES},
                 {"attention.sliding_window_pattern", "layer_types[layer] == 'sliding_attention'",
                  FLAG, "!$is_periodic", WM_KEY_BY_LAYER | WM_KEY_REPLACES},
                 {"dense_2_feat_in", "(hidden_size)", U32, "$dense_width"},
                 {"dense_2_feat_out", "$dense_width", U32, "$dense_width"},
                 {"dense_3_feat_in", "($dense_width)", U32, "$dense_width"},
                 {"dense_3_feat_out", "(hidden_size)", U32, "$dense_width"}),
};

const wm_family wm_embeddinggemma = {
    .model_type = "gemma3_text",
    .marker = "use_bidirectional_attention",
    .gguf_name = "gemma-embedding",
    .class_name = "Gemma3TextModel",
    .tokenizer_class = "GemmaTokenizer",
    .flags = WM_FAMILY_ENCODER | WM_FAMILY_SCALED_TOKENS,
    .defaults = gemma3_defaults,
    .traits = TRAITS(&embedder, ROTARY_DECODER, &wm_periodic_window, &gemma3, &wm_rope_scaling,
                     &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {layer_norms},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {final_norm},
                   {RULES({"2_Dense.linear.*", "dense_2.*", "$dense_width, hidden_size"},
                          {"3_Dense.linear.*", "dense_3.*", "hidden_size, $dense_width"}),
                    "$dense_width"}),
    .left_out = GLOBS("lm_head.*", "output.weight"),
    .cached = "0",
    .window = "0",
};
