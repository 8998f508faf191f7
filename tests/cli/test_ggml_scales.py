"""A GGUF's matrices that llama.cpp scales or rotates as it runs them."""

import shutil
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from packing import finish_gguf
from safetensors.numpy import load_file
from support import ROOT, codes, floats, names, query, raw, refusal, run
from wide_models import values_in

MODELS = ROOT / "tests/models"
UP, F8_E4M3 = "blk.0.ffn_up.weight", 43


@pytest.fixture(autouse=True)
def beside_a_gguf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("convert", MODELS / "llama", "-o", "plain.gguf", "--quant=f32")


def rewrite(tensors, **keys):
    """A copy of plain.gguf with those tensors and keys. FP8 is newer than gguf-py."""
    reader, writer = gguf.GGUFReader("plain.gguf"), gguf.GGUFWriter("m.gguf", "llama")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    for name, text in keys.items():
        writer.add_string(name, text)
    for name, value in (values_in("plain.gguf") | tensors).items():
        is_fp8 = value.dtype == ml_dtypes.float8_e4m3fn
        writer.add_tensor(
            name, value.view("i1") if is_fp8 else value, raw_dtype=F8_E4M3 if is_fp8 else None
        )
    finish_gguf(writer)
    return "m.gguf"


@pytest.fixture(params=["f2", ml_dtypes.float8_e4m3fn])
def weight(request):
    """Writes m.gguf, and gives the matrix that llama.cpp uses."""
    stored = (values_in("plain.gguf")[UP] * 64).astype(request.param)
    scales = {
        "blk.0.ffn_up.scale": np.float32([1 / 64]),
        "blk.0.ffn_up.input_scale": np.float32([3]),
    }
    rewrite({UP: stored} | scales)
    return stored.astype("f4") / 64


@pytest.mark.parametrize("option", ["--dequantize", "--standard"])
def test_the_group_is_one_weight(weight, option):
    np.testing.assert_array_equal(floats("m.gguf", UP, option), weight.ravel())
    assert names("m.gguf", option) == names("plain.gguf")
    assert (
        query("info", "m.gguf")["parameter_count"] == query("info", "plain.gguf")["parameter_count"]
    )


def test_a_copy_keeps_the_group(weight):
    run("convert", "m.gguf", "-o", "out.gguf", "--set=general.name=copy")
    assert names("out.gguf") == names("m.gguf") and raw("out.gguf", UP) == raw("m.gguf", UP)
    assert len(raw("out.gguf", UP)) <= 2 * weight.size


@pytest.mark.parametrize("output", [["out.gguf", "--quant=f32"], ["out.safetensors"]])
def test_other_outputs_have_the_scale_multiplied_in(weight, output):
    run("convert", "m.gguf", "-o", *output)
    assert names(output[0]) == names("plain.gguf")
    np.testing.assert_array_equal(floats(output[0], UP), weight.ravel())


def test_the_way_back(weight):
    run("convert", "m.gguf", "-o", "out", "--target=transformers", "--dtype=f32")
    np.testing.assert_array_equal(
        load_file("out/model.safetensors")["model.layers.0.mlp.up_proj.weight"], weight
    )


def test_diff_compares_the_weights(weight):
    worst = np.abs(weight - values_in("plain.gguf")[UP]).max()
    for other in [MODELS / "llama", "plain.gguf"]:
        run("diff", other, "m.gguf", f"--tolerance={worst * 1.01 + 1e-9}")


@pytest.mark.parametrize(("architecture", "is_group"), [("qwen3moe", True), ("gemma4", False)])
def test_a_scale_for_each_expert(architecture, is_group):
    stack, scales = np.ones([3, 2, 32], "f2"), np.float32([1, 2, 3])
    writer = gguf.GGUFWriter("m.gguf", architecture)
    writer.add_tensor("blk.0.ffn_down_exps.weight", stack)
    writer.add_tensor("blk.0.ffn_down_exps.scale", scales)
    writer.add_tensor("blk.0.ffn_gate_inp.weight", np.ones([3, 32], "f4"))
    writer.add_tensor("blk.0.ffn_gate_inp.scale", np.ones(32, "f4"))
    finish_gguf(writer)
    got = floats("m.gguf", "blk.0.ffn_down_exps.weight", "--dequantize")
    np.testing.assert_array_equal(got, np.repeat(scales if is_group else np.ones(3), 64))
    assert "blk.0.ffn_gate_inp.scale" in names("m.gguf", "--dequantize")


def test_fp8_from_elsewhere_is_written_as_every_build_loads_it():
    run(
        "convert",
        MODELS / "llama",
        "-o",
        "f8.safetensors",
        "--dtype=f8_e4m3",
        "--allow=unscaled-fp8",
    )
    run("convert", "f8.safetensors", "-o", "out.gguf", "--container-only")
    assert query("info", "out.gguf")["bytes_by_dtype"].keys() == {"BF16"}


AS_PLAIN = [
    ["-o", "out", "--target=transformers"],
    ["-o", "out.safetensors"],
    ["-o", "out.gguf", "--lora", MODELS / "adapter"],
    ["-o", "out.gguf", "--standard"],
    ["-o", "out.gguf", "--unset=prism.hadamard.transform"],
]


@pytest.mark.parametrize("options", AS_PLAIN, ids=str)
def test_a_rotated_gguf_does_not_pass_for_a_plain_one(options):
    rewrite({}, **{"prism.hadamard.transform": "normalized-sylvester-walsh-hadamard"})
    refusal("foreign-layout", "convert", "m.gguf", *options)
    run("convert", "m.gguf", *options, "--allow=foreign-layout")
    assert "rotated-weights" in codes(query("convert", "m.gguf", "-o", "q.gguf", "--quant=q8_0"))
    assert "prism.hadamard.transform" in query("meta", "q.gguf")["metadata"]


def test_nor_does_a_rotated_folder():
    shutil.copytree(MODELS / "llama", "m")
    Path("m/hadamard_packing.json").write_text("{}")
    for options in [["-o", "out.gguf"], ["-o", "out", "--lora", MODELS / "adapter"]]:
        assert "hadamard_packing.json" in refusal("foreign-layout", "convert", "m", *options)
    run("convert", "m", "-o", "out", "--dtype=f16")
    assert Path("out/hadamard_packing.json").exists()
