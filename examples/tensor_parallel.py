"""Two torch.distributed ranks each load their own slices of a GPT-2 MLP, and run it together.

python tensor_parallel.py MODEL
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import weightmap
from torch.multiprocessing.spawn import spawn

RANKS = 2


def load_share(source: str, rank: int, ranks: int) -> dict[str, Any]:
    """Columns of the first matrix and rows of the second, in one batched call."""
    layer = weightmap.open(source).layers[0]
    inner = len(layer["mlp.c_fc.bias"])
    mine = slice(inner * rank // ranks, inner * (rank + 1) // ranks)
    slices = {
        "up": layer["mlp.c_fc.weight"][:, mine],
        "bias": layer["mlp.c_fc.bias"][mine],
        "down": layer["mlp.c_proj.weight"][mine],
    }
    return weightmap.read(slices, "torch")


def mlp(weights: dict[str, Any]) -> Any:
    inputs = torch.linspace(-1, 1, len(weights["up"]))
    return torch.nn.functional.gelu(inputs @ weights["up"] + weights["bias"]) @ weights["down"]


def run_rank(rank: int, source: str, meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=RANKS)
    share = load_share(source, rank, RANKS)
    output = mlp(share)
    dist.all_reduce(output)
    torch.testing.assert_close(output, mlp(load_share(source, 0, 1)), rtol=1e-4, atol=1e-4)
    print(f"rank {rank} loaded {sum(t.nbytes for t in share.values())} bytes\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (sys.argv[1], Path(folder, "ranks").as_uri()), RANKS)
