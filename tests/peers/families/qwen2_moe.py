"""Qwen2's mixture of experts."""

from peers.families.editing import older
from peers.families.experts import ROUTED
from peers.families.row import DECODER, Family

FAMILIES = {
    "qwen2_moe": Family(
        ["qwen2"],
        DECODER | ROUTED | {"num_experts": 5, "shared_expert_intermediate_size": 160},
        publish=older("layer_types", "qkv_bias", "mlp_only_layers", sliding_window=32768),
    ),
}
