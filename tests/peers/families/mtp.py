"""Gives a saved model an MTP layer, as its makers publish one. transformers saves none."""

import re

import torch
from peers.families.editing import rewrite_weights
from peers.families.row import ROWS

WIDTH = 64
NORM, PROJECTION, TABLE = (WIDTH,), (WIDTH, 2 * WIDTH), (ROWS, WIDTH)


def add_layer(folder, copies, shapes):
    """`copies` has new prefixes for some of the model's layers, whose shapes they get."""

    def change(weights):
        wanted = dict(shapes)
        for layer, prefix in copies.items():
            parts = {name.partition(f"layers.{layer}.")[2]: weights[name] for name in weights}
            wanted |= {prefix + part: weight.shape for part, weight in parts.items() if part}
        # GLM-5 Next has no hyper-connections there.
        wanted = {name: shape for name, shape in wanted.items() if not re.search(r"\d\.hc_", name)}
        torch.manual_seed(1)
        return weights | {name: torch.randn(shape) / 4 for name, shape in wanted.items()}

    rewrite_weights(folder, change)


def add_as_deepseek(folder, layer=3, root="model."):
    shapes = {"enorm": NORM, "hnorm": NORM, "eh_proj": PROJECTION, "shared_head.norm": NORM}
    shapes |= {"embed_tokens": TABLE, "shared_head.head": TABLE}
    prefix = f"{root}layers.{layer}."
    add_layer(folder, {layer - 1: prefix}, {f"{prefix}{n}.weight": s for n, s in shapes.items()})


def add_as_qwen(folder):
    shapes = dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], NORM)
    shapes["fc"] = PROJECTION
    add_layer(folder, {2: "mtp.layers.0."}, {f"mtp.{n}.weight": s for n, s in shapes.items()})


def add_as_nemotron(folder):
    shapes = {"0.enorm": NORM, "0.hnorm": NORM, "0.eh_proj": PROJECTION, "1.final_layernorm": NORM}
    copies = {2: "mtp.layers.0.", 3: "mtp.layers.1."}
    add_layer(folder, copies, {f"mtp.layers.{n}.weight": s for n, s in shapes.items()})
