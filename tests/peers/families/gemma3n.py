"""Gemma 3n. llama.cpp assumes the published sizes, and shares keys only after 20 layers."""

import numpy as np
from peers.families.editing import PATTERN, rewrite_config, rewrite_weights
from peers.families.experts import without
from peers.families.row import Family, only_ours, only_theirs

TEXT = without("rope_theta") | {"num_hidden_layers": 22, "num_kv_shared_layers": 2}
TEXT |= {"head_dim": 16, "sliding_window": 8, "vocab_size_per_layer_input": 620}
# llama.cpp takes the sample variance of these, and transformers the population's.
TEXT["intermediate_size"] = 512
TEXT["rope_parameters"] = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    "full_attention": {"rope_type": "default", "rope_theta": 500.0},
}


def soften(model):
    """Nothing scales the attention, and so deep a random model would magnify any rounding."""
    for layer in model.model.layers:
        layer.self_attn.q_norm.weight.mul_(0.3)
        layer.post_attention_layernorm.weight.mul_(0.5)
        layer.post_feedforward_layernorm.weight.mul_(0.2)


def add_unused_keys(weights):
    parts = ["k_proj", "v_proj", "k_norm"]
    return weights | {
        f"model.layers.{layer}.self_attn.{part}.weight": weights[
            f"model.layers.0.self_attn.{part}.weight"
        ]
        for layer in [20, 21]
        for part in parts
    }


def wrap(config):
    text = without("rope_parameters", settings=config)
    text |= {"rope_theta": 500.0, "rope_local_base_freq": 50.0, "rope_scaling": None}
    config.clear()
    config |= {"model_type": "gemma3n", "text_config": text}


def publish(folder):
    def rename(weights):
        weights = add_unused_keys(weights)
        return {key.replace("model.", "model.language_model.", 1): weights[key] for key in weights}

    rewrite_config(folder, wrap)
    rewrite_weights(folder, rename)


FAMILIES = {
    "gemma3n_text": Family(
        ["gemma"],
        TEXT,
        stir=soften,
        publish=publish,
        unrunnable="AltUp",
        help_converter=lambda folder: rewrite_weights(folder, add_unused_keys),
        explained=[
            PATTERN,
            ("blk.2[01].attn_[kv]*", lambda ours, theirs: not ours.any(), "They are not used."),
            (
                "per_layer_token_embd.weight",
                lambda ours, theirs: np.array_equal(ours[:620], theirs[:620]),
                "It pads with zeros, where transformers takes the first row.",
            ),
            (
                "*.altup.* *.activation_sparsity_scale *.shared_kv_layers *_softcapping",
                only_theirs,
                "llama.cpp does not read them.",
            ),
            ("*.rope.freq_base_swa", only_ours(50), "It leaves llama.cpp to assume 10000."),
            (
                "*.feed_forward_length:form",
                lambda ours, theirs: {ours} == set(theirs),
                "It repeats it for each layer.",
            ),
            (
                "*.altup_router.weight:form *.laurel_?.weight:form altup_*proj.weight:form",
                lambda ours, theirs: np.array_equal(ours.astype("f2"), theirs),
                "As llama-quantize does, we leave these alone.",
            ),
        ],
    )
}
