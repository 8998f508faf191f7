"""Run in a folder, it records what the weightmap package that it imports offers and stores.

surface.json   the public names, with the parameters of each function and the bases of each class
NAME.pickle    an object, with the arrays that it stands for
"""

import importlib
import inspect
import json
import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np
import weightmap


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def describe(thing):
    if inspect.isclass(thing):
        return {"bases": [base.__name__ for base in thing.__mro__ if is_public(base.__name__)]}
    if not inspect.isfunction(thing):
        return {}
    return {
        "parameters": [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(thing).parameters.values()
        ]
    }


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("weightmap")


def surface(model):
    inner = [m.name for m in pkgutil.iter_modules(weightmap.__path__) if is_public(m.name)]
    found = {}
    for module in [weightmap, *(importlib.import_module(f"weightmap.{name}") for name in inner)]:
        own = [k for k, v in vars(module).items() if is_public(k) and is_ours(v)]
        for name in getattr(module, "__all__", own):
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = describe(thing)
            for base in filter(is_ours, reversed(getattr(thing, "__mro__", []))):
                for member, value in vars(base).items():
                    if not member.startswith("_") or (is_public(member) and callable(value)):
                        found[f"{module.__name__}.{name}.{member}"] = describe(value)
    for thing in [model, model.layers, model.layers[0]]:
        for name in filter(is_public, vars(thing)):
            found.setdefault(f"weightmap.{type(thing).__name__}.{name}", {})
    return found


def arrays_of(thing):
    if isinstance(thing, weightmap.Tensor):
        return {thing.name: thing.numpy(copy=True)}
    if isinstance(thing, weightmap.Model | weightmap.Layer):
        return {name: tensor.numpy(copy=True) for name, tensor in thing.items()}
    import zarr

    return {name: array[...] for name, array in zarr.open_group(thing, mode="r").arrays()}


def objects(root, url):
    import weightmap.zarr

    corpus = root / "tests/corpus"
    model = weightmap.open(root / "examples/tiny-moe")
    matrix = model["model.embed_tokens.weight"]
    blocks = weightmap.open(corpus / "gguf/every-block-type/m.gguf")
    made = {
        "model": model,
        "remote": weightmap.open(f"{url}/examples/tiny-moe/", timeout=9, attempts=2),
        "memory": weightmap.open((corpus / "gguf/version-2/m.gguf").read_bytes()),
        "rooted": weightmap.open(
            corpus / "torch/training-checkpoint/m.pt", root="state_dict", limits={"tensors": 99}
        ),
        "dequantized": weightmap.open(corpus / "quantised/gptq-4bit", dequantize=True, mmap=False),
        "layer": model.layers[1],
        "tensor": matrix,
        "view": matrix[1:9:2, ..., None].astype(np.float16, saturate=True)[-1],
        "gathered": matrix[[3, 1]],
        "quantised": next(t for t in blocks.values() if t.dtype_name == "Q4_K")[0, 3:9],
        "store": weightmap.zarr.Store(model, chunk_size=256),
    }
    if weightmap.__version__.startswith("0.1."):
        return made
    models = root / "tests/models"
    return made | {
        "merged": weightmap.open(models / "llama", lora=models / "adapter", lora_scale=0.5),
        "standard": weightmap.open(models / "llama", standard=True),
        "direct": weightmap.open(models / "llama", direct=True),
        "joined": weightmap.open(models / "distributed/dcp-toy"),
        "pipeline": weightmap.open(models / "pipeline"),
        "transposed": matrix.T[2:],
        "layers": weightmap.zarr.Store(model, stack="layers"),
        "steps": weightmap.zarr.Store([model, model], stack="step", dtype="float32"),
    }


if __name__ == "__main__":
    root, url = Path(sys.argv[1]), sys.argv[2]
    assert Path(weightmap.__file__).is_relative_to(root)
    made = objects(root, url)
    Path("surface.json").write_text(json.dumps(surface(made["model"])))
    for name, thing in made.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps((thing, arrays_of(thing))))
