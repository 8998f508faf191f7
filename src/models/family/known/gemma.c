/* Gemma 3. Its RMSNorm multiplies by 1 + weight. */
#include <math.h>

#include "family/known/common.h"

/* llama.cpp scales attention by head_dim, or in the 27B by hidden_size / heads. The difference from
 * query_pre_attn_scalar is folded into q_norm. */
static uint32_t assumed_scalar(const wm_hparams *hp)
{
    if (hp->layer_count == 62 && !hp->has_two_sided_window) {
        return wm_quotient(hp->hidden_size, hp->head_count);
    }
    return hp->usual.head_dim ? hp->usual.head_dim : 256;
}

static double query_scale(const wm_hparams *hp)
{
    return sqrt(assumed_scalar(hp) / hp->query_scalar);
}

static void recover(wm_config *config)
{
    wm_assume_size(config, "query_pre_attn_scalar", assumed_scalar(&config->hparams));
    wm_assume(config, "rope_local_base_freq", wm_take_key(config, "rope.local.freq_base"));
    wm_assume_real(config, "rope_local_base_freq", 10000);
    if (!config->hparams.window) {
        wm_assume_size(config, "sliding_window_pattern", 1);
    } else if (!wm_value_count(wm_take_key(config, WINDOW_PATTERN))) {
        wm_assume(config, "sliding_window_pattern", wm_take_key(config, WINDOW_PATTERN));
    }
    wm_assume(config, "sliding_window", wm_take_key(config, "context_length"));
}

static void read_scales(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->embedding_scale = sqrt(hp->hidden_size);
    hp->attention_scale = 1 / sqrt(assumed_scalar(hp));
}

static const wm_trait gemma3 = {
    .defaults = JSON({
        "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6,
        "final_logit_softcapping": null
    }),
    .fixed = JSON({"hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"]}),
    .bindings = BINDINGS(
        {"query_pre_attn_scalar", FIELD(query_scalar)},
        {"rope_local_base_freq", FIELD(rope.freq_base_swa), "rope.freq_base_swa"},
        {"final_logit_softcapping", FIELD(logit_softcap), "final_logit_softcapping",
         WM_KEY_OPTIONAL}),
    /* transformers reads neither setting. The keys are Ollama's names for the two bases. */
    .harmless = GLOBS("attn_logit_softcapping", "hidden_act", "rope.local.freq_base",
                      "rope.global.freq_base"),
    .recover = recover,
    .read = read_scales,
};

static const wm_rule layer_norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim",
     STEPS(AFFINE(1, query_scale))},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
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
    .flags = WM_FAMILY_NO_SPACE_PREFIX,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .qk_norm = WM_QK_NORM_PER_HEAD),
    .defaults = gemma3_defaults,
    .traits = TRAITS(ROTARY_DECODER, &wm_periodic_window, &gemma3, &wm_rope_scaling,
                     &wm_attention_bias, &causal),
    .parts = PARTS({wm_embedding_rules},
                   {layer_norms},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules}),
    .left_out = wm_towers,
};

/* ---- EmbeddingGemma, which has two dense modules after its pooling ---- */

static void write_embedder(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_window_pattern(keys, hp);
    if (hp->dense_size) {
        wm_put_size(keys, "dense_2_feat_in", hp->hidden_size);
        wm_put_size(keys, "dense_2_feat_out", hp->dense_size);
        wm_put_size(keys, "dense_3_feat_in", hp->dense_size);
        wm_put_size(keys, "dense_3_feat_out", hp->hidden_size);
    }
}

static void read_embedder(wm_config *config, wm_hparams *hp)
{
    hp->dense_size = wm_key_count(config, "dense_2_feat_out", 0);
}

static const wm_trait embedder = {
    .fixed = JSON({"use_bidirectional_attention": [true]}),
    .bindings = BINDINGS({"sliding_window", FIELD(window), "attention.sliding_window"}),
    .harmless = GLOBS("dense_?_feat_*"),
    .read = read_embedder,
    .write = write_embedder,
};

const wm_family wm_embeddinggemma = {
    .model_type = "gemma3_text",
    .marker = "use_bidirectional_attention",
    .gguf_name = "gemma-embedding",
    .class_name = "Gemma3TextModel",
    .tokenizer_class = "GemmaTokenizer",
    .flags = WM_FAMILY_ENCODER | WM_FAMILY_NO_SPACE_PREFIX,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .qk_norm = WM_QK_NORM_PER_HEAD,
                       .has_two_sided_window = true),
    .defaults = gemma3_defaults,
    .traits = TRAITS(&embedder, ROTARY_DECODER, &wm_periodic_window, &gemma3, &wm_rope_scaling,
                     &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {layer_norms},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_plus_one_final_norm_rules},
                   {RULES({"2_Dense.linear.*", "dense_2.*", "dense_size, hidden_size"},
                          {"3_Dense.linear.*", "dense_3.*", "hidden_size, dense_size"}),
                    wm_has_dense_module}),
    .left_out = GLOBS("lm_head.*", "output.weight"),
};
