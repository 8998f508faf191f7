"""OLMo 2 and Olmo 3."""

from peers.families.editing import PATTERN, older, rewrite_config
from peers.families.row import DECODER, Family, only_ours, only_theirs

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
YARN |= {"attention_factor": 1.5, "beta_fast": 32, "beta_slow": 1}
OLMO3 = DECODER | {"num_hidden_layers": 5, "sliding_window": 8, "rope_scaling": YARN}
# In the published spelling, no other base reaches the sliding layers.
OLMO3 |= {"rope_theta": 5e5}


def flatten_full_rope(config):
    config["rope_scaling"] = config.pop("rope_parameters")["full_attention"]
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")


FAMILIES = {
    "olmo2": Family(["gpt2"], DECODER, publish=older()),
    "olmo2+tied": Family(
        ["gpt2"],
        DECODER | {"tie_word_embeddings": True},
        help_converter="Its file lacks the head, without which llama.cpp does not load it.",
    ),
    "olmo3": Family(
        ["gpt2"],
        OLMO3,
        publish=lambda path: rewrite_config(path, flatten_full_rope),
        explained=[
            PATTERN,
            (
                "*.yarn_beta_* *.yarn_attn_factor",
                only_theirs,
                "llama.cpp reads none of these here.",
            ),
            (
                "*.scaling.attn_factor",
                only_ours(),
                "llama.cpp takes yarn's attention_factor from this.",
            ),
        ],
        lost_by_converter={
            "rope_parameters": {
                "full_attention": YARN | {"rope_theta": 5e5},
                "sliding_attention": {"rope_type": "default", "rope_theta": 5e5},
            }
        },
    ),
}
