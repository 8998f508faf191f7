/* Granite: Llama with four multipliers. */
#include "family/known/granite.h"

#include <math.h>

/* Where a GGUF lacks a scale, llama.cpp runs as for Llama. */
static void recover_multipliers(wm_config *config)
{
    wm_assume_real(config, "attention_multiplier", 1 / sqrt(wm_head_dim(&config->hparams)));
    wm_assume_real(config, "embedding_multiplier", 1);
    wm_assume_real(config, "residual_multiplier", 1);
}

const wm_trait wm_granite_multipliers = {
    .defaults = JSON({
        "attention_multiplier": 1.0, "embedding_multiplier": 1.0, "residual_multiplier": 1.0,
        "logits_scaling": 1.0
    }),
    .bindings = BINDINGS({"attention_multiplier", FIELD(attention_scale), "attention.scale"},
                         {"embedding_multiplier", FIELD(embedding_scale), "embedding_scale"},
                         {"residual_multiplier", FIELD(residual_scale), "residual_scale"},
                         {"logits_scaling", FIELD(logit_divisor), "logit_scale"}),
    .recover = recover_multipliers,
};

/* With this key false, llama.cpp skips RoPE, which transformers' Granite cannot do. */
static void write_rotation(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    if (wm_config_key(keys->config, "rope.scaling.finetuned")) {
        wm_put_flag(keys, "rope.scaling.finetuned", true);
    }
}

const wm_trait wm_granite_always_rotated = {.write = write_rotation};

const wm_family wm_granite = {
    .model_type = "granite",
    .gguf_name = "granite",
    .class_name = "GraniteForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope, &wm_silu,
                     &wm_attention_bias, &wm_mlp_bias, &wm_granite_multipliers,
                     &wm_granite_always_rotated),
    .parts = wm_llama_parts,
};
