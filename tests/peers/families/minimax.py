"""MiniMax-M2."""

from peers.families.editing import older
from peers.families.experts import stir_router_biases
from peers.families.row import DECODER, EXPERTS, Family
from peers.tiny import edit_json

MAKERS = {
    "auto_map": {"AutoConfig": "configuration_minimax_m2.MiniMaxM2Config"},
    "attn_type_list": [1, 1, 1],
    "layernorm_mlp_beta": 1.0,
    "mlp_intermediate_size": 8192,
    "mtp_transformer_layers": 1,
    "num_mtp_modules": 3,
    "qk_norm_type": "per_layer",
    "rotary_dim": 16,
    "scoring_func": "sigmoid",
    "shared_intermediate_size": 0,
    "sliding_window": None,
    "use_mtp": True,
    "use_qk_norm": True,
    "use_routing_bias": True,
}
FAMILIES = {
    "minimax_m2": Family(
        ["llama3"],
        DECODER | EXPERTS | {"head_dim": 32, "partial_rotary_factor": 0.5},
        stir=stir_router_biases,
        publish=older("partial_rotary_factor", **MAKERS),
        help_converter=lambda folder: edit_json(
            folder / "config.json", **MAKERS | {"auto_map": {}}
        ),
    ),
}
