"""Falcon-H1."""

import numpy as np
from peers.families.editing import older
from peers.families.experts import ROUNDED_DECAY
from peers.families.row import DECODER, Family, only_ours

FALCON = DECODER | {"head_dim": 32, "mamba_d_ssm": 96, "mamba_n_heads": 6, "mamba_d_state": 16}
FALCON |= {"mamba_d_conv": 3, "mamba_n_groups": 2, "mamba_norm_before_gate": False}
FALCON |= {"embedding_multiplier": 2.5, "lm_head_multiplier": 0.7, "key_multiplier": 0.6}
FALCON |= {"attention_in_multiplier": 1.2, "attention_out_multiplier": 0.8}
FALCON |= {"ssm_in_multiplier": 1.3, "ssm_out_multiplier": 0.9, "mlp_multipliers": [0.75, 0.5]}
FALCON |= {"ssm_multipliers": [0.4, 0.6, 0.8, 1.1, 1.4]}
FOLDED = [
    ("*.mup.*", only_ours(), "They are for adapters, and for the way back."),
    ("blk.*.weight", lambda a, b: np.allclose(a, b, 1e-3, 1e-7), "It multiplies twice."),
]


def row(**settings):
    return Family(
        ["llama3"],
        FALCON | settings,
        publish=older("time_step_limit", attn_layer_indices=None, mamba_use_mlp=True),
        explained=[ROUNDED_DECAY, *FOLDED],
    )


FAMILIES = {"falcon_h1": row(mamba_rms_norm=True), "falcon_h1+small": row()}
