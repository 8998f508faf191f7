"""What an adapter changes survives the rounding of the output."""

import shutil

import ml_dtypes
import numpy as np
import pytest
from lora import ADAPTER, LLAMA, QUERY, UP, base_of, factors, noise, product, write_adapter
from safetensors.numpy import load_file, save_file
from support import codes, failure, floats, query, refusal, run, write_bytes_as
from wide_models import types_in, values_in, write_model

NAME = "blk.0.ffn_up.weight"
# A twentieth of the step between two 4-bit levels.
CHANGE = 5e-4 * product(256, 256)


def quantised_base(tmp_path, quant):
    run(
        "convert",
        write_model(tmp_path / "wide.gguf", 1),
        "-o",
        tmp_path / "base.gguf",
        "--quant",
        quant,
    )
    adapter = write_adapter(tmp_path / "adapter", factors(UP, 256, 256), lora_alpha=1e-3)
    return tmp_path / "base.gguf", "--lora", adapter


def share_kept(before, after):
    return np.vdot(after.ravel() - before.ravel(), CHANGE) / np.vdot(CHANGE, CHANGE)


@pytest.mark.parametrize("quant", ["q4_0", "q4_k_m", "q8_0"])
def test_a_quantised_base_gets_a_type_that_keeps_the_change(quant, tmp_path):
    merged, out = quantised_base(tmp_path, quant), tmp_path / "merged.gguf"
    before = values_in(merged[0])[NAME]
    result = query("convert", *merged, "-o", out)
    assert share_kept(before, values_in(out)[NAME]) == pytest.approx(1, abs=0.01)
    assert codes(result) == ["merged-type"]
    assert types_in(out) == types_in(merged[0]) | {NAME: "F16"}
    assert share_kept(before, floats(merged[0], NAME, *merged[1:])) == pytest.approx(1, abs=1e-4)
    assert query("diff", merged[0], out, *merged[1:], "--tolerance=1e-3")["equal"]


@pytest.mark.parametrize(
    ("quant", "lossy", "advised"),
    [
        ("q4_0", "q4_0", "q8_0"),
        ("q4_0", "q5_0", "q8_0"),
        ("iq4_xs", "iq4_nl", "q8_0"),
        ("q4_k_m", "q4_k_m", "q8_0"),
        ("q8_0", "q8_0", "f16"),
    ],
)
def test_a_type_that_would_lose_it_is_refused(quant, lossy, advised, tmp_path):
    merged, out = quantised_base(tmp_path, quant), tmp_path / "merged.gguf"
    convert, before = ["convert", *merged, "-f", "-o", out], values_in(merged[0])[NAME]
    assert f"--quant {advised}" in refusal("adapter-lost", *convert, "--quant", lossy)
    run(*convert, "--quant", advised)
    assert share_kept(before, values_in(out)[NAME]) == pytest.approx(1, abs=0.1)
    assert "adapter-lost" in codes(query(*convert, "--quant", lossy, "--allow=adapter-lost"))


@pytest.mark.parametrize(
    ("quant", "output"), [("f16", "q4_0"), ("q8_0", "q4_k_m"), ("q4_k_s", "q6_k")]
)
def test_levels_that_are_not_the_bases_keep_it(quant, output, tmp_path):
    merged, out = quantised_base(tmp_path, quant), tmp_path / "merged.gguf"
    run("convert", *merged, "-o", out, "--quant", output)
    assert share_kept(values_in(merged[0])[NAME], values_in(out)[NAME]) == pytest.approx(1, abs=0.2)


def test_sums_are_rounded_once_to_the_type_that_is_asked(tmp_path):
    base, name = tmp_path / "base", f"{QUERY}.weight"
    run("convert", LLAMA, "-o", base, "--dtype=bf16")
    lora = ["--lora", write_adapter(tmp_path / "adapter", factors(QUERY), lora_alpha=2e-5)]
    want = floats(base, name).reshape(32, 32) + 1e-5 * product()
    run("convert", base, *lora, "-o", tmp_path / "wide", "--dtype=f32")
    run("convert", base, *lora, "-o", tmp_path / "wide.gguf", "--dtype=f32")
    run("convert", tmp_path / "wide.gguf", "-o", tmp_path / "back", "--target=transformers")
    for source in [[base, name, *lora], [tmp_path / "wide", name], [tmp_path / "back", name]]:
        np.testing.assert_allclose(floats(*source), want.ravel(), 1e-6)
    np.testing.assert_allclose(floats(base, name, *lora, "--slice=3"), want[3], 1e-6)
    run("convert", base, *lora, "-o", tmp_path / "same")
    assert (floats(tmp_path / "same", name) == want.astype(ml_dtypes.bfloat16).ravel()).all()
    run("convert", base, *lora, "-o", tmp_path / "same.gguf")
    assert types_in(tmp_path / "same.gguf")["blk.0.attn_q.weight"] == "BF16"


def test_a_sum_beyond_the_bases_type_can_be_clamped_or_widened(tmp_path):
    base, out = base_of(tmp_path, w_weight=np.zeros((32, 32), "f2")), tmp_path / "m.safetensors"
    adapter = write_adapter(tmp_path / "adapter", factors("w"), lora_alpha=2e5)
    convert = ["convert", base, "--lora", adapter, "-f", "-o", out]
    assert "--saturate" in failure(*convert)
    run(*convert, "--saturate")
    assert load_file(out)["w.weight"].dtype == "f2" and load_file(out)["w.weight"].max() == 65504
    run(*convert, "--dtype=f32")
    np.testing.assert_allclose(load_file(out)["w.weight"], 1e5 * product(), 1e-3)


@pytest.mark.parametrize(
    ("parts", "scale"),
    [
        (factors(QUERY) | {f"{QUERY}.lora_A.weight": np.full((2, 32), np.nan, "f4")}, 1),
        (factors(QUERY) | {f"{QUERY}.lora_A.weight": 1e20 * noise(2, 32)}, 1e20),
        ({"model.norm.weight": np.full(32, np.inf, "f4")}, 1),
    ],
)
def test_a_merge_that_is_not_finite_is_an_error(parts, scale, tmp_path):
    lora = ["--lora", write_adapter(tmp_path / "adapter", parts), "--lora-scale", scale]
    assert "NaN or an infinity" in failure(
        "convert", LLAMA, *lora, "-o", tmp_path / "m.safetensors"
    )
    assert not (tmp_path / "m.safetensors").exists()


def test_an_adapter_alone_that_is_not_finite_is_an_error(tmp_path):
    adapter = shutil.copytree(ADAPTER, tmp_path / "adapter")
    file = adapter / "adapter_model.safetensors"
    save_file({name: np.nan * values for name, values in load_file(file).items()}, file)
    assert "NaN" in failure("convert", adapter, "--base", LLAMA, "-o", tmp_path / "a.gguf")


@pytest.mark.parametrize("scale", [np.nan, 3e38])
def test_a_scale_that_makes_no_finite_weights_is_an_error(scale, tmp_path):
    tensors = {"w.weight": ("F8_E4M3", [2, 2], b"\x48" * 4)}
    tensors["w.weight_scale"] = ("F32", [], np.float32(scale).tobytes())
    source = write_bytes_as(tmp_path / "model.safetensors", tensors)
    assert "w.weight_scale" in failure("convert", source, "--dequantize", "-o", tmp_path / "out")


def test_a_model_is_not_cast_to_fp8_without_scales(tmp_path):
    convert = ["convert", LLAMA, "--dtype=f8_e4m3", "-f", "-o", tmp_path / "m.safetensors"]
    assert "norm" in refusal("unscaled-fp8", *convert)
    assert codes(query(*convert, "--allow=unscaled-fp8")) == ["unscaled-fp8"]
    assert not codes(query(*convert, "--only=*_proj.weight"))
