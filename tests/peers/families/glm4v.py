"""The text model of GLM-4.1V."""

from peers.families.editing import Wrapper, flatten_rope, rewrite_config
from peers.families.experts import GLM_TOKENS
from peers.families.qwen_vl import ROPE, TEXT

ROTATION = ROPE | {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
TOWER = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
TOWER |= {"out_hidden_size": 64, "image_size": 56}
GLM4V = {"text_config": TEXT | {"rope_parameters": ROTATION}, "vision_config": TOWER}


def flatten(config):
    config |= config.pop("text_config") | config | {"attention_bias": True}
    flatten_rope(config)


FAMILIES = {
    "glm4v": Wrapper(
        ["glm"], GLM4V, publish=lambda path: rewrite_config(path, flatten), explained=[GLM_TOKENS]
    )
}
