"""Hunyuan, dense and with experts."""

from peers.families.editing import older
from peers.families.experts import without
from peers.families.row import Family
from peers.tiny import edit_json

ROPE = {"rope_type": "dynamic", "rope_theta": 500.0, "alpha": 20.0, "factor": 1.0}
DENSE = without("rope_theta") | {"head_dim": 16, "rope_parameters": ROPE}
MAKERS = {"use_qk_norm": True, "use_cla": False, "cla_share_factor": 2, "norm_type": "rms"}
BY_LAYER = {"moe_topk": [3] * 3, "moe_intermediate_size": [96] * 3, "num_shared_expert": [1] * 3}


def help_converter(folder):
    """It insists on the published base and alpha, so it gets the base that those come to."""
    rope = {"rope_type": "default", "rope_theta": 500 * 20 ** (16 / 14)}
    edit_json(folder / "config.json", rope_parameters=rope, eod_token_id=None)


FAMILIES = {
    "hunyuan_v1_dense": Family(
        ["llama3"], DENSE, publish=older(**MAKERS), help_converter=help_converter
    ),
    "hunyuan_v1_moe": Family(
        ["llama3"],
        DENSE | {"num_experts": 5, "moe_topk": 3},
        publish=older(**MAKERS, **BY_LAYER, model_type="hunyuan"),
        help_converter="It takes only a tiktoken vocabulary.",
    ),
}
