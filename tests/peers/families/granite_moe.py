"""Granite with experts, and Granite 4."""

from peers.families.editing import older
from peers.families.granite import MULTIPLIERS
from peers.families.row import DECODER, EXPERTS, Family, only_theirs

COMMON = DECODER | MULTIPLIERS | {"tie_word_embeddings": True}
FAMILIES = {
    "granitemoe": Family(
        ["gpt2"],
        COMMON | EXPERTS,
        publish=older(),
        explained=[
            ("tokenizer.ggml.add_space_prefix", only_theirs, "Byte-level BPE does not read it.")
        ],
    )
}
