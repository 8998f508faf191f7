/* Families that are not converted, but whose sizes, cache or mixes are known. */
#include "family/known/common.h"

#define PLAIN TRAITS(&wm_sizes, &wm_gqa, &wm_window)

const wm_family wm_olmo = {
    .model_type = "olmo",
    .gguf_name = "olmo",
    .flags = WM_FAMILY_HAS_70B,
    .defaults = JSON({"num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32}),
    .traits = PLAIN,
};

const wm_family wm_cohere = {
    .model_type = "cohere",
    .gguf_name = "command-r",
    .defaults = JSON({"num_hidden_layers": 40, "hidden_size": 8192, "num_attention_heads": 64}),
    .traits = PLAIN,
};

const wm_family wm_stablelm = {
    .model_type = "stablelm",
    .gguf_name = "stablelm",
    .defaults = JSON({
        "num_hidden_layers": 32, "hidden_size": 2560, "num_attention_heads": 32,
        "num_key_value_heads": 32
    }),
    .traits = PLAIN,
};

const wm_family wm_falcon = {
    .model_type = "falcon",
    .gguf_name = "falcon",
    .flags = WM_FAMILY_SENSITIVE_HEAD | WM_FAMILY_UNKNOWN_CACHE,
    .defaults = JSON({"num_hidden_layers": 32, "hidden_size": 4544, "num_attention_heads": 71}),
    .traits = PLAIN,
};
