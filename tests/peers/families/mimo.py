"""MiMo-V2-Flash."""

from peers.families.editing import rewrite_config
from peers.families.experts import GROUPED, add_tensors, stir_router_biases, without
from peers.families.row import Family, only_ours

ROPE = {"rope_type": "default", "partial_rotary_factor": 0.5}
MIMO = without("rope_theta") | without(
    "n_shared_experts", "routed_scaling_factor", settings=GROUPED
)
MIMO |= {
    "layer_types": ["full_attention", "sliding_attention", "sliding_attention"],
    "mlp_layer_types": ["dense", "sparse", "sparse"],
    "head_dim": 48,
    "v_head_dim": 32,
    "sliding_window": 9,
    "attention_value_scale": 0.6,
    "rope_parameters": {
        "full_attention": ROPE | {"rope_theta": 500.0},
        "sliding_attention": ROPE | {"rope_theta": 50.0},
    },
}
MAKERS = {"hybrid_layer_pattern": [0, 1, 1], "moe_layer_freq": [0, 1, 1], "layernorm_epsilon": 0.01}
MAKERS |= {"rope_theta": 500.0, "swa_rope_theta": 50.0, "partial_rotary_factor": 0.5}
MAKERS |= {"swa_head_dim": 48, "swa_v_head_dim": 32, "swa_num_attention_heads": 4}
MAKERS |= {"swa_num_key_value_heads": 4, "topk_method": "noaux_tc"}


def publish(folder):
    def change(config):
        for key in ["layer_types", "mlp_layer_types", "rope_parameters", "rms_norm_eps"]:
            del config[key]
        config |= MAKERS | {"sliding_window": 8, "sliding_window_size": 8}
        config |= {"routed_scaling_factor": None, "n_shared_experts": None}

    rewrite_config(folder, change)
    add_tensors(folder, "model.mtp.layers.0.eh_proj.weight")


def help_converter(folder):
    def change(config):
        config |= MAKERS
        config["rope_parameters"] |= ROPE | {"rope_theta": 500.0}

    rewrite_config(folder, change)


FAMILIES = {
    "mimo_v2_flash": Family(
        ["qwen2"],
        MIMO,
        stir=stir_router_biases,
        publish=publish,
        help_converter=help_converter,
        explained=[
            ("*.expert_weights_*", only_ours(), "llama.cpp does not read them here."),
            ("*_pattern:form", lambda ours, theirs: ours == theirs, "It has numbers for flags."),
        ],
    )
}
