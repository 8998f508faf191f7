/* Command R7B and Command A. One norm feeds both the attention and the feed-forward. Only the
 * sliding-window layers have RoPE, which pairs adjacent values, as llama.cpp's does. */
#include "family/known/common.h"

static void recover_period(wm_config *config)
{
    if (!wm_get(config, "layer_types")) {
        wm_assume(config, "sliding_window_pattern", wm_take_key(config, WINDOW_PATTERN));
    }
}

static void check_window(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_some_slide(hp), WM_CODE_UNSUPPORTED_SETTING,
               "has no sliding layers, which llama.cpp needs for this architecture");
}

static const wm_trait cohere2 = {
    .defaults = JSON({"logit_scale": 0.0625, "sliding_window_pattern": 4}),
    .bindings = BINDINGS({"logit_scale", FIELD(logit_scale), "logit_scale"}),
    /* The published configs have these from the training code. transformers reads none. */
    .harmless = GLOBS("layer_switch", "order_of_interleaved_layers", "position_embedding_type",
                      "rotary_pct", "use_embedding_sharing", "use_gated_activation",
                      "use_parallel_*"),
    .recover = recover_period,
    .check = check_window,
};

const wm_family wm_cohere2 = {
    .model_type = "cohere2",
    .gguf_name = "cohere2",
    .class_name = "Cohere2ForCausalLM",
    .tokenizer_class = "CohereTokenizer",
    .root = "model.",
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .residual = WM_RESIDUAL_PARALLEL_ONE_NORM,
                       .rope.pairs_adjacent = true, .rope.is_only_in_windows = true),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 8192, "hidden_size": 8192,
        "intermediate_size": 22528, "num_attention_heads": 64, "vocab_size": 256000,
        "sliding_window": 4096, "tie_word_embeddings": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_square_attention, &wm_layer_norm, &wm_rope,
                     &wm_vocabulary_key, &wm_head, &wm_tied_head, &wm_periodic_window,
                     &wm_rope_scaling, &wm_silu, &wm_attention_bias, &cohere2),
    .parts = PARTS({wm_embedding_rules},
                   {RULES({"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"})},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};
