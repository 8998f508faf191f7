"""Loading 16 GB onto a GPU. As a script, it times one loader: gpu.py LOADER FILE DEVICE.

The group needs a torch with CUDA, and the packages of gpu-requirements.txt.
"""

import contextlib
import functools
import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import workloads
from harness import Comparison, Side, self_timed
from safetensors.torch import save_file

Tensors = Iterable[torch.Tensor]
LEFT_OPEN = contextlib.ExitStack()


def ours(package: Any, file: str, device: str, direct: bool = False) -> Tensors:
    return list(package.load_file(file, device, backend="pread", direct=direct).values())


def prefetched(package: Any, file: str, device: str) -> Tensors:
    with package.safe_open(file, "pt", device) as opened:
        return [tensor for _, tensor in opened.prefetch()]


def instant(package: Any, file: str, device: str) -> Tensors:
    with package.safe_open(file, "pt", device) as opened:
        return [tensor for _, tensor in opened.tensors()]


def fast(package: Any, file: str, device: str) -> Tensors:
    # Closing it would free the tensors.
    opened = LEFT_OPEN.enter_context(package.fastsafe_open(file, device=device, nogds=True))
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


def save_random(folder: Path, shape: tuple[int, int]) -> None:
    torch.manual_seed(0)
    count = 16_000_000_000 // (2 * shape[0] * shape[1])
    tensors = {f"w{i}": torch.randn(shape, dtype=torch.bfloat16) for i in range(count)}
    save_file(tensors, folder / "model.safetensors")


@workloads.workload
def large_matrices(folder: Path) -> None:
    save_random(folder, (14336, 4096))


@workloads.workload
def small_experts(folder: Path) -> None:
    save_random(folder, (256, 2048))


def gpu() -> Iterator[Comparison]:
    if not torch.cuda.is_available():
        print("The GPU rows are left out: torch finds no CUDA device.", file=sys.stderr)
        return
    for kind, workload in [("dense", large_matrices), ("small experts", small_experts)]:
        file = workload() / "model.safetensors"

        def side(name: str, file: Path = file) -> Side:
            return self_timed(sys.executable, __file__, name, file, "cuda:0")

        work = f"16 GB, {kind}, to {torch.cuda.get_device_name(0)}"
        peers = {name: side(name) for name in LOADERS if "weightmap" not in name}
        limit = {LIMIT: side(LIMIT)}
        yield Comparison(f"{work}, warm", side("weightmap"), peers, limit, 3, warm=(file,))
        yield Comparison(f"{work}, cold", side("weightmap, direct"), peers, limit, 3, cold=file)


if __name__ == "__main__":
    loader, path, place = sys.argv[1:]
    torch.zeros(1, device=place)
    wait_for(place)
    time_pinned_copy(path, place) if loader == LIMIT else time_loader(loader, path, place)
