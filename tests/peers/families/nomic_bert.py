"""Nomic Embed."""

from peers.families.editing import rewrite_config
from peers.families.row import PLAIN, Family, items_differ_by, only_theirs

RENAMED = {"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "intermediate_size": "n_inner"}
RENAMED |= {"num_attention_heads": "n_head", "layer_norm_eps": "layer_norm_epsilon"}
MAKERS = dict.fromkeys(["causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)
MAKERS |= {"prenorm": False, "rotary_emb_interleaved": False, "rotary_emb_scale_base": None}
MAKERS |= {"activation_function": "swiglu", "rotary_emb_fraction": 1.0, "rotary_emb_base": 500}
MAKERS |= {"n_positions": 8192, "max_trained_positions": 2048}


def add_makers_names(config):
    config |= MAKERS | {new: config[old] for old, new in RENAMED.items()}


def publish(config):
    add_makers_names(config)
    for key in [*RENAMED, "hidden_act", "rope_parameters", "head_dim"]:
        del config[key]


FAMILIES = {
    "nomic_bert": Family(
        ["bert"],
        PLAIN | {"layer_norm_eps": 0.01, "rope_theta": 500.0},
        embeds=True,
        publish=lambda folder: rewrite_config(folder, publish),
        help_converter=lambda folder: rewrite_config(folder, add_makers_names),
        explained=[
            ("*.attention.*_length", only_theirs, "llama.cpp works these out."),
            (
                "tokenizer.ggml.tokens",
                items_differ_by(lambda a, b: a.startswith("[PAD") and b == "▁" + a),
                "It marks the fillers of spare rows as words.",
            ),
        ],
    )
}
