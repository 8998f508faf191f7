"""gpt-oss, with experts of floats. test_experts.py has those of MXFP4."""

from peers.families.editing import older
from peers.families.experts import without
from peers.families.row import EXPERTS, Family, only_ours

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "rope_theta": 500.0}
SETTINGS = without("rope_theta") | EXPERTS | {"head_dim": 32, "sliding_window": 8}


def reach_the_limit(model):
    for name, weight in model.named_parameters():
        if name.endswith("gate_up_proj"):
            weight.mul_(5)
        if name.endswith("down_proj"):
            weight.mul_(0.1)


FAMILIES = {
    "gpt_oss": Family(
        ["llama3"],
        SETTINGS | {"rope_parameters": YARN | {"truncate": True}},
        stir=reach_the_limit,
        publish=older(experts_per_token=3, initial_context_length=64),
        explained=[
            ("*.sliding_window_pattern", only_ours(2), "It leaves llama.cpp to assume this."),
        ],
    ),
}
