"""What only a real GPU can show: streams, pinned memory and device memory."""

import os

import pytest
import safetensors.torch
import torch
import weightmap
from support import write_header
from weightmap.torch import load_file, safe_open

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

MIB = 1 << 20
DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn_x2"""


def stall():
    """Keeps the current stream busy for some milliseconds."""
    torch.cuda._sleep(20_000_000)


def bytes_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).cpu()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.safetensors"


def save_random(file, count, size):
    torch.manual_seed(0)
    weights = {f"w{i:04}": torch.randn(size // 4) for i in range(count)}
    safetensors.torch.save_file(weights, file)
    return weights


def test_every_dtype_arrives_as_with_safetensors(file):
    torch.manual_seed(0)
    weights = {"scalar": torch.tensor(2.5), "empty": torch.empty(0, 3)}
    for name in DTYPES.split():
        for rows in [3, 100_001, 700_001]:
            values = torch.randint(2 if name == "bool" else 256, (rows, 8), dtype=torch.uint8)
            weights[f"{name}.{rows}"] = values.view(getattr(torch, name))
    safetensors.torch.save_file(weights, file)
    ours, theirs = load_file(file, 0), safetensors.torch.load_file(file, 0)
    assert ours.keys() == theirs.keys()
    for name, want in theirs.items():
        got = ours[name]
        assert (got.device, got.dtype, got.shape) == (want.device, want.dtype, want.shape)
        assert torch.equal(bytes_of(got), bytes_of(want)), name


@pytest.mark.parametrize("size", [4000, 20 * MIB])
def test_a_read_comes_after_the_streams_earlier_work(file, size):
    weights = save_random(file, 20, size)
    with torch.cuda.stream(torch.cuda.Stream()):
        out = {name: torch.empty_like(weight, device="cuda") for name, weight in weights.items()}
        for target in out.values():
            stall()
            target.zero_()
        weightmap.read(weightmap.open(file), out=out)
    # They are complete on return, so the default stream needs no event.
    assert all(torch.equal(out[name].cpu(), weight) for name, weight in weights.items())


def test_iterate_does_not_overwrite_what_a_side_stream_has_yet_to_use(file):
    weights = save_random(file, 24, 2 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        copies = {name: torch.empty_like(weight, device="cuda") for name, weight in weights.items()}
        model = weightmap.open(file)
        for name, tensor in weightmap.iterate(model, "torch", device="cuda", batch_size="2MiB"):
            stall()
            copies[name].copy_(tensor)
        assert all(torch.equal(copies[name].cpu(), weight) for name, weight in weights.items())


def test_pinned_memory_is_bounded_while_the_stream_is_busy(file):
    save_random(file, 8, 100 * MIB)
    for _ in range(50):
        stall()
    load_file(file, "cuda")
    assert 0 < torch.cuda.host_memory_stats()["allocated_bytes.peak"] <= 256 * MIB


@pytest.mark.parametrize("size", [4096, MIB, 30 * MIB])
def test_each_tensor_frees_its_own_memory(file, size):
    save_random(file, 10, size)
    before = torch.cuda.memory_allocated()
    kept = load_file(file, "cuda")["w0003"]
    assert torch.cuda.memory_allocated() - before == kept.nbytes


def test_a_file_that_is_cut_short_leaves_nothing_on_the_device(file):
    save_random(file, 8, 20 * MIB)
    before = torch.cuda.memory_allocated()
    with safe_open(file, "torch", "cuda") as opened:
        os.truncate(file, 100 * MIB)
        with pytest.raises(weightmap.Error, match="changed"):
            opened.get_tensors()
    assert torch.cuda.memory_allocated() == before


def test_a_tensor_that_does_not_fit_fails_before_any_is_read(file, monkeypatch):
    size = 2 * torch.cuda.mem_get_info()[1]
    header = {
        "first": {"dtype": "U8", "shape": [8], "data_offsets": [0, 8]},
        "huge": {"dtype": "U8", "shape": [size], "data_offsets": [8, 8 + size]},
    }
    os.truncate(write_header(file, header, b""), file.stat().st_size + 8 + size)
    monkeypatch.delattr(weightmap._core, "load_through")
    with pytest.raises(torch.OutOfMemoryError):
        load_file(file, "cuda")
