"""GPT-NeoX and Pythia."""

import torch
from peers.families.editing import BASE, older, rewrite_weights
from peers.families.row import PLAIN, Family, only_ours

NEOX = PLAIN | {"rotary_emb_base": 500, "rotary_pct": 0.5, "layer_norm_eps": 0.01}
name_as_first = older("rope_theta", "partial_rotary_factor", rotary_emb_base=500, rotary_pct=0.5)
BUFFERS = {
    "gpt_neox.layers.0.attention.bias": torch.ones(1, 1, 4, 4, dtype=torch.bool),
    "gpt_neox.layers.0.attention.masked_bias": torch.tensor(-1e9),
    "gpt_neox.layers.0.attention.rotary_emb.inv_freq": torch.ones(4),
}


def publish(folder):
    name_as_first(folder)
    rewrite_weights(folder, lambda weights: weights | BUFFERS)


def row(settings):
    return Family(
        ["neox"],
        settings,
        publish=publish,
        help_converter=name_as_first,
        explained=[
            BASE,
            ("general.file_type *.head_count_kv", only_ours(), "We always state these."),
        ],
        lost_by_converter={"rotary_emb_base": 500},
    )


FAMILIES = {
    "gpt_neox": row(NEOX),
    "gpt_neox+serial": row(NEOX | {"use_parallel_residual": False}),
}
