"""The families with latent attention."""

from peers.families.editing import Wrapper, flatten_rope, older, rewrite_config, rewrite_weights
from peers.families.experts import (
    GLM_TOKENS,
    GROUPED,
    ROUTED,
    STATED_GATING,
    stir_router_biases,
    without,
)
from peers.families.mtp import add_as_deepseek
from peers.families.row import Family, only_ours, only_theirs
from peers.tiny import edit_json

LATENT = without("rope_theta") | {
    "num_key_value_heads": 4,
    "rms_norm_eps": 2e-6,
    "kv_lora_rank": 32,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "rope_theta": 500.0}
V3 = LATENT | GROUPED | {"first_k_dense_replace": 1}
V3 |= {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
MAKERS = {"auto_map": {"AutoConfig": "configuration_deepseek.Config"}, "ep_size": 1}
MAKERS |= {"moe_layer_freq": 1, "aux_loss_alpha": 0.001, "seq_aux": True}
ONE_GROUP = {"n_group": 1, "topk_group": 1}


def name_sigmoid(folder):
    edit_json(folder / "config.json", scoring_func="sigmoid")


def publish_v3(folder):
    older("head_dim", "qk_head_dim", "rope_interleave", topk_method="noaux_tc", **MAKERS)(folder)
    name_sigmoid(folder)
    add_as_deepseek(folder)


def publish_kimi(folder):
    publish_v3(folder)
    rewrite_config(folder, lambda config: config.update(model_type="kimi_k2"))


def row(settings, publish):
    return Family(
        ["llama3"], settings, stir=stir_router_biases, publish=publish, help_converter=name_sigmoid
    )


FAMILIES = {
    "deepseek_v3": row(V3, publish_v3),
    "deepseek_v3+kimi": row(V3 | ONE_GROUP | {"n_shared_experts": 1}, publish_kimi),
}

# ---- Kimi K2.5 ----

MOONVIT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
MOONVIT |= {"num_attention_heads": 2, "pos_emb_height": 4, "pos_emb_width": 4}


def publish_k25(folder):
    def change(config):
        text = config["text_config"]
        flatten_rope(text)
        text |= MAKERS | {"model_type": "kimi_k2", "scoring_func": "sigmoid"}
        config["architectures"] = ["KimiK25ForConditionalGeneration"]

    def rename(weights):
        return {
            name.replace("model.blocks", "model.layers"): each for name, each in weights.items()
        }

    rewrite_config(folder, change)
    rewrite_weights(folder, rename)


FAMILIES["kimi_k25"] = Wrapper(
    ["llama3"],
    {"text_config": V3 | ONE_GROUP, "vision_config": MOONVIT}
    | {"projection_hidden_size": 32, "tie_word_embeddings": False},
    stir=stir_router_biases,
    publish=publish_k25,
    help_converter=publish_k25,
)


# ---- GLM-4.7-Flash ----


def publish_glm(folder):
    added = {"first_k_dense_replace": 1, "num_nextn_predict_layers": 1, "topk_method": "noaux_tc"}
    older("mlp_layer_types", partial_rotary_factor=1.0, **added)(folder)
    name_sigmoid(folder)
    add_as_deepseek(folder)


FAMILIES["glm4_moe_lite"] = Family(
    ["glm"],
    LATENT | GROUPED | ONE_GROUP | {"v_head_dim": 40, "rope_theta": 500.0, "rms_norm_eps": 5e-6},
    stir=stir_router_biases,
    publish=publish_glm,
    explained=[GLM_TOKENS],
    help_converter=lambda folder: edit_json(
        folder / "config.json", scoring_func="sigmoid", first_k_dense_replace=1
    ),
)

# ---- DeepSeek-V2 ----

V2 = LATENT | ROUTED | {"n_routed_experts": 12, "first_k_dense_replace": 1}
V2 |= {"rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}}
V2 |= {"routed_scaling_factor": 3.0}
FAMILIES |= {
    name: Family(
        ["llama3"],
        V2 | ONE_GROUP | settings,
        publish=older("head_dim", scoring_func="softmax", **MAKERS),
        explained=[
            STATED_GATING,
            ("*.expert_group_*count", only_theirs, "One group is as good as none."),
            ("*.q_lora_rank", only_ours(0), "llama.cpp needs it, unless there are 27 layers."),
        ],
    )
    for name, settings in {"deepseek_v2": {}, "deepseek_v2+lite": {"q_lora_rank": None}}.items()
}
