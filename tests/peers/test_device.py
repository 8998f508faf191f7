"""The pipeline that loads onto a GPU. Without one, it runs to the CPU."""

import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import weightmap
from safetensors.torch import save_file
from support import ROOT
from weightmap import _device
from weightmap.torch import load_file

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    small = {f"expert.{i}": torch.randn(i, 33).bfloat16() for i in range(200)}
    others = {
        "large": torch.randn(3001, 2003),
        "flags": torch.rand(7) > 0.5,
        "step": torch.tensor(3),
    }
    save_file(small | others, tmp_path / "m.safetensors")
    return small | others


def sent(tensors, threads=None):
    forms = [(each.shape, each.dtype) for each in (tensor.torch() for tensor in tensors)]
    handles = [tensor._decoded()._handle for tensor in tensors]
    return [each.cpu() for each in _device.load(handles, forms, torch.device(DEVICE), threads)]


@pytest.mark.filterwarnings("ignore:direct=True has no effect")
@pytest.mark.parametrize("where", ["cached", "direct", "remote"])
def test_values_arrive(weights, web, tmp_path, where):
    source = f"{web.url}/m.safetensors" if where == "remote" else tmp_path / "m.safetensors"
    model = weightmap.open(source, direct=where == "direct")
    large, want = model["large"], weights["large"]
    pairs = [(model[name], weights[name]) for name in model]
    pairs += [(large.T, want.T), (large[:, 250:500], want[:, 250:500])]
    pairs += [(large.astype("bf16"), want.bfloat16())]
    for got, (_, right) in zip(sent([tensor for tensor, _ in pairs]), pairs, strict=True):
        assert torch.equal(got, right)


@pytest.mark.parametrize("threads", [1, 3, 9])
def test_threads_that_share_a_buffer(weights, tmp_path, threads):
    model = weightmap.open(tmp_path / "m.safetensors")
    names = [*model, "large"]
    for name, got in zip(names, sent([model[name] for name in names], threads), strict=True):
        assert torch.equal(got, weights[name])


def test_a_failed_stripe_wakes_a_caller_that_only_serves(weights, tmp_path):
    large = weightmap.open(tmp_path / "m.safetensors")["large"]
    targets = [torch.empty(large.shape, device=DEVICE)] * 2
    os.truncate(tmp_path / "m.safetensors", 10 << 20)
    with pytest.raises(weightmap.TransferError, match="changed"):
        _device.send([large._handle] * 2, targets, 9)


def test_quantised_tensors_arrive():
    for case in ["gptq-4bit", "fp8-blocks"]:
        tensors = list(
            weightmap.open(ROOT / "tests/corpus/quantised" / case, dequantize=True).values()
        )
        for got, tensor in zip(sent(tensors), tensors, strict=True):
            assert np.array_equal(got.numpy(), tensor.numpy())


def test_a_buffer_is_not_refilled_until_its_copy_is_over(weights, tmp_path, monkeypatch):
    """On a stand-in for a device, a copy happens only when something waits for it."""
    queued, buffers = [], set()
    copy = torch.Tensor.copy_

    class Event:
        def record(self, stream):
            self.copies, queued[:] = queued[:], []

        def query(self):
            return False

        def synchronize(self):
            for target, source in self.copies:
                copy(target, source)

    def queue(target, source, non_blocking):
        buffers.add(source.untyped_storage().data_ptr())
        queued.append((target, source))

    large = weightmap.open(tmp_path / "m.safetensors")["large"]
    target = torch.zeros(large.shape)
    monkeypatch.setattr(_device, "BUFFER_BYTES", 1 << 18)
    monkeypatch.setattr(torch.cpu, "Event", Event)
    monkeypatch.setattr(torch.Tensor, "copy_", queue)
    _device.send([large._handle], [target], 64)
    assert torch.equal(target, weights["large"])
    assert 1 < len(buffers) <= _device.FILLED_AT_ONCE + _device.COPIED_AT_ONCE


def test_an_error_of_the_device_ends_the_read(weights, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError("full")

    monkeypatch.setattr(torch, "split_with_sizes_copy", fail)
    with pytest.raises(torch.OutOfMemoryError):
        sent(list(weightmap.open(tmp_path / "m.safetensors").values()))


def test_loading_a_file(weights, tmp_path):
    loaded = load_file(tmp_path / "m.safetensors", DEVICE)
    assert all(torch.equal(loaded[name].cpu(), weight) for name, weight in weights.items())
    assert load_file(tmp_path / "m.safetensors", "meta")["large"].shape == (3001, 2003)


def test_reading_into_parameters(weights, tmp_path):
    model = weightmap.open(tmp_path / "m.safetensors")
    layer = torch.nn.Linear(33, 7, device=DEVICE)
    weightmap.read({"weight": model["expert.7"]}, out={"weight": layer.weight})
    assert torch.equal(layer.weight.cpu(), weights["expert.7"].float())
    for unfit in [torch.empty(7, 33, device="meta"), torch.empty(33, 7).T]:
        with pytest.raises(weightmap.ArgumentError, match="contiguous"):
            weightmap.read({"weight": model["expert.7"]}, out={"weight": unfit})
    for name, tensor in weightmap.iterate(model, "torch", device=DEVICE, batch_size="100KB"):
        assert torch.equal(tensor.cpu(), weights[name])


def test_iterate_reads_on_the_callers_stream(weights, tmp_path, monkeypatch):
    """On a stand-in for CUDA's streams, of which each thread has its own current one."""
    current, used = threading.local(), []

    def current_stream(device=None):
        return getattr(current, "stream", "default")

    def to_torch(tensors, *_):
        used.append((current_stream(), threading.current_thread() is threading.main_thread()))
        return tensors

    monkeypatch.setattr(torch, "empty", lambda *_, device: SimpleNamespace(device=device))
    monkeypatch.setattr(torch.cuda, "set_stream", lambda new: setattr(current, "stream", new))
    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(weightmap._reading, "to_torch", to_torch)
    model = weightmap.open(tmp_path / "m.safetensors")
    torch.cuda.set_stream("side")
    list(weightmap.iterate(model, "torch", device=torch.device("cuda:1"), batch_size="1MB"))
    assert len(used) > 1 and set(used) == {("side", False)}
