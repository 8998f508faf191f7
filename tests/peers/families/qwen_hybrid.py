"""Qwen3.5 and Qwen3-Next."""

from peers.families.editing import older, rewrite_config, rewrite_weights
from peers.families.experts import (
    ASSUMED_ROTATION,
    ROUNDED_DECAY,
    ROUTED,
    add_tensors,
    fuse_experts,
    without,
)
from peers.families.mtp import add_as_qwen
from peers.families.row import Family
from peers.tiny import edit_json

ROPE = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
DELTA_NET = without("rope_theta") | {
    "num_hidden_layers": 4,
    # llama.cpp also uses it where transformers has 1e-6, so a larger one is refused.
    "rms_norm_eps": 2e-5,
    "full_attention_interval": 3,
    "head_dim": 32,
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
QWEN3_5 = DELTA_NET | {
    "rope_parameters": ROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
}
SHARED = ROUTED | {"num_experts": 5, "shared_expert_intermediate_size": 96}


def slow_decay(model):
    """As initialised, a head forgets nearly all at each token."""
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.sub_(4)


def help_converter(folder):
    edit_json(folder / "config.json", full_attention_interval=3)


def wrap(folder):
    def change(config):
        text = config | {"attn_output_gate": True, "full_attention_interval": 3}
        text |= {"mlp_only_layers": [], "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1}
        text |= {"mtp_use_dedicated_embeddings": False}
        config.clear()
        config |= {
            "architectures": [text.pop("architectures")[0][:-8] + "ConditionalGeneration"],
            "model_type": text["model_type"].removesuffix("_text"),
            "tie_word_embeddings": text.pop("tie_word_embeddings"),
            "text_config": without("partial_rotary_factor", settings=text),
            "vision_config": {"depth": 1},
        }

    def rename(weights):
        return {
            name.replace("language_model.", "").replace("model.", "model.language_model."): tensor
            for name, tensor in fuse_experts(weights).items()
        }

    rewrite_config(folder, change)
    rewrite_weights(folder, rename)
    add_tensors(folder, "model.visual.blocks.0.attn.qkv.weight")
    add_as_qwen(folder)


def row(settings, publish=wrap, tokenizer="qwen35"):
    return Family(
        [tokenizer],
        settings,
        stir=slow_decay,
        publish=publish,
        help_converter=help_converter,
        explained=[ROUNDED_DECAY, ASSUMED_ROTATION],
        lost_by_converter={"partial_rotary_factor": 0.5},
    )


FAMILIES = {
    "qwen3_5_text": row(QWEN3_5),
    "qwen3_5_text+small": row(QWEN3_5 | {"linear_num_key_heads": 6, "tie_word_embeddings": True}),
}

# ---- Qwen3.5 with experts ----

FAMILIES["qwen3_5_moe_text"] = row(without("intermediate_size", settings=QWEN3_5) | SHARED)

# ---- Qwen3-Next ----


def publish_next(folder):
    older("layer_types", full_attention_interval=3, use_sliding_window=False)(folder)
    add_as_qwen(folder)


FAMILIES["qwen3_next"] = row(DELTA_NET | SHARED | {"rope_parameters": ROPE}, publish_next, "qwen2")
