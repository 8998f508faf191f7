"""Times one way of loading a file onto a device: gpu_loaders.py LOADER FILE DEVICE."""

import functools
import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from harness import THREADS

Tensors = Iterable[torch.Tensor]


def ours(package: Any, file: str, device: str, direct: bool = False) -> Tensors:
    return list(package.load_file(file, device, backend="pread", direct=direct).values())


def prefetched(package: Any, file: str, device: str) -> Tensors:
    with package.safe_open(file, "pt", device) as opened:
        return [tensor for _, tensor in opened.prefetch(threads=THREADS)]


def instant(package: Any, file: str, device: str, mapped: bool = False) -> Tensors:
    backend = package.Backend.MMAP if mapped else None
    with package.safe_open(file, "pt", device, backend=backend) as opened:
        return [tensor for _, tensor in opened.tensors()]


def fast(package: Any, file: str, device: str) -> Tensors:
    with package.fastsafe_open(file, device=device, nogds=True) as opened:
        return list(map(opened.get_tensor, opened.keys()))


def streamed(package: Any, file: str, device: str) -> Tensors:
    with package.SafetensorsStreamer() as streamer:
        streamer.stream_file(file, device=device)
        return [tensor.to(device) for _, tensor in streamer.get_tensors()]


LOADERS: dict[str, tuple[str, Callable[[Any, str, str], Tensors]]] = {
    "weightmap": ("weightmap.torch", ours),
    "weightmap, direct": ("weightmap.torch", functools.partial(ours, direct=True)),
    "safetensors": (
        "safetensors.torch",
        lambda st, *given: st.load_file(*given).values(),
    ),
    "safetensors, `prefetch`": ("safetensors", prefetched),
    "instanttensor": ("instanttensor", instant),
    "instanttensor, `MMAP`": ("instanttensor", functools.partial(instant, mapped=True)),
    "fastsafetensors": ("fastsafetensors", fast),
    "runai-model-streamer": ("runai_model_streamer", streamed),
}
LIMIT = "a pinned copy"


def wait_for(device: str) -> None:
    torch.get_device_module(device).synchronize(device)


def time_pinned_copy(file: str, device: str) -> None:
    source = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=device != "cpu")
    start = time.perf_counter()
    target = torch.empty(Path(file).stat().st_size, dtype=torch.uint8, device=device)
    for part in target.split(len(source)):
        part.copy_(source[: len(part)], non_blocking=True)
    wait_for(device)
    print(time.perf_counter() - start, "-")


def time_loader(name: str, file: str, device: str) -> None:
    module, load = LOADERS[name]
    package = importlib.import_module(module)
    gc.disable()
    start = time.perf_counter()
    tensors = list(load(package, file, device))
    wait_for(device)
    seconds = time.perf_counter() - start
    print(seconds, sum(int(tensor.view(torch.int16).sum()) for tensor in tensors))


if __name__ == "__main__":
    loader, path, place = sys.argv[1:]
    torch.zeros(1, device=place)
    wait_for(place)
    time_pinned_copy(path, place) if loader == LIMIT else time_loader(loader, path, place)
