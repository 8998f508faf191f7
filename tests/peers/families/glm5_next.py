"""The text model of GLM-5 Next."""

from peers.families.deepseek import LATENT, ONE_GROUP
from peers.families.editing import Wrapper, rewrite_config
from peers.families.experts import (
    GLM_TOKENS,
    GROUPED,
    ROUNDED_DECAY,
    STATED_GATING,
    stir_router_biases,
    without,
)
from peers.families.mtp import add_as_deepseek
from peers.families.row import only_theirs

KDA = {"linear_head_dim": 32, "linear_num_heads": 4, "linear_conv_kernel_dim": 3}
KDA["linear_lower_bound"] = -1.5
TEXT = LATENT | GROUPED | ONE_GROUP | KDA | {"qk_rope_head_dim": 0, "qk_nope_head_dim": 32}
TEXT |= {"layer_types": ["linear_attention", "indexed_attention", "indexed_attention"]}
TEXT |= {"mlp_layer_types": ["dense", "sparse", "sparse"], "pad_token_id": None}
TEXT |= {"index_n_heads": 24, "index_head_dim": 64, "index_topk": 600, "index_kpool": 4}
TEXT |= {"hc_sinkhorn_iters": 3, "hc_eps": 1e-3, "swiglu_limit": 0.75}
TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
TOWER |= {"out_hidden_size": 64, "projection_intermediate_size": 48}
NESTED = {"head_dim": 32, "num_heads": 4, "short_conv_kernel_size": 3, "gate_lower_bound": -1.5}


def nest(config):
    text = without(*KDA, settings=config["text_config"]) | {"linear_attn_config": NESTED}
    text["layer_types"] = [kind.replace("indexed", "full") for kind in text["layer_types"]]
    config["text_config"] = text | {"mla_use_nope": True, "first_k_dense_replace": 1, "mhc": True}


def publish(folder):
    rewrite_config(folder, nest)
    rewrite_config(folder, lambda config: config["text_config"].update(num_nextn_predict_layers=1))
    add_as_deepseek(folder, root="model.language_model.")


FAMILIES = {
    "glm5_next": Wrapper(
        ["glm"],
        {"text_config": TEXT, "vision_config": TOWER},
        is_new=True,
        unrunnable="Kimi delta",
        stir=stir_router_biases,
        publish=publish,
        help_converter=lambda folder: rewrite_config(folder, nest),
        explained=[
            GLM_TOKENS,
            ROUNDED_DECAY,
            STATED_GATING,
            ("*.indexer.types", only_theirs, "llama.cpp assumes that each layer has one."),
            (
                "*.hc_*_fn.weight:form *.indexer*.weight:form",
                lambda ours, theirs: (ours == theirs.astype("f2")).all(),
                "It keeps these in F32, though they are only multiplied by.",
            ),
        ],
    )
}
