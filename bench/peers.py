"""The sides of comparisons that run in Python: peers.py JOB THREADS OPERAND...

Prints the seconds that the work took, and an answer to check against ours.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
import weightmap.torch
from harness import touch_memory
from huggingface_hub import HfApi
from safetensors import safe_open
from safetensors.torch import load_file

# A job does the timed work, and gives a function that works out its answer afterwards.
Answer = Callable[[], object]


def word_sum(tensors: Iterable[torch.Tensor]) -> int:
    return sum(int(tensor.view(torch.int16).numpy().sum(dtype="i8")) for tensor in tensors)


def list_shapes(folder: str) -> Answer:
    index = json.loads((Path(folder) / "model.safetensors.index.json").read_bytes())
    shapes = {}
    for file in sorted(set(index["weight_map"].values())):
        with safe_open(Path(folder) / file, "numpy") as shard:
            for name in shard.keys():  # noqa: SIM118 (it is not a dict)
                shapes[name] = shard.get_slice(name).get_shape()
    return lambda: len(shapes)


def load_and_clone(file: str) -> Answer:
    tensors = [tensor.clone() for tensor in load_file(file).values()]
    return lambda: word_sum(tensors)


def load_as_f32(file: str) -> Answer:
    tensors = [tensor.float() for tensor in load_file(file).values()]
    return lambda: word_sum(tensors)


def load_file_with(package: str, backend: str, file: str) -> Answer:
    load = weightmap.torch.load_file if package == "weightmap" else load_file
    tensors = load(file, backend=backend)
    return lambda: word_sum(tensors.values())


def torch_stats(file: str) -> Answer:
    rows = []
    for stored in load_file(file).values():
        tensor = stored.float()
        # These are the fastest forms that we found: std_mean() takes several times as long.
        mean = tensor.mean()
        counts = tensor.count_nonzero(), stored.isfinite().count_nonzero()
        rows.append((*torch.aminmax(tensor), mean, tensor.sub_(mean).norm(), *counts))
    return lambda: max(float(row[1]) for row in rows)


def torch_diff(first: str, second: str) -> Answer:
    rows, others = [], load_file(second)
    for name, stored in load_file(first).items():
        a, b = stored.float().ravel(), others[name].float().ravel()
        gap = a - b
        rows.append((gap.abs().max(), gap.norm() / len(gap) ** 0.5, a @ b / (a.norm() * b.norm())))
    return lambda: max(float(row[0]) for row in rows)


def torch_load(file: str) -> Answer:
    tensors = torch.load(file, mmap=True)
    return lambda: len(tensors)


def hub_metadata(endpoint: str) -> Answer:
    metadata = HfApi(endpoint, token=False).get_safetensors_metadata("owner/name")
    return lambda: len(metadata.weight_map)


def main(job: str, threads: str, *operands: str) -> None:
    torch.set_num_threads(int(threads))
    touch_memory()
    start = time.perf_counter()
    answer = globals()[job](*operands)
    print(time.perf_counter() - start, answer())


if __name__ == "__main__":
    main(*sys.argv[1:])
