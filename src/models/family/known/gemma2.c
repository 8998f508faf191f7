/* The first Gemma, and Gemma 2. Their RMSNorm multiplies by 1 + weight. */
#include "family/known/common.h"

static const wm_rule final_norm[] = {
    {"norm.*", "output_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

/* ---- Gemma 2 ---- */

/* llama.cpp scales attention by head_dim, or in the 27B by hidden_size / heads. The difference from
 * query_pre_attn_scalar is folded into q_proj. The key that records it is for adapters and for
 * conversion from GGUF; llama.cpp does not read it. */
#define ASSUMED_SCALAR \
    "(num_hidden_layers == 46 ? hidden_size / num_attention_heads : head_dim ?? 256)"

/* llama.cpp always soft-caps. This cap changes a logit of 30 by less than 0.0001. */
#define NO_CAP "10000.0"

static const wm_trait gemma2 = {
    .defaults = JSON({
        "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0, "$usual_period": 2
    }),
    .fixed = JSON({
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "use_bidirectional_attention": [false]
    }),
    /* Derived, so that an explicit null is kept and does not take the default. */
    .derived = DEFINITIONS({"attn_logit_softcapping", "null"},
                           {"final_logit_softcapping", "null"},
                           {"$own_scalar", "query_pre_attn_scalar"}),
    .recovered = DEFINITIONS({"query_pre_attn_scalar", ASSUMED_SCALAR},
                             {"attn_logit_softcapping", "@attn_logit_softcapping ?? 50.0"},
                             {"final_logit_softcapping", "@final_logit_softcapping ?? 30.0"},
                             {"sliding_window", "4096"}),
    .unfolded = DEFINITIONS({"query_pre_attn_scalar", "$own_scalar"}),
    .keys = KEYS({"attn_logit_softcapping", "attn_logit_softcapping ?? " NO_CAP, F32},
                 {"final_logit_softcapping", "final_logit_softcapping ?? " NO_CAP, F32},
                 {"attention.query_pre_attn_scalar", "$own_scalar", U32,
                  "$own_scalar != " ASSUMED_SCALAR}),
    .checks = CHECKS({SOME_SLIDE, WM_CODE_OTHER_ANSWERS,
                      "has no sliding layers, which llama.cpp needs for this architecture"}),
    /* transformers reads neither. */
    .harmless = GLOBS("hidden_act", "sliding_window_size"),
};

static const wm_rule gemma2_norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {0},
};

static const wm_rule scaled_qkv[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE,
     STEPS(AFFINE("0", "sqrt(1.0 * " ASSUMED_SCALAR " / $own_scalar)"))},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

const wm_family wm_gemma2 = {
    .model_type = "gemma2",
    .gguf_name = "gemma2",
    .class_name = "Gemma2ForCausalLM",
    .tokenizer_class = "GemmaTokenizer",
    .root = "model.",
    .flags = WM_FAMILY_SCALED_TOKENS,
    .defaults = JSON({
        "num_hidden_layers": 26, "max_position_embeddings": 8192, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 256000, "sliding_window": 4096, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_tied_head, &wm_periodic_window, &gemma2, &wm_rope_scaling,
                     &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {gemma2_norms},
                   {scaled_qkv, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {final_norm},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};

/* ---- Gemma ---- */

/* The first configs say "gelu", which transformers takes for the tanh approximation. */
static const wm_trait gemma = {
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new", "gelu_fast"],
        "use_bidirectional_attention": [false]
    }),
    .harmless = GLOBS("hidden_activation"),
};

static const wm_rule gemma_norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.ffn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

const wm_family wm_gemma = {
    .model_type = "gemma",
    .gguf_name = "gemma",
    .class_name = "GemmaForCausalLM",
    .tokenizer_class = "GemmaTokenizer",
    .root = "model.",
    .flags = WM_FAMILY_SCALED_TOKENS,
    .defaults = JSON({
        "num_hidden_layers": 28, "max_position_embeddings": 8192, "hidden_size": 3072,
        "intermediate_size": 24576, "num_attention_heads": 16, "num_key_value_heads": 16,
        "head_dim": 256, "vocab_size": 256000, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_tied_head, &gemma, &wm_rope_scaling, &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {gemma_norms},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {final_norm},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};
