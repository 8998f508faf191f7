"""Nemotron-H."""

import json

from peers.families.editing import rewrite_config
from peers.families.experts import (
    ENDLESS_CONTEXT,
    GROUPED,
    ROUNDED_DECAY,
    stir_router_biases,
    without,
)
from peers.families.mtp import add_as_nemotron
from peers.families.row import Family, only_ours, only_theirs
from peers.tiny import edit_json

COMMON = without("rope_theta", "rms_norm_eps", "num_hidden_layers") | {
    "layer_norm_epsilon": 0.01,
    "head_dim": 32,
    "mamba_num_heads": 12,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "ssm_state_size": 16,
    "conv_kernel": 3,
}
SPARSE = COMMON | GROUPED | {"moe_shared_expert_intermediate_size": 96}
SPARSE |= {"hybrid_override_pattern": "ME*EM"}
LETTERS = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}


def spell_as_published(folder):
    def change(config):
        pattern = "".join(LETTERS[kind] for kind in config.pop("layers_block_type"))
        config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        config["time_step_limit"] = [0.0, float("inf")]
        if "E" not in pattern:
            for key in [*GROUPED, "norm_topk_prob"]:
                del config[key]

    rewrite_config(folder, change)


def publish(folder):
    spell_as_published(folder)
    if "n_routed_experts" in json.loads((folder / "config.json").read_bytes()):
        edit_json(folder / "config.json", num_nextn_predict_layers=1)
        add_as_nemotron(folder)


FAMILIES = {
    name: Family(
        ["llama3"],
        settings,
        stir=stir_router_biases,
        publish=publish,
        help_converter=spell_as_published,
        explained=[
            ROUNDED_DECAY,
            ENDLESS_CONTEXT,
            (
                "*.layer_norm_rms_epsilon",
                only_ours(),
                "llama.cpp does not load its file without this.",
            ),
            (
                "*.rope.* *.expert_shared_count",
                only_theirs,
                "llama.cpp does not use these here.",
            ),
        ],
    )
    for name, settings in {
        "nemotron_h": COMMON | {"hybrid_override_pattern": "M-*-M"},
        "nemotron_h+experts": SPARSE,
        "nemotron_h+latent": SPARSE | {"moe_latent_size": 32, "n_group": 1, "topk_group": 1},
    }.items()
}
