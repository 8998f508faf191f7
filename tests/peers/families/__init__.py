"""A small random model of each family, with its tokenizer.

A family is a row in the FAMILIES of any module here. Its name is a model type, with "+" and a word
after it for a variant.
"""

import copy
import functools
import pkgutil
import shutil
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from peers.families.row import ROWS
from peers.tiny import random_model
from peers.tiny_tokenizers import TOKENIZERS

__all__ = ["FAMILIES", "ROWS", "TOKENS", "TOLERANCE"]

TOKENS = np.random.default_rng(0).integers(4, 600, 48).tolist()
TOLERANCE = 0.005
FAMILIES = {
    name: family
    for module in pkgutil.iter_modules(__path__)
    for name, family in getattr(import_module(f"{__name__}.{module.name}"), "FAMILIES", {}).items()
}
RUNNABLE = [name for name, row in FAMILIES.items() if not row.unrunnable]
STORE = tempfile.TemporaryDirectory()


def model_of(name, settings):
    family = FAMILIES[name]
    # A config changes the objects that it is given.
    model = random_model(name.split("+")[0], family.auto, **copy.deepcopy(settings))
    if family.stir:
        with torch.no_grad():
            family.stir(model)
    return model


@functools.cache
def saved_tokenizer(kind):
    """Its folder, and the ids that go in a model's config."""
    folder = Path(STORE.name) / kind
    folder.mkdir()
    tokenizer = TOKENIZERS[kind](folder)
    # A copy that lost its files would find them by this path.
    tokenizer.init_kwargs.pop("vocab_file", None)
    tokenizer.save_pretrained(folder)
    ids = {
        f"{end}_token_id": getattr(tokenizer, f"{end}_token_id") for end in ["bos", "eos", "pad"]
    }
    return folder, ids


@functools.cache
def original(name, kind):
    tokenizer, ids = saved_tokenizer(kind)
    folder = shutil.copytree(tokenizer, Path(STORE.name) / f"{name}-{kind}")
    model_of(name, FAMILIES[name].settings | ids).save_pretrained(folder)
    return folder


def save_family(name, folder, kind=None):
    """Puts the family's model in a new folder, with a tokenizer of that kind or the usual one."""
    return shutil.copytree(original(name, kind or FAMILIES[name].tokenizers[0]), folder)


def outputs_of(model, tokens=TOKENS):
    """The logits or the hidden states, for each token; or a classifier's scores, as one row."""
    ids = torch.tensor([tokens])
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return np.atleast_2d(model(ids, use_cache=False, **more)[0][0].float().numpy())


def distance(got, want):
    """Relative, over all tokens."""
    if got.shape != want.shape:
        return np.inf
    return np.nan_to_num(np.linalg.norm(got - want) / np.linalg.norm(want), nan=np.inf)
