"""Joining a four-rank torch.distributed.checkpoint. As a script, it runs one of its own jobs."""

import io
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import workloads
from harness import OUTPUT, PROGRAM, Comparison, output_of, self_timed, writer, writing
from safetensors.torch import load_file
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

RANKS = 4


class SparseFile(io.FileIO):
    """Leaves a hole in the place of each large write, which must be of zeros."""

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        if size < 1 << 16:
            return super().write(data)
        self.seek(size, os.SEEK_CUR)
        return size


@contextmanager
def sparse_stream(path: Path, mode: str) -> Iterator[Any]:
    with SparseFile(path, mode) if str(path).endswith(".distcp") else open(path, mode) as file:
        yield file


def read_weights(model: Path, is_hole: bool) -> dict[str, torch.Tensor]:
    if not is_hole:
        return load_file(model / "model.safetensors")
    tensors = json.loads(output_of(PROGRAM, "ls", model, "--json"))["tensors"]
    return {t["name"]: torch.zeros((), dtype=torch.bfloat16).expand(t["shape"]) for t in tensors}


def save_rank(rank: int, meeting: str, model: Path, folder: Path, is_hole: bool) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    zeros: dict[torch.Size, torch.Tensor] = {}
    state = {}
    for name, whole in read_weights(model, is_hole).items():
        part = whole.chunk(RANKS)[rank]
        if is_hole:
            part = zeros.setdefault(part.shape, part.contiguous())
        state[name] = DTensor.from_local(part, mesh, [Shard(0)])
    storage: Any = FileSystemWriter(folder, sync_files=False)
    if is_hole:
        storage.fs.create_stream = sparse_stream
    dcp.save(state, storage_writer=storage)  # type: ignore[attr-defined,unused-ignore]


def save(model: str, folder: str, content: str) -> None:
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as meeting:
        operands = meeting, Path(model), Path(folder), content == "hole"
        ranks = [fork.Process(target=save_rank, args=(rank, *operands)) for rank in range(RANKS)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


def join_with_torch(folder: str, output: str) -> None:
    start = time.perf_counter()
    dcp_to_torch_save(folder, output)
    print(time.perf_counter() - start, "-")


@workloads.workload
def llama_ranks(folder: Path) -> None:
    output_of(sys.executable, __file__, "save", workloads.llama(), folder, "values")


@workloads.workload
def llama_ranks_times_ten(folder: Path) -> None:
    output_of(sys.executable, __file__, "save", workloads.llama_times_ten(), folder, "hole")


def joining() -> Iterator[Comparison]:
    folder, ours, theirs = llama_ranks(), f"{OUTPUT}.safetensors", f"{OUTPUT}.pt"

    def values(file: str) -> str:
        return str(json.loads(output_of(PROGRAM, "hash", file, "--json"))["hash"])

    peer = self_timed(sys.executable, __file__, "join_with_torch", folder, theirs)
    yield Comparison(
        "Join 2.2 GB from four ranks",
        writer(PROGRAM, "convert", folder, "-o", ours, check=lambda: values(ours)),
        {"`dcp_to_torch_save`": writing(peer, gib=6, check=lambda: values(theirs))},
        rounds=3,
        warm=(folder,),
    )
    larger = writer(PROGRAM, "convert", llama_ranks_times_ten(), "-o", ours)
    yield Comparison("The same for 22 GB", larger, rounds=1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
