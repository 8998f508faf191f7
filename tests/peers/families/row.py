"""What the tests know of a family."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import transformers
from peers.tiny import SIZES

ROWS = 640
# No setting has its default, so that losing one changes the logits.
DECODER = SIZES | {"vocab_size": ROWS, "rope_theta": 500.0, "rms_norm_eps": 0.01}
PLAIN = {key: value for key, value in DECODER.items() if key in SIZES and "key_value" not in key}
EXPERTS = {"num_experts_per_tok": 3, "num_local_experts": 5}


@dataclass
class Family:
    tokenizers: list  # names in TOKENIZERS; the first is the usual one
    settings: dict = field(default_factory=dict)
    embeds: bool = False  # it gives hidden states, not logits
    is_new: bool = False  # b9222 lacks it
    unrunnable: str | None = None  # a word for the block that eval refuses
    has_towers: bool = False  # even as saved, there is something to leave out
    head: type | None = None  # the Auto class of a model that is neither kind
    warning: str | None = None  # the code of one that llama.cpp's limits call for
    # Changes the model before it is saved, as for buffers that start at a neutral value.
    stir: Callable | None = None
    # Rewrites the saved folder as the family's makers publish it, for the same answers.
    publish: Callable | None = None
    # Edits a saved folder so that llama.cpp's converter takes it; or why nothing can.
    help_converter: Callable | str | None = None
    # Where that converter's file differs: the keys or tensors, what must hold of our value and
    # its value, and why. For a difference of type or shape, the name ends in ":form".
    explained: list = field(default_factory=list)
    # The settings that its file has no trace of, as a user would restore them on the way back.
    lost_by_converter: dict = field(default_factory=dict)

    @property
    def auto(self):
        if self.head:
            return self.head
        return transformers.AutoModel if self.embeds else transformers.AutoModelForCausalLM


def only_theirs(ours, theirs):
    return ours is None


def only_ours(*values):
    return lambda ours, theirs: theirs is None and (not values or ours in values)


def items_differ_by(rule):
    return lambda ours, theirs: all(a == b or rule(a, b) for a, b in zip(ours, theirs, strict=True))


def is_a_multiple(ours, theirs):
    return np.allclose(ours, theirs * (ours[0] / theirs[0]))
