"""OLMoE."""

from peers.families.editing import older
from peers.families.row import DECODER, Family

FAMILIES = {
    "olmoe": Family(
        ["neox"],
        DECODER | {"num_key_value_heads": 4, "num_experts": 5, "num_experts_per_tok": 3},
        publish=older(),
        explained=[
            (
                "*.layer_norm_rms_epsilon",
                lambda ours, theirs: round(ours / theirs) == 1000,
                "It writes 1e-05, whatever the config says.",
            )
        ],
        lost_by_converter={"rms_norm_eps": 0.01},
    ),
}
