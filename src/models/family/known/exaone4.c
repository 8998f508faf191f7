/* EXAONE 4, which is post-norm. With a sliding window, only the sliding layers have RoPE. */
#include "family/known/common.h"

/* It comes before wm_periodic_window. The 32B writes its pattern as "LLLG", beside layer_types. */
static const wm_trait exaone4 = {
    .defaults = JSON({"sliding_window_pattern": null, "$usual_period": 4}),
    .derived = DEFINITIONS({"$period", "sliding_window ? null : 1"}),
    .checks = CHECKS(
        {"!sliding_window || (num_hidden_layers == 64 && " SOME_SLIDE ")", WM_CODE_OTHER_ANSWERS,
         "has a sliding_window, which llama.cpp follows only in a model of 64 layers, some of "
         "which slide"},
        {"sliding_window || num_hidden_layers != 64", WM_CODE_OTHER_ANSWERS,
         "has 64 layers and no sliding_window, and llama.cpp gives such a model one"}),
};

static const wm_rule norms[] = {
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_exaone4 = {
    .model_type = "exaone4",
    .gguf_name = "exaone4",
    .class_name = "Exaone4ForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 16384, "num_attention_heads": 32, "num_key_value_heads": 32,
        "vocab_size": 102400, "rms_norm_eps": 1e-5, "sliding_window": 4096
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_square_attention, &exaone4, &wm_periodic_window,
                     &wm_rope_scaling, &wm_llama3_rope, &wm_silu),
    .parts = PARTS({wm_embedding_rules},
                   {wm_qkv_rules, .bias = "false"},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {norms},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
