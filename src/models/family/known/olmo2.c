/* OLMo 2 and Olmo 3, which are post-norm. */
#include "family/known/common.h"

static const wm_rule_group parts[] = {
    {wm_embedding_rules},
    {wm_qkv_rules},
    {wm_all_heads_qk_norm_rules},
    {wm_output_norm_rules},
    {wm_attention_output_rules},
    {wm_gated_mlp_rules},
    {wm_final_norm_rules},
    {wm_head_rules, .flags = WM_RULE_NEVER_TIED},
    {0},
};

#define OLMO_TRAITS \
    ROTARY_DECODER, &wm_square_attention, &wm_rope_scaling, &wm_silu, &wm_attention_bias

const wm_family wm_olmo2 = {
    .model_type = "olmo2",
    .gguf_name = "olmo2",
    .class_name = "Olmo2ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_OUTPUT_NORM, .qk_norm = WM_QK_NORM_ALL_HEADS),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 50304,
        "rms_norm_eps": 1e-5
    }),
    .traits = TRAITS(OLMO_TRAITS),
    .parts = parts,
};

/* ---- Olmo 3, whose rope_theta and scaling are only for the full-attention layers ---- */

static void recover_local_base(wm_config *config)
{
    wm_assume(config, "rope_local_base_freq", wm_get(config, "rope_theta"));
}

static void check_bases(wm_checker *check, const wm_hparams *hp)
{
    wm_require_to_run(check, hp->rope.freq_base_swa == hp->rope.freq_base, WM_CODE_OTHER_ANSWERS,
                      "has a rope_theta of %g, and of %g for its sliding layers; llama.cpp has one "
                      "for all", hp->rope.freq_base, hp->rope.freq_base_swa);
}

static const wm_trait olmo3 = {
    .defaults = JSON({"rope_local_base_freq": 5e5}),
    .bindings = BINDINGS({"rope_local_base_freq", FIELD(rope.freq_base_swa)},
                         {NULL, FIELD(rope.freq_base_swa), "rope.freq_base_swa"}),
    .recover = recover_local_base,
    .check = check_bases,
};

static bool has_window(const wm_config *config)
{
    return wm_value_uint(wm_config_key(config, "attention.sliding_window"));
}

const wm_family wm_olmo3 = {
    .model_type = "olmo3",
    .gguf_name = "olmo2",
    .claims_gguf = has_window,
    .class_name = "Olmo3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_ROPE_BY_TYPE | WM_FAMILY_UNSCALED_WINDOWS,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_OUTPUT_NORM, .qk_norm = WM_QK_NORM_ALL_HEADS,
                       .layer_period = 4),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 50304,
        "rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096
    }),
    .traits = TRAITS(OLMO_TRAITS, &wm_periodic_window, &olmo3),
    .parts = parts,
};
