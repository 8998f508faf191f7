"""Compares a whole model, read in one batched call, with tensors from torch."""

import subprocess

import torch
from support import ROOT, query


def assert_reads_equal(source, want):
    listing = query("ls", source)["tensors"]
    assert {t["name"]: t["shape"] for t in listing} == {k: list(v.shape) for k, v in want.items()}
    command = [ROOT / "build" / "examples" / "load_model", source, "/dev/stdout"]
    loaded = memoryview(subprocess.run(command, capture_output=True, check=True).stdout)
    for tensor in listing:
        values = want[tensor["name"]].detach().contiguous().reshape(-1).view(torch.uint8)
        same = bytes(loaded[: values.numel()]) == values.numpy().tobytes()
        assert same, tensor["name"]
        loaded = loaded[values.numel() :]
    assert len(loaded) == 0
