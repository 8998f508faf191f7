"""DeepSeek-V4. test_experts.py has its packed weights."""

import torch
from peers.families.editing import rewrite_config, rewrite_weights
from peers.families.experts import ROUTED, add_tensors, stir_router_biases, without
from peers.families.row import ROWS, Family

YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MAKERS = {"compress_ratios": [0, 4, 128, 0], "num_hash_layers": 1, "qk_rope_head_dim": 16}
MAKERS |= {"rope_scaling": YARN}
V4 = without("intermediate_size", "num_key_value_heads") | ROUTED | MAKERS
V4 |= {"head_dim": 128, "q_lora_rank": 32, "o_groups": 2, "o_lora_rank": 32, "sliding_window": 9}
V4 |= {"index_n_heads": 24, "index_head_dim": 64, "compress_rope_theta": 3000.0}
V4 |= {"n_routed_experts": 5, "routed_scaling_factor": 1.7, "swiglu_limit": 0.75}
V4 |= {"hc_sinkhorn_iters": 3, "hc_eps": 1e-3}
RENAMED = {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_"}
RENAMED |= {"attn.norm": "attn.kv_norm"}


def stir(model):
    stir_router_biases(model)
    model.model.layers[0].mlp.gate.tid2eid.copy_(torch.rand(ROWS, 5).argsort()[:, :3])


def as_published(name):
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def publish(folder):
    def change(config):
        for key in ["layer_types", "mlp_layer_types", "compress_rates", "rope_parameters"]:
            del config[key]
        del config["partial_rotary_factor"]
        config |= MAKERS | {"topk_method": "noaux_tc"}

    rewrite_config(folder, change)
    rewrite_weights(folder, lambda weights: {as_published(key): weights[key] for key in weights})
    add_tensors(folder, "mtp.0.e_proj.weight")


FAMILIES = {
    "deepseek_v4": Family(
        ["llama3"],
        V4,
        is_new=True,
        unrunnable="compressed attention",
        stir=stir,
        publish=publish,
        help_converter="It takes only experts that are packed.",
    )
}
