"""What the rows of families with experts or recurrent layers share."""

import numpy as np
import torch
from peers.families.editing import rewrite_weights
from peers.families.row import DECODER, only_ours, only_theirs

ROUTED = {"num_experts_per_tok": 3, "moe_intermediate_size": 32}
GROUPED = ROUTED | {"n_routed_experts": 12, "n_group": 3, "topk_group": 2}
GROUPED |= {"routed_scaling_factor": 1.7, "n_shared_experts": 2}


def without(*names, settings=DECODER):
    return {key: value for key, value in settings.items() if key not in names}


def stir_router_biases(model):
    for name, buffer in model.named_buffers():
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            buffer.copy_(torch.randn_like(buffer) * 0.2)


def add_tensors(folder, *names):
    rewrite_weights(folder, lambda weights: weights | {name: torch.ones(4, 64) for name in names})


def fuse_experts(weights, parts=("gate_proj", "up_proj", "down_proj")):
    """As transformers 5 holds them in memory."""
    fused = {name: tensor for name, tensor in weights.items() if ".experts." not in name}
    for stem in {name.partition(".experts.")[0] + ".experts" for name in weights.keys() - fused}:
        count = sum(name.startswith(stem) for name in weights) // len(parts)
        gate, up, down = (
            torch.stack([weights[f"{stem}.{i}.{part}.weight"] for i in range(count)])
            for part in parts
        )
        fused |= {f"{stem}.gate_up_proj": torch.cat([gate, up], 1), f"{stem}.down_proj": down}
    return fused


ROUNDED_DECAY = (
    "blk.*.ssm_a",
    lambda ours, theirs: np.allclose(ours, theirs, rtol=3e-7, atol=0),
    "It takes the exponential in single precision.",
)
ASSUMED_ROTATION = (
    "*.rope.dimension_count",
    lambda ours, theirs: 2 * min(ours, theirs) == max(ours, theirs),
    "It overlooks the partial_rotary_factor in rope_parameters, and takes the usual one.",
)
GLM_TOKENS = (
    "tokenizer.ggml.eo[mt]_token_id tokenizer.ggml.unknown_token_id",
    only_theirs,
    "It knows these tokens by name. We take those that generation_config.json stops at.",
)
ENDLESS_CONTEXT = (
    "*.context_length",
    lambda ours, theirs: theirs == 2**20,
    "Where there are no positions, it disregards the config's.",
)
STATED_GATING = (
    "*.expert_gating_func",
    only_ours(1, 2),
    "It leaves the function to llama.cpp's guess unless the config names it.",
)
UNREAD_YARN = (
    "*.rope.scaling.yarn_beta_*",
    only_theirs,
    "These have the values that llama.cpp assumes.",
)
