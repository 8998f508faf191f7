"""The Python package beside torch, safetensors and transformers."""

import os
import subprocess
import sys

import pytest
import safetensors.torch as theirs
import torch
import transformers
import weightmap
import weightmap.torch as ours
from peers import hub
from support import ROOT

KINDS = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"  # noqa: E501


def every_dtype():
    content = torch.arange(96, dtype=torch.uint8).reshape(3, 32)
    tensors = {
        kind: (content % (2 if kind == "bool" else 255)).view(getattr(torch, kind))
        for kind in KINDS.split()
    }
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.zeros(2, 0)}


def described(tensors):
    return {
        k: (v.dtype, v.shape, v.reshape(-1).view(torch.uint8).tolist()) for k, v in tensors.items()
    }


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_each_reads_what_the_other_writes(tmp_path, backend):
    theirs.save_file(every_dtype(), tmp_path / "theirs")
    ours.save_file(every_dtype(), tmp_path / "ours")
    for loaded in [
        ours.load_file(tmp_path / "theirs", backend=backend),
        theirs.load_file(tmp_path / "ours"),
        ours.load(ours.save(every_dtype())),
    ]:
        assert described(loaded) == described(every_dtype())


def test_dlpack_carries_every_whole_byte_dtype():
    tensors = every_dtype()
    del tensors["float4_e2m1fn_x2"]
    model = weightmap.open(theirs.save(tensors))
    assert described({k: torch.from_dlpack(v) for k, v in model.items()}) == described(tensors)
    assert torch.equal(torch.from_dlpack(model["float32"].__dlpack__()), tensors["float32"])


def test_flags_on_a_tensor_are_saved_as_values():
    values = torch.tensor([1 + 2j]).conj()
    assert theirs.load(ours.save({"a": values}))["a"].item() == 1 - 2j


def test_a_write_to_a_mapped_tensor_shows_nowhere_else(tmp_path):
    weight = torch.ones(1000, 1000)
    torch.save({"a": weight, "tied": weight}, tmp_path / "m.pt")
    before, model = (tmp_path / "m.pt").read_bytes(), weightmap.open(tmp_path / "m.pt")
    loaded = ours.load_file(tmp_path / "m.pt")
    model["a"].torch().zero_()
    loaded["a"].zero_()
    assert loaded["tied"].all() and model["a"].torch().all() and model["a"].numpy().all()
    assert (tmp_path / "m.pt").read_bytes() == before


def test_more_tensors_than_a_process_has_mappings(tmp_path):
    theirs.save_file({str(i): torch.tensor([i]) for i in range(70_000)}, tmp_path / "m")
    assert all(int(name) == value.item() for name, value in ours.load_file(tmp_path / "m").items())


def tied():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (ours.save_model, theirs.load_model),
        (theirs.save_model, ours.load_model),
        (lambda model, path: torch.save(model.state_dict(), path), ours.load_model),
    ],
)
def test_models_with_tied_weights(tmp_path, save, load):
    first, second = tied(), tied()
    save(first, tmp_path / "m")
    assert load(second, tmp_path / "m") == (set(), [])
    torch.testing.assert_close(first.state_dict(), second.state_dict())


def test_what_cannot_be_saved_or_loaded_faithfully(tmp_path):
    with pytest.raises(RuntimeError, match="share memory"):
        ours.save(tied().state_dict())
    with pytest.raises(ValueError, match="contiguous"):
        ours.save({"a": torch.ones(2, 3).T})
    ours.save_file({k: v.clone() for k, v in tied().state_dict().items()}, tmp_path / "m")
    with pytest.raises(RuntimeError, match=r"Unexpected.*1\.weight"):
        ours.load_model(tied(), tmp_path / "m")


def test_transformers_runs_gpt2_on_our_weights():
    folder = hub.fetch(hub.GPT2)
    want = transformers.GPT2Model.from_pretrained(folder).eval()
    model = transformers.GPT2Model(want.config).eval()
    assert not model.load_state_dict(ours.load_file(folder), strict=False, assign=True).missing_keys
    tokens = torch.arange(20)[None]
    assert torch.equal(model(tokens).last_hidden_state, want(tokens).last_hidden_state)


def test_two_ranks_load_their_halves():
    command = [sys.executable, ROOT / "examples/tensor_parallel.py", hub.fetch(hub.GPT2)]
    output = subprocess.check_output(
        command, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    half = 4 * (2 * 768 + 1) * 3072 // 2
    assert sorted(output.splitlines()) == [f"rank {rank} loaded {half} bytes" for rank in (0, 1)]
