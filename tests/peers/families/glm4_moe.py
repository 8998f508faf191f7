"""GLM-4.5."""

from peers.families.editing import older
from peers.families.experts import (
    ASSUMED_ROTATION,
    GLM_TOKENS,
    GROUPED,
    stir_router_biases,
)
from peers.families.mtp import add_as_deepseek
from peers.families.row import DECODER, Family, only_theirs
from peers.tiny import edit_json

AIR = DECODER | GROUPED | {"head_dim": 32, "attention_bias": True, "partial_rotary_factor": 0.25}


def publish(folder):
    older()(folder)
    add_as_deepseek(folder)


FAMILIES = {
    name: Family(
        ["glm"],
        settings,
        stir=stir_router_biases,
        publish=publish,
        # It would count a layer that transformers does not save.
        help_converter=lambda folder: edit_json(folder / "config.json", num_nextn_predict_layers=0),
        explained=[
            ASSUMED_ROTATION,
            GLM_TOKENS,
            (
                "*.nextn_predict_layers",
                only_theirs,
                "It counts none, and we then leave the key out.",
            ),
        ],
        lost_by_converter={"partial_rotary_factor": 0.25},
    )
    for name, settings in {
        "glm4_moe": AIR | {"use_qk_norm": True, "first_k_dense_replace": 2},
        "glm4_moe+air": AIR | {"n_group": 1, "topk_group": 1},
    }.items()
}
