"""Seeded random models: what the peers write we read, and what we write they read."""

import gguf
import numpy as np
import pytest
from packing import finish_gguf
from safetensors.numpy import load_file, save_file
from support import query, raw, run

KINDS = ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]


def random_model(rng):
    def tensor():
        shape, kind = rng.integers(1, 9, rng.integers(1, 5)), np.dtype(rng.choice(KINDS))
        return np.frombuffer(rng.bytes(shape.prod() * kind.itemsize), kind).reshape(shape)

    letters = list('ab.0_ "\\é字')
    return {f"t{i}" + "".join(rng.choice(letters, 5)): tensor() for i in range(rng.integers(1, 5))}


def write_gguf(tensors, path):
    writer = gguf.GGUFWriter(path, "test")
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish_gguf(writer)


def write_npz(tensors, path):
    with path.open("wb") as file:
        np.savez_compressed(file, **{k: np.asfortranarray(v) for k, v in tensors.items()})


def described(tensors):
    return {name: (v.dtype, v.shape, v.tobytes()) for name, v in tensors.items()}


@pytest.mark.parametrize("seed", range(15))
def test_both_ways(tmp_path, seed):
    rng = np.random.default_rng(seed)
    tensors, source = random_model(rng), tmp_path / "in"
    write = [save_file, write_gguf, write_npz][seed % 3]
    if write is write_npz:
        tensors = {name.replace("\\", ""): values for name, values in tensors.items()}
    write(tensors, source)
    assert {t["name"]: tuple(t["shape"]) for t in query("ls", source)["tensors"]} == {
        k: v.shape for k, v in tensors.items()
    }
    assert all(raw(source, name) == values.tobytes() for name, values in tensors.items())

    run("convert", source, "-o", tmp_path / "out", "--max-shard-size", rng.integers(1, 9000))
    shards = map(load_file, (tmp_path / "out").glob("*.safetensors"))
    assert described({k: v for shard in shards for k, v in shard.items()}) == described(tensors)
    run("convert", source, "-o", tmp_path / "out.gguf", "--container-only")
    assert described(
        {t.name: t.data for t in gguf.GGUFReader(tmp_path / "out.gguf").tensors}
    ) == described(tensors)
