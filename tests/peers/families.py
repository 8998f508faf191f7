"""A small random model of each family, with its tokenizer. A new family is a row here."""

import functools
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers
from peers.tiny import SIZES, random_model
from peers.tiny_tokenizers import TOKENIZERS

ROWS = 640
TOKENS = np.random.default_rng(0).integers(4, 600, 48).tolist()
TOLERANCE = 0.005


@dataclass
class Family:
    tokenizers: list  # names in TOKENIZERS; the first is the usual one
    settings: dict = field(default_factory=dict)
    embeds: bool = False  # it gives hidden states, not logits

    @property
    def auto(self):
        return transformers.AutoModel if self.embeds else transformers.AutoModelForCausalLM


# No setting has its default, so that losing one changes the logits.
DECODER = SIZES | {"vocab_size": ROWS, "rope_theta": 500.0, "rms_norm_eps": 0.01}
PLAIN = {key: value for key, value in DECODER.items() if key in SIZES and "key_value" not in key}
EXPERTS = {"num_experts_per_tok": 3, "num_local_experts": 5}
FAMILIES = {
    "llama": Family(["llama2", "llama3", "gpt2"], DECODER),
    "mistral": Family(["llama2", "llama3"], DECODER | {"head_dim": 32, "sliding_window": None}),
    "mixtral": Family(["llama2"], DECODER | EXPERTS),
    "qwen2": Family(["qwen2"], DECODER),
    "qwen3": Family(["qwen2"], DECODER | {"head_dim": 32}),
    "qwen3_moe": Family(
        ["qwen2"], DECODER | EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True}
    ),
    "gemma3_text": Family(
        ["gemma"],
        DECODER
        | {"head_dim": 32, "query_pre_attn_scalar": 20, "rope_local_base_freq": 50.0}
        | {"sliding_window": 8, "sliding_window_pattern": 3, "num_hidden_layers": 4},
    ),
    "gpt2": Family(
        ["gpt2"],
        {key: value for key, value in PLAIN.items() if key != "intermediate_size"}
        | {"layer_norm_epsilon": 0.01},
    ),
    "bert": Family(["bert"], PLAIN | {"layer_norm_eps": 0.01}, embeds=True),
}
STORE = tempfile.TemporaryDirectory()


@functools.cache
def original(name, kind):
    family, folder = FAMILIES[name], Path(STORE.name) / f"{name}-{kind}"
    folder.mkdir()
    tokenizer = TOKENIZERS[kind](folder)
    tokenizer.save_pretrained(folder)
    ids = {
        f"{end}_token_id": getattr(tokenizer, f"{end}_token_id") for end in ["bos", "eos", "pad"]
    }
    random_model(name, family.auto, **family.settings | ids).save_pretrained(folder)
    return folder


def save_family(name, folder, kind=None):
    """Puts the family's model in a new folder, with a tokenizer of that kind or the usual one."""
    return shutil.copytree(original(name, kind or FAMILIES[name].tokenizers[0]), folder)


def outputs_of(model, tokens=TOKENS):
    """The logits or the hidden states, for each token."""
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False)[0][0].float().numpy()


def distance(got, want):
    """Relative, over all tokens."""
    if got.shape != want.shape:
        return np.inf
    return np.nan_to_num(np.linalg.norm(got - want) / np.linalg.norm(want), nan=np.inf)
