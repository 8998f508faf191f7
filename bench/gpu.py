"""Loading 16 GB onto a GPU. It needs a torch with CUDA, and what is in gpu-requirements.txt."""

import sys
from collections.abc import Iterator
from pathlib import Path

import gpu_loaders
import torch
import workloads
from gpu_loaders import LIMIT
from harness import Comparison, Side, self_timed
from safetensors.torch import save_file

PEERS = ["safetensors", "safetensors, `prefetch`", "fastsafetensors", "runai-model-streamer"]


def save_random(folder: Path, shape: tuple[int, int]) -> None:
    torch.manual_seed(0)
    count = 16_000_000_000 // (2 * shape[0] * shape[1])
    values = torch.randn(count, *shape, dtype=torch.bfloat16, device="cuda")
    save_file({f"w{i}": each for i, each in enumerate(values)}, folder / "model.safetensors")
    del values
    torch.cuda.empty_cache()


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
            return self_timed(sys.executable, gpu_loaders.__file__, name, file, "cuda:0")

        work = f"16 GB, {kind}, to {torch.cuda.get_device_name(0)}"
        # By default instanttensor reads past the page cache, which wastes a warm one.
        peers = {name: side(name) for name in [*PEERS, "instanttensor, `MMAP`"]}
        limit = {LIMIT: side(LIMIT)}
        yield Comparison(f"{work}, warm", side("weightmap"), peers, limit, 3, warm=(file,))
        peers = {name: side(name) for name in [*PEERS, "instanttensor"]}
        yield Comparison(f"{work}, cold", side("weightmap, direct"), peers, rounds=2, cold=file)
