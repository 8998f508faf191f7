"""The schemes that store a weight by rows, against their formulas worked in NumPy."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from packing import bit_stream, modelopt_int4, packed_integers
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, floats, query, run, told, warnings

RNG = np.random.default_rng(0)


def save(folder, tensors, config, key="quantization_config", file="config.json"):
    save_file({f"l.{name}": part for name, part in tensors.items()}, folder / "model.safetensors")
    (folder / file).write_text(json.dumps({key: config}))
    return folder


def check(model, want):
    [listed] = query("ls", model, "--dequantize")["tensors"]
    assert (listed["name"], listed["shape"]) == ("l.weight", list(want.shape))
    np.testing.assert_array_equal(floats(model, "l.weight", "--dequantize"), want.ravel())
    sliced = floats(model, "l.weight", "--dequantize", "--slice", "...,-3:4:-5,7::3")
    np.testing.assert_array_equal(sliced, want[..., -3:4:-5, 7::3].ravel())
    assert query("info", model)["parameter_count"] == want.size
    assert warnings(model) == warnings(model, "--dequantize") == ""


def refusal(model):
    return failure("ls", model, "--dequantize")


def in_sets(*weights):
    sets = {f"group_{i}": {"weights": settings} for i, settings in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": sets}


@pytest.mark.parametrize(
    ("inputs", "bits", "size", "symmetric", "reorder"),
    [
        (384, 4, 128, True, False),
        (384, 4, 32, False, True),
        (101, 4, None, False, False),
        (96, 8, 16, True, True),
        *((192, bits, 64, False, False) for bits in [1, 2, 3, 5, 6, 7]),
    ],
)
def test_packed_integers(tmp_path, inputs, bits, size, symmetric, reorder):
    tensors, settings, weight = packed_integers(RNG, 77, inputs, bits, size, symmetric, reorder)
    others = [{"num_bits": 8, "group_size": 64}, {"num_bits": 4, "type": "float"}, None]
    check(save(tmp_path, tensors, in_sets(*others, settings)), weight)


@pytest.mark.parametrize(
    ("parts", "changes", "words"),
    [
        ({}, {"symmetric": False}, "config_groups"),
        ({}, {"actorder": "group"}, "config_groups"),
        ({}, {"num_bits": 2, "group_size": 64}, "config_groups"),
        # Three bits as older versions packed them, ten to a word.
        ({"weight_packed": np.ones((8, 7), "i4")}, {"num_bits": 3}, "config_groups"),
        ({"weight_shape": np.array([9, 64])}, {}, "weight_shape"),
        ({"weight_zero_point": np.zeros((8, 2), "i1")}, {}, "packed integers"),
    ],
)
def test_packed_integers_are_never_guessed(tmp_path, parts, changes, words):
    tensors, settings, _ = packed_integers(RNG, 8, 64)
    model = save(tmp_path, tensors | parts, in_sets(settings | changes))
    assert words in refusal(model)
    assert "model.safetensors" in told("not-decoded", model)


BYTES = RNG.integers(-128, 128, (40, 96), np.int8)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (40, 1), (40, 3)])
def test_integers_in_bytes(tmp_path, shape, symmetric):
    tensors = {"weight": BYTES, "weight_scale": RNG.random(shape, "f4")}
    config = in_sets({"type": "int", "group_size": 32, "symmetric": symmetric})
    zeros = np.zeros(shape, "i1")
    if not symmetric:
        assert "weight_zero_point" in refusal(save(tmp_path, tensors, config))
        tensors["weight_zero_point"] = zeros = RNG.integers(-128, 128, shape, np.int8)
    size = 96 // shape[1]
    want = (BYTES.astype("f4") - zeros.repeat(size, 1)) * tensors["weight_scale"].repeat(size, 1)
    check(save(tmp_path, tensors | {"input_scale": np.ones(1, "f4")}, config), want)


PAIRS = RNG.integers(0, 256, (3, 40, 48), np.uint8)
F4 = np.stack([PAIRS & 15, PAIRS >> 4], -1).view(ml_dtypes.float4_e2m1fn).astype("f4")
F4 = F4.reshape(3, 40, 96)
E4M3 = RNG.uniform(1, 400, (3, 40, 6)).astype(ml_dtypes.float8_e4m3fn)
EXPONENTS = RNG.integers(120, 130, (3, 40, 3), np.uint8)
POWERS = np.exp2(EXPONENTS.astype("f4") - 127).repeat(32, -1)


@pytest.mark.parametrize(
    "config", [in_sets({"type": "float", "num_bits": 4}), {"data_type": "nv_fp"}]
)
def test_nvfp4_with_a_scale_that_divides(tmp_path, config):
    overall = np.float32([1234.5])
    tensors = {"weight_packed": PAIRS[0], "weight_scale": E4M3[0], "weight_global_scale": overall}
    check(save(tmp_path, tensors, config), F4[0] * (E4M3[0].astype("f4") / overall).repeat(16, 1))
    del tensors["weight_global_scale"]
    assert "NVFP4" in refusal(save(tmp_path, tensors, config))


@pytest.mark.parametrize("shape", [(), (3,)])
def test_modelopts_nvfp4(tmp_path, shape):
    overall = np.asarray(RNG.random(shape, "f4"))
    tensors = {"weight": PAIRS, "weight_scale": E4M3, "weight_scale_2": overall}
    assert "model.safetensors" in told("not-decoded", save(tmp_path, tensors, None))
    save(tmp_path, tensors, {"quant_algo": "NVFP4"}, "quantization", "hf_quant_config.json")
    check(tmp_path, F4 * (E4M3.astype("f4") * overall.reshape(-1, 1, 1)).repeat(16, 2))
    for_comfyui = {f"l.{name}": part for name, part in tensors.items()}
    save_file(for_comfyui, tmp_path / "model.safetensors", {"quantization_config": "{}"})
    assert "in the order" in refusal(tmp_path)


def by_modelopt(folder, tensors, **config):
    return save(folder, tensors, config, "quantization", "hf_quant_config.json")


def test_modelopts_fp4_in_groups_of_32(tmp_path):
    tensors = {"weight": PAIRS[0], "weight_scale": EXPONENTS[0]}
    assert "MXFP4" in refusal(save(tmp_path, tensors, None))
    check(by_modelopt(tmp_path, tensors, quant_algo="MXFP4"), F4[0] * POWERS[0])
    scales = E4M3[0, :, :3].copy()
    tensors |= {"weight_scale": scales, "weight_scale_2": np.array(2, "f4")}
    want = F4[0] * (scales.astype("f4") * 2).repeat(32, 1)
    check(by_modelopt(tmp_path, tensors, quant_algo="W4A8_NVFP4_FP8"), want)


def test_modelopts_int4(tmp_path):
    tensors, want = modelopt_int4(RNG, 42, 192, 128)
    settings = {"quant_algo": "W4A16_AWQ", "group_size": 128, "has_zero_point": False}
    check(by_modelopt(tmp_path, tensors, **settings), want)
    mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"l": settings}}
    check(by_modelopt(tmp_path, tensors, **mixed), want)
    for changes in [{"group_size": 64}, {"has_zero_point": True}, {"quant_algo": "NVFP4"}]:
        assert "ModelOpt's INT4" in refusal(by_modelopt(tmp_path, tensors, **settings | changes))


def test_modelopts_smoothing(tmp_path):
    scales, factors = RNG.random(40, "f4"), RNG.random(96, "f4")
    tensors = {"weight": BYTES, "weight_scale": scales, "pre_quant_scale": factors}
    assert "pre_quant_scale" in refusal(save(tmp_path, tensors, in_sets({"type": "int"})))
    (tmp_path / "config.json").unlink()
    config = {"quant_algo": "W8A8_SQ_PER_CHANNEL", "pre_quant_scale": True}
    check(by_modelopt(tmp_path, tensors, **config), BYTES * scales[:, None] * factors)
    for name in ["pre_quant_scale", "svdquant_lora_a"]:
        assert name in refusal(by_modelopt(tmp_path, tensors | {name: scales}, **config))


def test_sparse_weights_do_not_pass_for_plain(tmp_path):
    tensors = {"compressed": np.ones((8, 4), "f4"), "bitmask": np.full((8, 1), 0x33, "u1")}
    config = in_sets() | {"sparsity_config": {"format": "sparse-24-bitmask"}}
    assert "l.bitmask" in refusal(save(tmp_path, tensors, config))


def test_mxfp4_is_told_from_integers(tmp_path):
    tensors = {"weight_packed": PAIRS[0], "weight_scale": EXPONENTS[0]}
    of_floats, of_integers = {"data_type": "mx_fp"}, {"data_type": "mx_int"}
    for config in [of_floats, of_integers | {"extra_config": {"l": of_floats}}]:
        check(save(tmp_path, tensors, config), F4[0] * POWERS[0])
    for config in [of_integers, of_floats | {"extra_config": {".*": of_integers}}]:
        assert "MXFP4" in refusal(save(tmp_path, tensors, config))


def test_bitsandbytes_in_8_bits(tmp_path):
    tensors = {"weight": BYTES, "SCB": RNG.random(40, "f4"), "weight_format": np.array(0, "u1")}
    config = {"quant_method": "bitsandbytes", "load_in_8bit": True, "llm_int8_threshold": 6.0}
    check(save(tmp_path, tensors, config), BYTES * tensors["SCB"][:, None] * np.float32(1 / 127))
    assert "tiles" in refusal(
        save(tmp_path, tensors | {"weight_format": np.array(2, "u1")}, config)
    )


@pytest.mark.parametrize("blocks", [{}, {"block_size_out": 16, "block_size_in": 64}])
def test_mistrals_fp8(tmp_path, blocks):
    codes = BYTES.astype(ml_dtypes.float8_e4m3fn)
    scales = np.asarray(RNG.random((3, 2) if blocks else ()), ml_dtypes.bfloat16)
    tensors = {"weight": codes, "qscale_weight": scales, "qscale_act": np.ones(1, "f4")}
    config = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"} | blocks
    spread = scales.repeat(16, 0).repeat(64, 1)[:40, :96] if blocks else scales
    model = save(tmp_path, tensors, config, "quantization", "params.json")
    check(model, codes.astype("f4") * spread.astype("f4"))
    run("convert", model, "--dequantize", "-o", f"{model}/plain/")
    assert json.loads((model / "plain" / "params.json").read_bytes()) == {}


@pytest.mark.parametrize(
    ("rows", "bits", "size"), [((40,), 2, 32), ((40,), 3, 64), ((3, 40), 4, 64), ((40,), 6, 128)]
)
def test_mlx(tmp_path, rows, bits, size):
    codes = RNG.integers(0, 2**bits, (*rows, 256))
    scales, biases = RNG.normal(size=(2, *rows, 256 // size)).astype(ml_dtypes.bfloat16)
    tensors = {"weight": bit_stream(codes, bits).view("u4"), "scales": scales, "biases": biases}
    want = codes.astype("f4") * scales.astype("f4").repeat(size, -1)
    want += biases.astype("f4").repeat(size, -1)
    settings = {"bits": bits, "group_size": size}
    others = {"bits": 8, "group_size": 128, "other.layer": True}
    for config in [settings, others | {"l": settings}]:
        check(save(tmp_path, tensors, config, "quantization"), want)
    run("convert", tmp_path, "--dequantize", "-o", f"{tmp_path}/plain/")
    assert json.loads((tmp_path / "plain" / "config.json").read_bytes()) == {}
    for config in [None, others, settings | {"mode": "new"}]:
        assert "MLX" in refusal(save(tmp_path, tensors, config, "quantization"))


def test_mlx_with_codes_of_floats(tmp_path):
    tensors = {"weight": PAIRS.view("u4"), "scales": EXPONENTS}
    check(save(tmp_path, tensors, {"bits": 4, "group_size": 32, "mode": "mxfp4"}), F4 * POWERS)


def test_what_mlx_rearranges_is_not_translated(tmp_path):
    model = shutil.copytree(ROOT / "tests" / "models" / "llama", tmp_path / "m")
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.0.mixer.conv1d.weight"] = np.ones((8, 4, 1), "f4")
    save_file(tensors, model / "model.safetensors", {"format": "mlx"})
    assert "MLX rearranges" in failure("convert", model, "-o", tmp_path / "m.gguf")
    assert "MLX rearranges" in failure("ls", model, "--standard")
    assert told("mlx-layout", model, "--dequantize")
    assert "[mlx-layout]" in failure("convert", model, "--dequantize", "-o", tmp_path / "out")


def save_as_torchao(folder, parts, kind="Int8Tensor", block=(1, 32)):
    header = {"l.weight": json.dumps({"_type": kind, "_data": {"block_size": block}})}
    tensors = {f"l._weight_{name}": part for name, part in parts.items()}
    save_file(tensors, folder / "model.safetensors", header)
    config = {"quantization_config": {"quant_method": "torchao", "quant_type": {"default": {}}}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_torchao(tmp_path):
    codes, zeros = RNG.integers(-128, 128, [20, 64], "i1"), RNG.integers(-9, 9, [20, 2], "i1")
    scales, smoothing = RNG.random([20, 2], "f4"), RNG.random(64, "f4")
    parts = {"qdata": codes, "scale": scales, "zero_point": zeros, "act_pre_scale": smoothing}
    weight = (codes.astype("f4") - zeros.repeat(32, 1)) * scales.repeat(32, 1) * smoothing
    check(save_as_torchao(tmp_path, parts), weight)
    run("convert", tmp_path, "--dequantize", "-o", tmp_path / "out")
    assert query("meta", tmp_path / "out")["metadata"] == {"format": "pt"}
    assert "block_size" in refusal(save_as_torchao(tmp_path, parts, block=(1, 16)))
    assert "Int4Tensor" in refusal(save_as_torchao(tmp_path, parts, "Int4Tensor"))
