/* The first Gemma, and Gemma 2. Their RMSNorm multiplies by 1 + weight. */
#include <math.h>

#include "family/known/common.h"

/* ---- Gemma 2 ---- */

#define SCALAR_KEY "attention.query_pre_attn_scalar"
/* llama.cpp always soft-caps. This cap changes a logit of 30 by less than 0.0001. */
#define NO_CAP 10000.0

/* llama.cpp scales attention by head_dim, or in the 27B by hidden_size / heads. The difference from
 * query_pre_attn_scalar is folded into q_proj. The key that records it is for adapters and for
 * conversion from GGUF; llama.cpp does not read it. */
static uint32_t assumed_scalar(const wm_hparams *hp)
{
    if (hp->layer_count == 46) {
        return wm_quotient(hp->hidden_size, hp->head_count);
    }
    return hp->usual.head_dim ? hp->usual.head_dim : 256;
}

static double query_scale(const wm_hparams *hp)
{
    return sqrt(assumed_scalar(hp) / hp->query_scalar);
}

/* The 2B, the 9B and the 27B, whose scalar is the one that llama.cpp assumes. */
static bool has_published_size(const wm_hparams *hp)
{
    return (hp->layer_count == 26 && hp->hidden_size == 2304) ||
           (hp->layer_count == 42 && hp->hidden_size == 3584) ||
           (hp->layer_count == 46 && hp->hidden_size == 4608);
}

static void recover(wm_config *config)
{
    wm_assume_size(config, "query_pre_attn_scalar", assumed_scalar(&config->hparams));
    wm_assume(config, "attn_logit_softcapping", wm_take_key(config, "attn_logit_softcapping"));
    wm_assume_real(config, "attn_logit_softcapping", 50);
    wm_assume(config, "final_logit_softcapping", wm_take_key(config, "final_logit_softcapping"));
    wm_assume_real(config, "final_logit_softcapping", 30);
    wm_assume_size(config, "sliding_window", 4096);
}

static void read_scales(wm_config *config, wm_hparams *hp)
{
    hp->embedding_scale = sqrt(hp->hidden_size);
    hp->attention_scale = 1 / sqrt(assumed_scalar(hp));
    if (wm_config_key(config, SCALAR_KEY)) {
        hp->query_scalar = wm_key_count(config, SCALAR_KEY, 0);
    } else if (wm_config_key(config, "vocab_size") && !has_published_size(hp)) {
        /* llama.cpp's converter folds nothing, and writes no vocab_size for this architecture. */
        config->missing_scale_key = SCALAR_KEY;
    }
}

static void check_window(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_some_slide(hp), WM_CODE_OTHER_ANSWERS,
               "has no sliding layers, which llama.cpp needs for this architecture");
}

static void write_scales(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_real(keys, "attn_logit_softcapping",
                wm_get(keys->config, "attn_logit_softcapping") ? hp->attention_softcap : NO_CAP);
    wm_put_real(keys, "final_logit_softcapping",
                wm_get(keys->config, "final_logit_softcapping") ? hp->logit_softcap : NO_CAP);
    if (hp->query_scalar != assumed_scalar(hp) || !has_published_size(hp)) {
        uint32_t scalar = wm_whole_size(hp->query_scalar);
        wm_put_size(keys, SCALAR_KEY, scalar == hp->query_scalar ? scalar : 0);
    }
}

static const wm_trait gemma2 = {
    .defaults = JSON({
        "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0
    }),
    .fixed = JSON({
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "use_bidirectional_attention": [false]
    }),
    .nullable = GLOBS("attn_logit_softcapping", "final_logit_softcapping"),
    .bindings = BINDINGS({"query_pre_attn_scalar", FIELD(query_scalar)},
                         {"attn_logit_softcapping", FIELD(attention_softcap)},
                         {"final_logit_softcapping", FIELD(logit_softcap)}),
    /* transformers reads neither. */
    .harmless = GLOBS("hidden_act", "sliding_window_size"),
    .recover = recover,
    .read = read_scales,
    .check = check_window,
    .write = write_scales,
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
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, STEPS(AFFINE(0, query_scale))},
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
    .flags = WM_FAMILY_NO_SPACE_PREFIX,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .layer_period = 2),
    .defaults = JSON({
        "num_hidden_layers": 26, "max_position_embeddings": 8192, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 256000, "sliding_window": 4096, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_tied_head, &wm_periodic_window, &gemma2, &wm_rope_scaling,
                     &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {gemma2_norms},
                   {scaled_qkv, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};

/* ---- Gemma ---- */

/* The first configs say "gelu", which transformers takes for the tanh approximation. */
static void read_gemma(wm_config *config, wm_hparams *hp)
{
    hp->embedding_scale = sqrt(hp->hidden_size);
    if (wm_setting_is(config, "hidden_act", "gelu")) {
        hp->activation = WM_GELU_TANH;
    }
}

static const wm_trait gemma = {
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new", "gelu_fast"],
        "use_bidirectional_attention": [false]
    }),
    .harmless = GLOBS("hidden_activation"),
    .read = read_gemma,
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
    .flags = WM_FAMILY_NO_SPACE_PREFIX,
    .defaults = JSON({
        "num_hidden_layers": 28, "max_position_embeddings": 8192, "hidden_size": 3072,
        "intermediate_size": 24576, "num_attention_heads": 16, "num_key_value_heads": 16,
        "head_dim": 256, "vocab_size": 256000, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_tied_head, &gemma, &wm_rope_scaling, &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {gemma_norms},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};
