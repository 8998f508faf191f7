/* What llama.cpp runs as "mistral3": Ministral 3, and Mistral inside the mistral3 wrapper. */
#include "family/known/common.h"

static const wm_rule_group parts[] = {
    {wm_embedding_rules},
    {wm_norm_rules},
    {wm_interleaved_qkv_rules, .bias = "false"},
    {wm_attention_output_rules, .bias = "false"},
    {wm_gated_mlp_rules, .bias = "false"},
    {wm_final_norm_rules},
    {wm_head_rules},
    {0},
};

#define MULTIPLIER "@rope.scaling.yarn_log_multiplier"
/* llama.cpp's YaRN attention factor for a scaling factor and a log multiplier. */
#define ATTENTION_FACTOR(factor, multiplier) \
    "(1.0 + 0.1 * log(" factor ")) / (1.0 + " multiplier " * (0.1 * log(" factor ")))"

/* It comes before wm_rope_scaling. For this architecture llama.cpp reads YaRN's betas, and the log
 * multiplier, which is mscale_all_dim where mscale is 1. */
static const wm_trait yarn = {
    .derived = DEFINITIONS(
        {"$reads_betas", "true"},
        {"$has_multiplier", "rope_scaling.rope_type == 'yarn' && (rope_scaling.factor ?? 0) > 1 && "
                            "rope_scaling.mscale == 1 && !!rope_scaling.mscale_all_dim"},
        {"$usual_attention_factor",
         "$has_multiplier ? " ATTENTION_FACTOR("rope_scaling.factor", "rope_scaling.mscale_all_dim")
         " : null"}),
    .recovered = DEFINITIONS(
        {"rope_scaling.mscale", MULTIPLIER " ? 1.0 : null"},
        {"rope_scaling.attention_factor",
         MULTIPLIER " && @rope.scaling.attn_factor ? @rope.scaling.attn_factor * "
         ATTENTION_FACTOR("@rope.scaling.factor", MULTIPLIER) " : null"}),
    .keys = KEYS(
        {"rope.scaling.yarn_log_multiplier", "rope_scaling.mscale_all_dim", F32,
         "$has_multiplier"}),
};

#define MISTRAL3_TRAITS                                                              \
    ROTARY_DECODER, &wm_window, &wm_silu, &yarn, &wm_rope_scaling, &wm_llama3_rope, \
    &wm_unsupported_window
#define WINDOW "@block_count ? 0 : sliding_window"

const wm_family wm_mistral3 = {
    .model_type = "mistral3",
    .wrappers = GLOBS("mistral3"),
    .text_type = "mistral",
    .gguf_name = "mistral3",
    .class_name = "MistralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 32000, "sliding_window": 4096, "tie_word_embeddings": true
    }),
    .traits = TRAITS(MISTRAL3_TRAITS),
    .parts = parts,
    .left_out = wm_towers,
    .window = WINDOW,
};

/* Llama 4's attention temperature: queries are scaled by the log of position / original context. */
static const wm_trait temperature = {
    .defaults = JSON({
        "rope_scaling.llama_4_scaling_beta": null, "rope_scaling.max_position_embeddings": null
    }),
    .recovered = DEFINITIONS({"rope_scaling.original_max_position_embeddings",
                              "@rope.scaling.original_context_length ?? $context"}),
    .keys = KEYS({"attention.temperature_scale", "rope_scaling.llama_4_scaling_beta", F32, NULL,
                  WM_KEY_MAY_BE_ZERO},
                 {"rope.scaling.original_context_length", "($original_context)", U32}),
};

const wm_family wm_ministral3 = {
    .model_type = "ministral3",
    .wrappers = GLOBS("mistral3"),
    .gguf_name = "mistral3",
    .gguf_when = "@attention.temperature_scale",
    .class_name = "Ministral3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 34, "max_position_embeddings": 262144, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 131072, "rms_norm_eps": 1e-5,
        "$rope_parameters": {
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "beta_fast": 32.0,
            "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
            "original_max_position_embeddings": 16384
        }
    }),
    .traits = TRAITS(MISTRAL3_TRAITS, &temperature),
    .parts = parts,
    .left_out = wm_towers,
    .window = WINDOW,
};
