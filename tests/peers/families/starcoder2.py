"""StarCoder2."""

from peers.families.editing import older
from peers.families.row import DECODER, Family

STARCODER2 = {key: value for key, value in DECODER.items() if key != "rms_norm_eps"}
FAMILIES = {
    "starcoder2": Family(
        ["gpt2"],
        STARCODER2 | {"norm_epsilon": 0.01},
        publish=older(mlp_type="default", norm_type="layer_norm"),
    ),
}
