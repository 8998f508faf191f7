"""Small adapters for tests/models/llama, written by NumPy."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from support import ROOT, floats

MODELS = ROOT / "tests/models"
LLAMA, GGUF, ADAPTER = MODELS / "llama", MODELS / "gguf/llama.gguf", MODELS / "adapter"
WEIGHTS = load_file(LLAMA / "model.safetensors")
QUERY, UP = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.up_proj"
EMBEDDING = "model.embed_tokens"


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def factors(module, outputs=32, inputs=32, rank=2):
    return {
        f"{module}.lora_A.weight": noise(rank, inputs),
        f"{module}.lora_B.weight": noise(outputs, rank),
    }


def product(outputs=32, inputs=32, rank=2):
    return noise(outputs, rank) @ noise(rank, inputs)


def write_adapter(folder, tensors, **settings):
    """Its scale is 3 unless the settings say otherwise."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"base_model.model.{name}": values for name, values in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def base_of(tmp_path, **tensors):
    save_file(
        {name.replace("_", "."): v for name, v in tensors.items()}, tmp_path / "b.safetensors"
    )
    return tmp_path / "b.safetensors"


def assert_reads(base, name, want, *options):
    np.testing.assert_allclose(floats(base, name, *options), want.ravel(), 2e-3, 1e-5)


def stack_factors(module, outputs, inputs, experts=3):
    a, b = noise(experts, 2, inputs), noise(outputs, 2, experts)
    parts = {f"{module}.lora_A.weight": a.reshape(-1, inputs)}
    parts[f"{module}.lora_B.weight"] = b.reshape(outputs, -1)
    return parts, 3 * np.einsum("ore,eri->eoi", b, a)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
    return folder
