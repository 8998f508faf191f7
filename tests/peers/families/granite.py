"""Granite."""

from peers.families.editing import SPACE_PREFIX
from peers.families.row import DECODER, Family

MULTIPLIERS = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.5,
}
FAMILIES = {
    "granite": Family(
        ["gpt2"],
        DECODER
        | MULTIPLIERS
        | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
        explained=[SPACE_PREFIX],
    ),
}
