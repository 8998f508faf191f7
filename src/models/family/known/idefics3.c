/* The text model of Idefics3 and SmolVLM, which is a Llama. Its GGUF is read as one. */
#include "family/known/common.h"

/* The published text_config has these from the training code. transformers reads none. */
static const wm_trait leftovers = {
    .harmless = GLOBS("is_llama_config", "perceiver_config", "pixel_shuffle_factor",
                      "use_resampler", "neftune_noise_alpha"),
};

const wm_family wm_idefics3 = {
    .model_type = "idefics3",
    .wrappers = GLOBS("idefics3", "smolvlm"),
    .text_type = "llama",
    .gguf_name = "llama",
    .class_name = "LlamaForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope, &wm_silu,
                     &wm_attention_bias, &wm_mlp_bias, &leftovers),
    .parts = wm_llama_parts,
    .left_out = GLOBS("*vision_model.*", "*connector.*"),
};
