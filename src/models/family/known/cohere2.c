/* Command R7B and Command A. One norm feeds both the attention and the feed-forward. Only the
 * sliding-window layers have RoPE, which pairs adjacent values, as llama.cpp's does. */
#include "family/known/common.h"

static const wm_trait cohere2 = {
    .defaults = JSON({"logit_scale": 0.0625, "sliding_window_pattern": 4}),
    .recovered = DEFINITIONS({"sliding_window_pattern",
                              "layer_types ? null : @attention.sliding_window_pattern"}),
    .keys = KEYS({"logit_scale", "logit_scale", F32}),
    .checks = CHECKS({SOME_SLIDE, WM_CODE_UNSUPPORTED_SETTING,
                      "has no sliding layers, which llama.cpp needs for this architecture"}),
    /* The published configs have these from the training code. transformers reads none. */
    .harmless = GLOBS("layer_switch", "order_of_interleaved_layers", "position_embedding_type",
                      "rotary_pct", "use_embedding_sharing", "use_gated_activation",
                      "use_parallel_*"),
};

const wm_family wm_cohere2 = {
    .model_type = "cohere2",
    .gguf_name = "cohere2",
    .class_name = "Cohere2ForCausalLM",
    .tokenizer_class = "CohereTokenizer",
    .root = "model.",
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
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_ALWAYS_TIED}),
};
