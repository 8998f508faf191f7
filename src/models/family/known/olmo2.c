/* OLMo 2 and Olmo 3, which are post-norm. */
#include "family/known/common.h"

static const wm_rule norms[] = {
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "num_attention_heads * head_dim"},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "num_key_value_heads * head_dim"},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

static const wm_rule_group parts[] = {
    {wm_embedding_rules},
    {wm_qkv_rules},
    {norms},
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
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 50304,
        "rms_norm_eps": 1e-5
    }),
    .traits = TRAITS(OLMO_TRAITS),
    .parts = parts,
};

/* ---- Olmo 3 ---- */

/* As in transformers, rope_theta and the scaling are only for the full-attention layers. */
static const wm_trait olmo3 = {
    .defaults = JSON({"rope_local_base_freq": 5e5, "$usual_period": 4, "$spares_sliding": true}),
    .recovered = DEFINITIONS({"rope_local_base_freq", "rope_theta"}),
    .keys = KEYS({"rope.freq_base_swa", "(rope_local_base_freq)", F32}),
    .checks = CHECKS({"rope_local_base_freq == rope_theta", WM_CODE_OTHER_ANSWERS,
                      "has a rope_theta of {rope_theta}, and of {rope_local_base_freq} for its "
                      "sliding layers; llama.cpp has one for all",
                      .is_recorded = true}),
};

const wm_family wm_olmo3 = {
    .model_type = "olmo3",
    .gguf_name = "olmo2",
    .gguf_when = "@attention.sliding_window",
    .class_name = "Olmo3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_ROPE_BY_TYPE,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 50304,
        "rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096
    }),
    .traits = TRAITS(OLMO_TRAITS, &wm_periodic_window, &olmo3),
    .parts = parts,
};
