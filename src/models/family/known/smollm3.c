/* SmolLM3: a Llama in which every fourth layer has no RoPE. */
#include "family/known/common.h"

/* Despite its name, no_rope_layers is 1 for the layers that have RoPE. */
static void read_layers(wm_config *config, wm_hparams *hp)
{
    uint32_t interval = wm_get_count(config, "no_rope_layer_interval", 0);
    bool has_window = wm_get_flag(config, "use_sliding_window") && hp->window;
    wm_value *flags = wm_assume_by_layer(config, "no_rope_layers");
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        if (flags) {
            flags[i] = wm_int_value(!wm_divides(interval, i + 1));
        }
        const wm_value *flag =
            wm_item_of(config, wm_get(config, "no_rope_layers"), i, "no_rope_layers");
        hp->layers[i].skips_rope = !wm_value_flag(flag, false);
        if (types) {
            types[i] = wm_name_value(hp->layers[i].skips_rope && has_window ? "sliding_attention"
                                                                            : "full_attention");
        }
    }
    wm_read_layer_types(config, wm_window_types);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_count_layers(check->config, wm_skips_rope_if_fourth) == hp->layer_count,
               WM_CODE_OTHER_ANSWERS,
               "has no_rope_layers of its own, and llama.cpp leaves the positions out of every "
               "fourth layer");
    wm_limit_to_window(check, hp);
}

static const wm_trait smollm3 = {
    .defaults = JSON({
        "no_rope_layer_interval": 4, "use_sliding_window": false, "sliding_window": null
    }),
    .nullable = GLOBS("no_rope_layers", "layer_types"),
    .bindings = BINDINGS({"sliding_window", FIELD(window)}),
    .harmless = GLOBS("max_window_layers", "attention.rope_pattern"),
    .read = read_layers,
    .check = check_layers,
};

const wm_family wm_smollm3 = {
    .model_type = "smollm3",
    .gguf_name = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 36, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 11008, "num_attention_heads": 16, "num_key_value_heads": 4,
        "vocab_size": 128256, "rope_theta": 2e6, "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_mlp_bias,
                     &smollm3),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
