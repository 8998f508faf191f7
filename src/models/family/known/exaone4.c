/* EXAONE 4, which is post-norm. With a sliding window, only the sliding layers have RoPE. */
#include "family/known/common.h"

static void derive_layer_types(wm_config *config)
{
    wm_value *types = config->hparams.window ? NULL : wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        types[i] = wm_name_value("full_attention");
    }
}

static void check_window(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, !hp->window || (hp->layer_count == 64 && wm_some_slide(hp)),
               WM_CODE_OTHER_ANSWERS,
               "has a sliding_window, which llama.cpp follows only in a model of 64 layers, some "
               "of which slide");
    wm_require(check, hp->window || hp->layer_count != 64, WM_CODE_OTHER_ANSWERS,
               "has 64 layers and no sliding_window, and llama.cpp gives such a model one");
}

/* The 32B writes its pattern as "LLLG", beside layer_types. */
static const wm_trait exaone4 = {
    .defaults = JSON({"sliding_window_pattern": null}),
    .derive = derive_layer_types,
    .check = check_window,
};

const wm_family wm_exaone4 = {
    .model_type = "exaone4",
    .gguf_name = "exaone4",
    .class_name = "Exaone4ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.residual = WM_RESIDUAL_OUTPUT_NORM, .qk_norm = WM_QK_NORM_PER_HEAD,
                       .layer_period = 4, .rope.is_only_in_windows = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 16384, "num_attention_heads": 32, "num_key_value_heads": 32,
        "vocab_size": 102400, "rms_norm_eps": 1e-5, "sliding_window": 4096
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_square_attention, &exaone4, &wm_periodic_window,
                     &wm_rope_scaling, &wm_llama3_rope, &wm_silu),
    .parts = PARTS({wm_embedding_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_NEVER},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_output_norm_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
