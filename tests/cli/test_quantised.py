"""--dequantize, against the formulas worked in NumPy."""

import json

import ml_dtypes
import numpy as np
import pytest
from packing import awq, bit_stream, gptq
from safetensors.numpy import save_file
from support import failure, floats, names, query, warnings

RNG = np.random.default_rng(0)
FP8 = RNG.normal(size=(200, 300)).astype(ml_dtypes.float8_e4m3fn)


@pytest.fixture
def save(tmp_path):
    def write(tensors, config, file="config.json"):
        save_file(
            {f"l.{name}": values for name, values in tensors.items()},
            tmp_path / "model.safetensors",
        )
        if config is not None:
            nested = {"text_config": {"quantization_config": config}}
            (tmp_path / file).write_text(json.dumps(nested if file == "config.json" else config))
        return tmp_path

    return write


def check(model, want, name="l.weight"):
    listing = query("ls", model, "--dequantize")["tensors"]
    assert [(t["name"], t["dtype"], t["shape"]) for t in listing] == [
        (name, "F32", list(want.shape))
    ]
    np.testing.assert_array_equal(floats(model, name, "--dequantize"), want.ravel())
    sliced = floats(model, name, "--dequantize", "--slice", "...,-3:0:-5,7::3")
    np.testing.assert_array_equal(sliced, want[..., -3:0:-5, 7::3].ravel())
    assert query("info", model)["parameter_count"] == want.size
    assert query("info", model, "--dequantize")["parameter_count"] == want.size


@pytest.mark.parametrize(("reorder", "version"), [(False, 1), (True, 1), (True, 2)])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptq(save, bits, reorder, version):
    tensors, weight = gptq(RNG, 352, 672, bits, 128, reorder, version)
    config = {"bits": bits, "group_size": 128, "desc_act": reorder} | (
        {"format": "gptq_v2"} if version == 2 else {}
    )
    check(save(tensors, config, "quantize_config.json"), weight)


def test_gptq_is_never_guessed(save):
    tensors, weight = gptq(RNG, 32, 64, 8, 64)
    assert "v1 from v2" in failure("ls", save(tensors, None), "--dequantize")
    assert "marlin" in failure("ls", save(tensors, {"checkpoint_format": "marlin"}), "--dequantize")
    model = save(tensors, {"bits": 4, "group_size": -1})
    assert "8 bits" in warnings(model, "--dequantize")
    check(model, weight)
    assert (
        warnings(save(tensors, {"bits": 4, "dynamic": {"+:l": {"bits": 8}}}), "--dequantize") == ""
    )
    assert "g_idx" in failure("ls", save(gptq(RNG, 32, 64)[0], {"desc_act": True}), "--dequantize")
    wild = save(tensors | {"g_idx": np.full(64, 9, np.int32)}, {"bits": 8})
    assert "names group 9" in failure("get", wild, "l.weight", "--dequantize", "--raw")


@pytest.mark.parametrize("bits", [3, 4])
def test_early_gptq(save, bits):
    codes = RNG.integers(0, 2**bits, (40, 64))
    scales, zeros = RNG.random((2, 40, 1), np.float32)
    tensors = {"qweight": bit_stream(codes, bits).T.copy(), "scales": scales, "zeros": zeros}
    check(save(tensors, None if bits == 4 else {"bits": bits}), scales * codes.astype("f4") - zeros)


def test_awq(save):
    tensors, weight = awq(RNG, 328, 640, 128)
    assert "gemv" in failure("ls", save(tensors, {"version": "gemv"}), "--dequantize")
    check(
        save(tensors, {"quant_method": "awq", "version": "GEMM", "w_bit": 4, "q_group_size": 128}),
        weight,
    )


@pytest.mark.parametrize("shape", [(), (1,), (200,), (200, 1)])
def test_fp8_by_tensor_or_row(save, shape):
    scale = np.asarray(RNG.random(shape, np.float32))
    model = save({"weight": FP8, "weight_scale": scale, "input_scale": np.ones(1, "f4")}, None)
    check(model, FP8.astype("f4") * scale.reshape(-1, 1))


def test_fp8_by_blocks(save):
    exponents = RNG.integers(120, 130, (2, 5), np.uint8)
    tensors = {"weight": FP8, "weight_scale_inv": exponents}
    assert "weight_block_size" in failure("ls", save(tensors, None), "--dequantize")
    assert "does not fit" in failure(
        "ls", save(tensors, {"weight_block_size": [128, 128]}), "--dequantize"
    )
    scales = np.exp2(exponents.astype("f4") - 127).repeat(128, 0).repeat(64, 1)[:200, :300]
    check(save(tensors, {"weight_block_size": [128, 64]}), FP8.astype("f4") * scales)


@pytest.mark.parametrize("joint", [".", "_"])
def test_mxfp4(save, joint):
    blocks = RNG.integers(0, 256, (3, 40, 5, 16), np.uint8)
    exponents = RNG.integers(120, 130, (3, 40, 5), np.uint8)
    codes = np.stack([blocks & 15, blocks >> 4], -1).reshape(3, 40, 160)
    want = codes.view(ml_dtypes.float4_e2m1fn).astype("f4") * np.exp2(
        exponents.astype("f4") - 127
    ).repeat(32, 2)
    model = save({f"weight{joint}blocks": blocks, f"weight{joint}scales": exponents}, None)
    check(model, want if joint == "." else want.swapaxes(1, 2))


def test_another_scheme_is_not_passed_off_as_plain(save):
    model = save({"weight_packed": np.zeros((2, 2), "i4"), "weight_scale": np.ones(2, "f4")}, None)
    assert len(names(model)) == 2
    assert "no complete group" in failure("ls", model, "--dequantize")
