"""Phi-1, Phi-1.5 and Phi-2."""

from peers.families.editing import BASE, older
from peers.families.row import PLAIN, Family

PHI = PLAIN | {"rope_theta": 500.0, "layer_norm_eps": 0.01, "partial_rotary_factor": 0.4}
PHI |= {"hidden_size": 160, "intermediate_size": 640}
FAMILIES = {
    "phi": Family(
        ["gpt2"],
        PHI,
        publish=older(),
        help_converter=older(),
        explained=[BASE],
        lost_by_converter={"rope_theta": 500.0},
    )
}
