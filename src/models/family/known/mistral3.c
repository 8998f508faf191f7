/* What llama.cpp runs as "mistral3": Ministral 3, and Mistral inside the mistral3 wrapper. */
#include "family/known/common.h"

#define MULTIPLIER "rope.scaling.yarn_log_multiplier"

static void recover_yarn(wm_config *config)
{
    double multiplier = wm_value_float(wm_take_key(config, MULTIPLIER));
    double attention = wm_value_float(wm_take_key(config, "rope.scaling.attn_factor"));
    double factor = wm_value_float(wm_take_key(config, "rope.scaling.factor"));
    if (multiplier != 0) {
        wm_assume_real(config, "rope_scaling.mscale", 1);
    }
    if (multiplier != 0 && attention != 0) {
        wm_assume_real(config, "rope_scaling.attention_factor",
                       attention * wm_yarn_mscale(factor, 1) / wm_yarn_mscale(factor, multiplier));
    }
}

/* It comes before wm_rope_scaling. llama.cpp's log multiplier is mscale_all_dim, where mscale is
 * 1. */
static const wm_trait yarn = {
    .bindings = BINDINGS({"rope_scaling.mscale_all_dim", FIELD(rope.mscale_all_dim), MULTIPLIER, 0,
                          wm_has_log_multiplier}),
    .recover = recover_yarn,
};

#define MISTRAL3_TRAITS                                                             \
    ROTARY_DECODER, &wm_window, &wm_silu, &yarn, &wm_rope_scaling, &wm_llama3_rope, \
    &wm_unsupported_window

const wm_family wm_mistral3 = {
    .model_type = "mistral3",
    .wrappers = GLOBS("mistral3"),
    .text_type = "mistral",
    .gguf_name = "mistral3",
    .class_name = "MistralForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_READS_YARN,
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 32000, "sliding_window": 4096, "tie_word_embeddings": true
    }),
    .traits = TRAITS(MISTRAL3_TRAITS),
    .parts = wm_llama_parts,
    .left_out = wm_towers,
};

#define ORIGINAL_CONTEXT "rope.scaling.original_context_length"

static void recover_temperature(wm_config *config)
{
    const char *setting = "rope_scaling.original_max_position_embeddings";
    wm_assume(config, setting, wm_take_key(config, ORIGINAL_CONTEXT));
    wm_assume(config, setting, wm_take_key(config, "context_length"));
}

static void read_temperature(wm_config *config, wm_hparams *hp)
{
    hp->temperature_floor = hp->rope.original_context;
    if (!wm_get(config, "rope_scaling.llama_4_scaling_beta")) {
        wm_reject(config, "rope_scaling.llama_4_scaling_beta");
    }
}

/* Llama 4's attention temperature: queries are scaled by the log of position / original context. */
static const wm_trait temperature = {
    .defaults = JSON({
        "rope_scaling.llama_4_scaling_beta": null, "rope_scaling.max_position_embeddings": null
    }),
    .bindings = BINDINGS({"rope_scaling.llama_4_scaling_beta", FIELD(temperature_scale),
                          "attention.temperature_scale", WM_KEY_MAY_BE_ZERO},
                         {NULL, FIELD(temperature_floor), ORIGINAL_CONTEXT}),
    .recover = recover_temperature,
    .read = read_temperature,
};

static bool has_temperature(const wm_config *config)
{
    return wm_value_float(wm_config_key(config, "attention.temperature_scale")) != 0;
}

const wm_family wm_ministral3 = {
    .model_type = "ministral3",
    .wrappers = GLOBS("mistral3"),
    .gguf_name = "mistral3",
    .claims_gguf = has_temperature,
    .class_name = "Ministral3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_READS_YARN,
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 34, "max_position_embeddings": 262144, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 131072, "rms_norm_eps": 1e-5
    }),
    .rope_parameters = JSON({
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "beta_fast": 32.0, "beta_slow": 1.0,
        "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
        "original_max_position_embeddings": 16384
    }),
    .traits = TRAITS(MISTRAL3_TRAITS, &temperature),
    .parts = wm_llama_parts,
    .left_out = wm_towers,
};
