"""Symmetric 4-bit groups become Q4_0 with the codes that they have."""

import json
import shutil

import gguf
import ml_dtypes
import numpy as np
import pytest
from lora import QUERY, factors, write_adapter
from packing import gptq, modelopt_int4, packed_integers
from safetensors.numpy import load_file, save_file
from support import ROOT, query, refusal, run, said

RNG = np.random.default_rng(0)
LLAMA = ROOT / "tests" / "models" / "llama"
ATTENTION = {"self_attn.q_proj": (64, 64), "self_attn.k_proj": (32, 64)}
ATTENTION |= {"self_attn.v_proj": (32, 64), "self_attn.o_proj": (64, 64)}
DENSE = {"mlp.gate_proj": (128, 64), "mlp.up_proj": (128, 64), "mlp.down_proj": (64, 128)}
EXPERTS = {
    f"block_sparse_moe.experts.{expert}.w{matrix}": (64, 128) if matrix == 2 else (128, 64)
    for expert in range(2)
    for matrix in [1, 2, 3]
}
EXACT = "repacked as Q4_0 with no further loss, in 7 of"


def compressed(shape, scales=lambda stored: stored, **choices):
    tensors, settings, _ = packed_integers(RNG, *shape, **choices)
    tensors["weight_scale"] = scales(tensors["weight_scale"])
    return tensors, {"config_groups": {"all": {"weights": settings}}}


def by_gptq(shape, config=(), **choices):
    tensors, _ = gptq(RNG, *shape, **{"symmetric": True} | choices)
    in_order = {"g_idx": np.arange(shape[1], dtype="i4") // 32}
    return in_order | tensors, {"bits": 4, "group_size": 32, "sym": True} | dict(config)


def by_modelopt(shape):
    return modelopt_int4(RNG, *shape, 64)[0], {"quant_algo": "W4A16_AWQ", "group_size": 64}


def quantised(folder, pack, layers=DENSE, **settings):
    shutil.copytree(LLAMA, folder)
    stored = load_file(folder / "model.safetensors")
    tensors = {name: np.ones(64, "f4") for name in stored if "norm" in name}
    tensors["model.embed_tokens.weight"] = RNG.random((32, 64), "f4")
    if layers is EXPERTS:
        tensors["model.layers.0.block_sparse_moe.gate.weight"] = RNG.random((2, 64), "f4")
    for layer, shape in (ATTENTION | layers).items():
        parts, config = pack(shape)
        tensors |= {f"model.layers.0.{layer}.{name}": part for name, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    settings |= {"hidden_size": 64, "intermediate_size": 128, "quantization_config": config}
    settings = json.loads((LLAMA / "config.json").read_bytes()) | settings
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def convert(model, code="repacked", *options):
    """What is said under that code, and the largest error of Q4_0 against the F32 conversion."""
    run("convert", model, "--quant=f32", "-o", model / "f32.gguf")
    result = query("convert", model, "--quant=q4_0", "-o", model / "q4_0.gguf", *options)
    floats = {tensor.name: tensor.data for tensor in gguf.GGUFReader(model / "f32.gguf").tensors}
    errors = [
        np.abs(gguf.dequantize(tensor.data, tensor.tensor_type) - floats[tensor.name]).max()
        for tensor in gguf.GGUFReader(model / "q4_0.gguf").tensors
        if tensor.tensor_type.name == "Q4_0"
    ]
    assert len(errors) == 7
    return said(result, code), max(errors)


@pytest.mark.parametrize(
    "pack",
    [
        compressed,
        lambda shape: compressed(shape, size=None),
        lambda shape: compressed(shape, lambda scales: -scales.astype(ml_dtypes.bfloat16), size=64),
        by_gptq,
        by_modelopt,
        lambda shape: by_gptq(shape, {"packing_format": "auto_round"}, version=2),
        lambda shape: by_gptq(shape, {"pack_dtype": "int32"}, subtrahends=[0x11111111]),
    ],
)
def test_no_value_changes(tmp_path, pack):
    note, error = convert(quantised(tmp_path / "m", pack))
    assert EXACT in note and error == 0


def test_experts_and_several_outputs(tmp_path):
    settings = {"model_type": "mixtral", "num_local_experts": 2}
    model = quantised(tmp_path / "m", compressed, EXPERTS, **settings)
    note, error = convert(model)
    assert EXACT in note and error == 0
    run("convert", model, "--quant=q8_0,q4_0", "-o", tmp_path / "{quant}.gguf")
    assert (tmp_path / "q4_0.gguf").read_bytes() == (model / "q4_0.gguf").read_bytes()


def test_scales_that_f16_does_not_hold(tmp_path):
    def shrink(scales):
        return (scales.astype("f4") * 1e-4).astype(ml_dtypes.bfloat16)

    note, error = convert(quantised(tmp_path / "m", lambda shape: compressed(shape, shrink)))
    # Half of F16's smallest step, times the largest code.
    assert "scales rounded to F16, in 7 of" in note and 0 < error <= 8 * 2**-25


@pytest.mark.parametrize(
    "pack",
    [
        lambda shape: compressed(shape, size=16),
        lambda shape: compressed(shape, bits=8),
        lambda shape: compressed(shape, reorder=True),
        lambda shape: by_gptq(shape, symmetric=False),
    ],
)
def test_other_groups_are_rounded_again(tmp_path, pack):
    note, error = convert(quantised(tmp_path / "m", pack), "requantised", "--imatrix=none")
    assert "rounded again for Q4_0, in 7 of" in note and 0 < error < 0.06


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("quant", ["q4_0", "q4_1", "iq4_nl"])
def test_an_adapter_on_4_bit_groups_would_be_lost_in_4_bits(tmp_path, symmetric, quant):
    model = quantised(tmp_path / "m", lambda shape: by_gptq(shape, symmetric=symmetric))
    lora = ["--lora", write_adapter(tmp_path / "adapter", factors(QUERY, 64, 64))]
    convert = ["convert", model, *lora, "-o", tmp_path / "m.gguf"]
    assert "--quant q8_0" in refusal("adapter-lost", *convert, f"--quant={quant}")
    run(*convert, "--quant=q8_0")
