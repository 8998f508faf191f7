"""LFM3."""

from peers.families.experts import without
from peers.families.row import Family, only_ours

ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    "full_attention": {"rope_type": "proportional", "rope_theta": 500.0}
    | {"partial_rotary_factor": 0.25},
}
LFM3 = without("rope_theta", "rms_norm_eps") | {
    "num_hidden_layers": 4,
    "layer_types": ["conv", "full_attention", "sliding_attention", "conv"],
    "norm_eps": 0.01,
    "head_dim": 32,
    "sliding_window": 9,
    "conv_L_cache": 4,
    "rope_parameters": ROPE,
}
EXPLAINED = [("*.rope.dimension_count_swa", only_ours(32), "It is the other's by default.")]

FAMILIES = {
    name: Family(["llama3"], LFM3 | settings, is_new=True, explained=EXPLAINED)
    for name, settings in {"lfm3": {}, "lfm3+plain": {"use_sandwich_norm": False}}.items()
}
