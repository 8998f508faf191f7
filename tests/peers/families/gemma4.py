"""Gemma 4, in the shapes of its published sizes."""

import json

import torch
from peers.families.editing import rewrite_config, rewrite_weights
from peers.families.row import DECODER, ROWS, Family

SLIDING, FULL = "sliding_attention", "full_attention"
TEXT = {key: value for key, value in DECODER.items() if key != "rope_theta"} | {
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, SLIDING, FULL] * 2,
    "sliding_window": 8,
    "head_dim": 16,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 50.0},
        FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.375},
    },
}
SMALL = TEXT | {
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": ROWS,
    "num_kv_shared_layers": 3,
}
LARGE = TEXT | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
DENSE = LARGE | {"hidden_size_per_layer_input": 0}
EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 3,
    "moe_intermediate_size": 32,
}


def stir(model):
    for number, layer in enumerate(model.model.layers):
        layer.layer_scalar.fill_(0.7 + 0.1 * number)
        # Nothing else scales the attention, which would be sharp enough to magnify any rounding.
        layer.self_attn.q_norm.weight.mul_(0.3)


def name_global_sizes(config):
    sizes = next(iter(config.pop("per_layer_config").values()))
    config["global_head_dim"] = sizes["head_dim"]
    config["num_global_key_value_heads"] = sizes.get("num_key_value_heads")


def wrap(config):
    name_global_sizes(config)
    text = config.copy()
    config.clear()
    config |= {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}


def add_towers_and_unused_keys(weights):
    for name, tensor in list(weights.items()):
        if ".0.self_attn.k_" in name or ".0.self_attn.v_" in name:
            weights.setdefault(name.replace(".0.", ".4."), tensor)
    towers = ["vision_tower", "audio_tower", "embed_vision", "embed_audio"]
    return {f"model.{tower}.layers.9.weight": torch.ones(2) for tower in towers} | {
        name.replace("model.", "model.language_model.", 1): tensor
        for name, tensor in weights.items()
    }


def publish(folder):
    rewrite_config(folder, wrap)
    rewrite_weights(folder, add_towers_and_unused_keys)


def help_converter(folder):
    """It drops any row of the embedding that has no token."""
    rewrite_config(folder, name_global_sizes)
    definition = json.loads((folder / "tokenizer.json").read_bytes())
    vocab = definition["model"]["vocab"]
    vocab |= {f"<unused{i}>": i for i in range(len(vocab), ROWS)}
    (folder / "tokenizer.json").write_text(json.dumps(definition))


def row(settings, help_converter=help_converter):
    return Family(
        ["gemma4"],
        settings,
        stir=stir,
        publish=publish,
        help_converter=help_converter,
    )


FAMILIES = {
    "gemma4_text+e2b": row(SMALL | {"use_double_wide_mlp": True}),
    "gemma4_text+e4b": row(SMALL),
    "gemma4_text+31b": row(DENSE),
    "gemma4_text+26b_a4b": row(DENSE | EXPERTS),
    "gemma4_unified_text": row(LARGE, "It does not know this model type."),
}
