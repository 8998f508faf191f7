"""The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL."""

from peers.families.editing import Wrapper, flatten_rope, rewrite_config, rewrite_weights
from peers.families.row import DECODER, EXPERTS

TEXT = {key: value for key, value in DECODER.items() if key != "rope_theta"}
TEXT |= {"bos_token_id": None, "eos_token_id": None}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
TOWER = {"depth": 4, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
TOWER |= {"out_hidden_size": 64}
QWEN2_5 = {
    # llama.cpp reads no epsilon for this architecture.
    "text_config": TEXT
    | {"rms_norm_eps": 1e-6, "rope_parameters": ROPE | {"mrope_section": [2, 3, 3]}},
    "vision_config": TOWER | {"fullatt_block_indexes": [1, 3]},
}
SECTIONS = {"mrope_section": [6, 5, 5], "mrope_interleaved": True}
QWEN3_TEXT = TEXT | {"head_dim": 32, "rope_parameters": ROPE | SECTIONS}
QWEN3 = {
    "text_config": QWEN3_TEXT,
    "vision_config": TOWER | {"deepstack_visual_indexes": [0, 2], "num_position_embeddings": 16},
}


def flatten(config):
    config |= config.pop("text_config") | config
    flatten_rope(config)
    config["rope_scaling"] = {"type": "mrope", "mrope_section": [2, 3, 3]}


def flatten_text_rope(folder):
    rewrite_config(folder, lambda config: flatten_rope(config["text_config"]))


def put_inputs_first(weights):
    """Whichever way transformers saved them."""
    is_saved_so = weights["model.language_model.layers.0.mlp.experts.down_proj"].shape[2] == 64
    return {
        name: tensor.mT if ".experts." in name and not is_saved_so else tensor
        for name, tensor in weights.items()
    }


def publish_experts(folder):
    flatten_text_rope(folder)
    rewrite_weights(folder, put_inputs_first)


QWEN2 = QWEN2_5 | {
    "vision_config": {"depth": 4, "embed_dim": 32, "hidden_size": 64, "num_heads": 2}
}

FAMILIES = {
    "qwen2_vl": Wrapper(["qwen2"], QWEN2, publish=lambda path: rewrite_config(path, flatten)),
    "qwen2_5_vl": Wrapper(["qwen2"], QWEN2_5, publish=lambda path: rewrite_config(path, flatten)),
    "qwen3_vl": Wrapper(
        ["qwen2"], QWEN3 | {"tie_word_embeddings": True}, publish=flatten_text_rope
    ),
    "qwen3_vl_moe": Wrapper(
        ["qwen2"],
        QWEN3 | {"text_config": QWEN3_TEXT | EXPERTS | {"moe_intermediate_size": 96}},
        publish=publish_experts,
        help_converter=publish_experts,
    ),
}
