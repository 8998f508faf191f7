"""--dequantize, against the formulas worked in NumPy."""

import json
import shutil

import gguf
import ml_dtypes
import numpy as np
import pytest
from packing import awq, bit_stream, gptq
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, floats, names, query, run, told, warnings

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


@pytest.mark.parametrize(("outputs", "inputs"), [(37, 128), (64, 101), (4, 70)])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gptq_with_a_padded_last_word(save, bits, outputs, inputs):
    tensors, weight = gptq(RNG, outputs, inputs, bits, reorder=True)
    check(save(tensors, {"bits": bits, "group_size": 32}), weight)


def test_gptq_is_never_guessed(save):
    tensors, weight = gptq(RNG, 32, 64, 8, 64)
    assert "v1 from v2" in failure("ls", save(tensors, None), "--dequantize")
    assert "marlin" in failure("ls", save(tensors, {"checkpoint_format": "marlin"}), "--dequantize")
    model = save(tensors, {"bits": 4, "group_size": -1})
    assert "8 bits" in told("quantisation-mismatch", model, "--dequantize")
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


@pytest.mark.parametrize(
    ("bits", "version", "subtrahends"),
    [
        (2, "7.7.0", [0x55555555]),
        (4, "1.9.0", [0x11111111]),
        (8, "7.7.0", [0x01010101]),
        (3, "6.0.3", [0x24924924, 0x92492492, 0x49249249]),
        (3, "7.0.0", None),
    ],
)
def test_gptqmodels_zero_points(save, bits, version, subtrahends):
    tensors, weight = gptq(RNG, 352, 672, bits, subtrahends=subtrahends)
    meta = {"quantizer": ["optimum:2.0", f"gptqmodel:{version}"]}
    check(save(tensors, {"bits": bits, "group_size": 32, "meta": meta}), weight)


@pytest.mark.parametrize(
    ("settings", "bits", "version"),
    [
        ({"packing_format": "auto_round"}, 2, 2),
        ({"packing_format": "auto_round"}, 5, 2),
        ({"packing_format": "auto_round:gptqmodel"}, 4, 2),
        ({"packing_format": "auto_round:auto_gptq"}, 3, 1),
        ({"backend": "auto_round:exllamav2"}, 4, 2),
        ({"backend": "auto"}, 4, 1),
        ({"quant_method": "gptq", "provider": "auto-round"}, 6, 1),
    ],
)
def test_autorounds_zero_points(save, settings, bits, version):
    tensors, weight = gptq(RNG, 64, 96, bits, version=version)
    check(save(tensors, {"quant_method": "auto-round", "group_size": 32} | settings), weight)


@pytest.mark.parametrize(
    ("settings", "bits", "words"),
    [
        ({"packing_format": "auto_round:new"}, 4, "auto_round:new"),
        ({"packing_format": "auto_round:auto_awq"}, 4, "does not fit"),
        ({"quant_method": "gptq"}, 5, "5 bits"),
        ({"quant_method": "qqq"}, 4, "config.json gives the quant_method 'qqq'"),
        ({"rotation": "hadamard"}, 4, "config.json has rotation"),
        ({"is_marlin_format": True}, 4, "is_marlin_format"),
    ],
)
def test_settings_that_rule_a_layer_out(save, settings, bits, words):
    model = save(gptq(RNG, 32, 64, bits)[0], {"group_size": 32} | settings)
    assert words in failure("ls", model, "--dequantize")


def test_every_setting_is_accounted_for(save):
    def transform(location):
        return {"transform_config": {"config_groups": {"u": {"apply": [{"location": location}]}}}}

    tensors = {"weight": FP8, "weight_scale": np.ones(1, "f4")}
    quiet = {"rotation": None, "is_marlin_format": False, "damp_percent": 0.1, "adapter": {}}
    assert warnings(save(tensors, quiet | transform("weight_input")), "--dequantize") == ""
    assert "transform_config" in failure("ls", save(tensors, transform("input")), "--dequantize")
    assert "outlier_rank" in told(
        "unknown-setting", save(tensors, {"outlier_rank": 2}), "--dequantize"
    )
    plain = save({"weight": np.ones((2, 2), "f4")}, {"quant_method": "bitnet"})
    assert "'bitnet'" in failure("ls", plain, "--dequantize")


def in_groups(*weights):
    return {"config_groups": {f"group_{i}": {"weights": w} for i, w in enumerate(weights)}}


@pytest.mark.parametrize(
    ("config", "block", "spread"),
    [
        (
            in_groups({"block_structure": [16, 16]}, {"block_structure": [128, 64]}),
            (128, 64),
            False,
        ),
        (in_groups({"group_size": 32}), (1, 32), False),
        ({"quant_method": "auto-round", "group_size": 32}, (1, 32), False),
        ({"group_size": 32, "extra_config": {"l": {"group_size": 64}}}, (1, 64), False),
        (in_groups({"block_structure": [64, 64]}), (64, 64), True),
        ({"quant_method": "modelopt", "group_size": 32}, (32, 32), True),
        (None, (128, 128), True),
    ],
)
def test_fp8_blocks_in_other_spellings(save, config, block, spread):
    scales = RNG.random(-(-np.array(FP8.shape) // block), np.float32)
    model = save(
        {"weight": FP8, "weight_scale": scales[:, None, :, None] if spread else scales}, config
    )
    check(model, FP8.astype("f4") * scales.repeat(block[0], 0).repeat(block[1], 1)[:200, :300])


def test_fp8_blocks_are_never_guessed(save):
    config = in_groups({"block_structure": [128, 128]}, {"block_structure": [100, 100]})
    model = save({"weight": FP8, "weight_scale": np.ones((2, 3), "f4")}, config)
    assert "several" in failure("ls", model, "--dequantize")


def test_fp8_scales_that_divide(save):
    tensors = {"weight": FP8, "weight_scale_inv": RNG.uniform(1, 9, 200).astype("f4")}
    want = FP8.astype("f4") / tensors["weight_scale_inv"][:, None]
    check(save(tensors, {"weight_scale_semantics": "inverse"}), want)
    assert "'log'" in failure(
        "ls", save(tensors, {"weight_scale_semantics": "log"}), "--dequantize"
    )


ONE = np.ones(1, "f4")
BYTES = np.ones((4, 4), "i1")


@pytest.mark.parametrize(
    ("tensors", "config", "culprit"),
    [
        ({"weight": FP8, "row_scale": ONE}, None, "l.row_scale"),
        ({"weight": BYTES, "scale": ONE.astype(ml_dtypes.float8_e8m0fnu)}, None, "l.scale"),
        ({"weight": BYTES, "weight_scale": ONE}, None, "a config by compressed-tensors"),
        ({"weight": BYTES, "weights_scaling_factor": ONE}, None, "l.weights_scaling_factor"),
        ({"weight._data": BYTES, "weight._scale": ONE}, None, "l.weight._scale"),
        ({"weight": FP8, "weight_scale": ONE, "pre_quant_scale": ONE}, None, "pre_quant_scale"),
        ({"weight": FP8, "weight_scale": ONE, "weight_zero_point": ONE}, None, "zero_point"),
        ({"weight": FP8}, {"quant_method": "fp8"}, "l.weight, quantised"),
        ({"act.scales": ONE}, {"quant_method": "awq"}, "l.act.scales"),
    ],
)
def test_codes_are_not_passed_off_as_weights(save, tensors, config, culprit):
    model = save(tensors, config)
    assert len(names(model)) == len(tensors)
    assert culprit in failure("ls", model, "--dequantize")


def test_codes_of_an_unknown_scheme_are_not_cast(save, tmp_path):
    cast = ["--dtype=bf16", "-o", tmp_path / "out" / "m.safetensors"]
    model = save({"weight": FP8, "row_scale": ONE}, None)
    assert "row_scale" in failure("convert", model, *cast)
    run("convert", save({"weight": FP8, "bias": ONE}, None), *cast)


def test_what_only_looks_quantised_is_kept(save):
    tensors = {"position_index": BYTES, "bias": BYTES, "logit_scale": ONE, "k_scale": ONE}
    assert len(names(save(tensors | {"cast.weight": FP8}, None), "--dequantize")) == 5
    assert len(names(save({"weight": FP8, "scalar": ONE}, None), "--dequantize")) == 2
    layer = {"up.weight": FP8, "up.weight_scale": ONE, "up.bias": ONE, "up.extra": ONE}
    model = save(layer | {"k_scale": np.ones(8, "f4")}, None)
    assert names(model, "--dequantize") == ["l.k_scale", "l.up.bias", "l.up.extra", "l.up.weight"]
    assert "l.up.extra" in told("unused-tensor", model, "--dequantize")


def requantised_llama(folder, parts_of):
    """The small Llama, with each projection's weight replaced by {suffix: tensor}."""
    shutil.copytree(ROOT / "tests" / "models" / "llama", folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        parts = parts_of(tensors.pop(name))
        tensors |= {name.removesuffix("weight") + key: part for key, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def translated_types(model):
    run("convert", model, "-o", model / "m.gguf")
    return {t.name: t.tensor_type.name for t in gguf.GGUFReader(model / "m.gguf").tensors}


@pytest.mark.parametrize(
    ("parts", "scheme"),
    [
        ({"weight": np.ones((4, 4), "u4"), "scales": ONE, "biases": ONE}, "MLX"),
        ({"weight_packed": np.ones((4, 4), "i4"), "weight_scale": ONE}, "compressed-tensors"),
        ({"q_weight": np.ones((4, 4), "i4"), "q_scale": ONE}, "EXL2"),
    ],
)
def test_a_scheme_that_is_not_decoded_is_named(tmp_path, parts, scheme):
    model = requantised_llama(tmp_path / "m", lambda weight: parts)
    assert scheme in told("not-decoded", model)
    assert scheme in failure("ls", model, "--dequantize")
    refusal = failure("convert", model, "-o", tmp_path / "m.gguf").splitlines()[-1]
    assert scheme in refusal and "--dequantize" not in refusal


def test_scales_for_a_runtime_are_left_out(tmp_path):
    runtime = dict.fromkeys(["input_scale", "k_scale", "v_scale", "output_scale"], ONE)
    model = requantised_llama(
        tmp_path / "m",
        lambda weight: {"weight": weight.astype(FP8.dtype), "weight_scale": ONE} | runtime,
    )
    assert translated_types(model)["blk.0.attn_k.weight"] == "F16"
    assert names(model, "--dequantize") == names(ROOT / "tests" / "models" / "llama")


def test_nf4_becomes_f16(tmp_path):
    def nf4(weight):
        state = json.dumps({"shape": weight.shape, "blocksize": 32}).encode()
        return {
            "weight": RNG.integers(0, 256, (weight.size // 2, 1), np.uint8),
            "weight.absmax": np.ones(weight.size // 32, "f4"),
            "weight.quant_map": np.linspace(-1, 1, 16, dtype="f4"),
            "weight.quant_state.bitsandbytes__nf4": np.frombuffer(state, np.uint8),
        }

    types = translated_types(requantised_llama(tmp_path / "m", nf4))
    assert (types["blk.0.attn_q.weight"], types["blk.0.attn_norm.weight"]) == ("F16", "F32")
