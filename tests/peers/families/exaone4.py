"""EXAONE 4."""

from peers.families.editing import DIVISORS, PATTERN, older
from peers.families.row import DECODER, Family

LLAMA3 = {"rope_type": "llama3", "factor": 16.0, "original_max_position_embeddings": 8192}
LLAMA3 |= {"low_freq_factor": 100.0, "high_freq_factor": 400.0}
EXAONE4 = DECODER | {"rope_scaling": LLAMA3, "max_position_embeddings": 16384}


def quieten(model):
    """Or 64 random layers would magnify any rounding."""
    for layer in model.model.layers:
        layer.post_attention_layernorm.weight.mul_(0.1)
        layer.post_feedforward_layernorm.weight.mul_(0.1)


FAMILIES = {
    "exaone4": Family(
        ["gpt2"],
        EXAONE4
        | {"sliding_window": None, "layer_types": ["full_attention"] * 3}
        | {"tie_word_embeddings": True},
        publish=older(sliding_window_pattern=None),
        explained=[DIVISORS],
    ),
    "exaone4+32b": Family(
        ["gpt2"],
        EXAONE4 | {"num_hidden_layers": 64, "sliding_window": 8},
        stir=quieten,
        publish=older(sliding_window_pattern="LLLG"),
        explained=[DIVISORS, PATTERN],
    ),
}
