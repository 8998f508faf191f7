"""What rows share: ways to turn a saved folder into the one that a family's makers publish, and
differences from llama.cpp's converter."""

import json
from dataclasses import dataclass

import numpy as np
import transformers
from peers.families.row import Family, only_ours, only_theirs
from safetensors.torch import load_file, save_file

BASE = ("*.rope.freq_base", only_ours(500), "It leaves llama.cpp to assume 10000.")
PERIOD = ("*.sliding_window_pattern", only_ours(2, 4), "It leaves llama.cpp to assume the period.")
PATTERN = (
    "*.sliding_window_pattern:form",
    lambda ours, theirs: theirs == [(layer + 1) % ours != 0 for layer in range(len(theirs))],
    "It writes a list, which llama.cpp passes over for this architecture. We write the period.",
)
DIVISORS = ("rope_freqs.weight", np.allclose, "It works them out in F32.")
SPACE_PREFIX = (
    "tokenizer.ggml.add_space_prefix",
    only_theirs,
    "llama.cpp's byte-level BPE does not read it.",
)


def rewrite_config(folder, change):
    """`change` edits the config's object in place."""
    config = json.loads((folder / "config.json").read_bytes())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def rewrite_weights(folder, change):
    """`change` gives the new tensors by name, from the old."""
    weights = change(load_file(folder / "model.safetensors"))
    weights = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def flatten_rope(config):
    """Spells the rotary settings as transformers 4 did."""
    rope = config.pop("rope_parameters")
    config |= {key: rope.pop(key) for key in ["rope_theta", "partial_rotary_factor"] if key in rope}
    config["rope_scaling"] = None if rope == {"rope_type": "default"} else rope


def older(*dropped, **added):
    """Rewrites a folder's config with flat rotary settings, without some settings and with more."""

    def change(config):
        flatten_rope(config)
        config |= added
        for key in dropped:
            del config[key]

    return lambda folder: rewrite_config(folder, change)


class WrapperOrDecoder:
    """Loads a vision model, or the plain decoder that it comes back as."""

    from_config = transformers.AutoModelForImageTextToText.from_config

    @staticmethod
    def from_pretrained(folder, **options):
        (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
        return getattr(transformers, name).from_pretrained(folder, **options)


@dataclass
class Wrapper(Family):
    """A row whose settings have a text_config and a vision_config."""

    has_towers: bool = True

    @property
    def auto(self):
        return WrapperOrDecoder
