"""Real models read equal to safetensors, through the batched path and the command line."""

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from peers.equal import assert_reads_equal
from peers.hub import GPT2, MINILM, T5, fetch
from safetensors.torch import load_file, save_file
from support import floats, query, raw

STACKS = {
    GPT2: {"h": 12},
    T5: {"encoder.block": 6, "decoder.block": 6},
    MINILM: {"encoder.layer": 6},
}


@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
@pytest.mark.parametrize("name", STACKS)
def test_real_model(name, sharded, tmp_path):
    source = fetch(name)
    want = load_file(source / "model.safetensors")
    if sharded:
        source = tmp_path
        save_torch_state_dict(
            {k: v.clone() for k, v in want.items()}, source, max_shard_size="20MB"
        )
        assert len(query("info", source)["files"]) > 2
    assert_reads_equal(source, want)

    layers = [f"{stack}.{i}" for stack, count in STACKS[name].items() for i in range(count)]
    sizes = [
        sum(v.nbytes for k, v in want.items() if k.startswith(f"{layer}.")) for layer in layers
    ]
    found = query("layers", source, "--strict")["layers"]
    assert [(layer["name"], layer["total_bytes"]) for layer in found] == list(
        zip(layers, sizes, strict=True)
    )
    info = query("info", source)
    assert info["parameter_count"] + info["buffer_count"] == sum(v.numel() for v in want.values())


def test_slices_and_casts_of_a_real_matrix():
    source = fetch(GPT2)
    matrix = load_file(source / "model.safetensors")["wte.weight"]
    want = matrix[5:50000:3, 100:300].bfloat16().view(torch.uint8).numpy().tobytes()
    assert raw(source, "wte.weight", "--slice", "5:50000:3,100:300", "--dtype", "bf16") == want


@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_fp8_as_torch_saves_it(dtype, tmp_path):
    values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{dtype}"))
    save_file({"t": values}, tmp_path / "m.safetensors")
    got = torch.tensor(floats(tmp_path, "t"))
    torch.testing.assert_close(got, values.float(), rtol=0, atol=0, equal_nan=True)


def test_f4_as_torch_saves_it(tmp_path):
    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"t": packed}, tmp_path / "m.safetensors")
    assert query("get", tmp_path, "t")["values"] == [[0.5, 1, 6, -6]]
