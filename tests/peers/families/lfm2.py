"""LFM2."""

from peers.families.editing import older, rewrite_weights
from peers.families.experts import ROUTED, fuse_experts, stir_router_biases, without
from peers.families.row import Family

COMMON = without("rms_norm_eps") | {"norm_eps": 0.01, "conv_L_cache": 4, "num_hidden_layers": 4}
COMMON |= {"layer_types": ["conv", "full_attention", "conv", "full_attention"]}
ADJUSTED = {"intermediate_size": 130, "block_ffn_dim_multiplier": 1.3, "block_multiple_of": 32}
MAKERS = {"block_dim": 64, "block_mlp_init_scale": 1.0, "block_norm_eps": 0.01, "conv_dim": 64}
MAKERS |= {"block_use_swiglu": True, "block_use_xavier_init": True, "conv_dim_out": 64}
MAKERS |= {"conv_use_xavier_init": True, "num_heads": 4, "use_pos_enc": True}
FAMILIES = {
    "lfm2": Family(
        ["llama3"],
        COMMON | ADJUSTED,
        publish=older(
            "layer_types", "intermediate_size", block_ff_dim=130, full_attn_idxs=[1, 3], **MAKERS
        ),
    ),
    "lfm2+unadjusted": Family(
        ["llama3"],
        COMMON | {"block_auto_adjust_ff_dim": False},
        publish=older("tie_word_embeddings", tie_embedding=True, **MAKERS),
    ),
}

# ---- With experts ----


def publish_fused(folder):
    older()(folder)
    rewrite_weights(folder, lambda weights: fuse_experts(weights, ["w1", "w3", "w2"]))


FAMILIES["lfm2_moe"] = Family(
    ["llama3"],
    COMMON | ROUTED | {"num_experts": 5, "num_dense_layers": 1},
    stir=stir_router_biases,
    publish=publish_fused,
)
