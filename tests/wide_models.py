"""GGUFs whose rows suit every block type, and importance for them, written by gguf-py."""

import gguf
import numpy as np
from packing import finish_gguf

WIDTH = 256


def shapes(layers=2, experts=0, tokens=40, width=WIDTH):
    layer = {"attn_norm": [width], "ffn_norm": [width]}
    layer |= {"attn_q": [width, width], "attn_k": [64, width], "attn_v": [64, width]}
    layer |= {"attn_output": [width, width]}
    if experts:
        layer |= {"ffn_gate_inp": [experts, width]}
        layer |= {f"ffn_{name}_exps": [experts, width, width] for name in ["gate", "up", "down"]}
    else:
        layer |= {f"ffn_{name}": [width, width] for name in ["gate", "up", "down"]}
    made = {"token_embd": [tokens, width], "output_norm": [width], "output": [tokens, width]}
    made |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in made.items()}


def write_model(path, layers=2, experts=0, **sizes):
    """The norms' gains are far from even, so some columns matter much more than others."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_embedding_length(sizes.get("width", WIDTH))
    writer.add_feed_forward_length(sizes.get("width", WIDTH))
    writer.add_head_count(8)
    writer.add_head_count_kv(2)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    for number, (name, shape) in enumerate(shapes(layers, experts, **sizes).items()):
        values = np.random.default_rng(number).normal(size=shape)
        values = np.exp(1.5 * values) if len(shape) == 1 else values / 16
        writer.add_tensor(name, values.astype("f4" if len(shape) == 1 else "f2"))
    finish_gguf(writer)
    return path


def random_importance(**sizes):
    """For each matrix of the layers, a row for each expert."""
    rng = np.random.default_rng(1)
    return {
        name: np.exp(2 * rng.normal(size=[shape[0] if shape[2:] else 1, shape[-1]])).astype("f4")
        for name, shape in shapes(**sizes).items()
        if name.startswith("blk") and shape[1:]
    }


def write_importance(path, rows):
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["text.txt"])
    writer.add_uint32("imatrix.chunk_count", 7)
    for name, values in rows.items():
        writer.add_tensor(f"{name}.in_sum2", values)
        writer.add_tensor(f"{name}.counts", np.ones([len(values), 1], "f4"))
    finish_gguf(writer)
    return path


def types_in(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def values_in(path):
    """As gguf-py decodes them."""
    return {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(path).tensors
    }
