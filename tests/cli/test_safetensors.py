"""Values, casts and slices agree with safetensors, NumPy and ml_dtypes."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file
from support import failure, floats, names, query, raw, run, text, write_bytes_as, write_header

FLOATS = {
    "F16": (np.float16, 16),
    "BF16": (ml_dtypes.bfloat16, 16),
    "F8_E4M3": (ml_dtypes.float8_e4m3fn, 8),
    "F8_E5M2": (ml_dtypes.float8_e5m2, 8),
    "F8_E4M3FNUZ": (ml_dtypes.float8_e4m3fnuz, 8),
    "F8_E5M2FNUZ": (ml_dtypes.float8_e5m2fnuz, 8),
    "F8_E8M0": (ml_dtypes.float8_e8m0fnu, 8),
    "F6_E2M3": (ml_dtypes.float6_e2m3fn, 6),
    "F6_E3M2": (ml_dtypes.float6_e3m2fn, 6),
    "F4": (ml_dtypes.float4_e2m1fn, 4),
}
CUBE = np.arange(5 * 6 * 7, dtype=np.float32).reshape(5, 6, 7)


def pack(values, bits):
    if bits >= 8:
        return values.tobytes()
    stream = np.unpackbits(values.view(np.uint8)[:, None], axis=1, bitorder="little")[:, :bits]
    return np.packbits(stream.ravel(), bitorder="little").tobytes()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.safetensors"


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_pattern_decodes(file, dtype):
    kind, bits = FLOATS[dtype]
    values = np.arange(2**bits, dtype=np.uint16 if bits == 16 else np.uint8).view(kind)
    write_bytes_as(file, {"t": (dtype, [2**bits], pack(values, bits))})
    assert safetensors.deserialize(file.read_bytes())[0][1]["dtype"] == dtype
    np.testing.assert_array_equal(floats(file, "t"), values.astype(np.float32))
    assert raw(file, "t", "--dtype", dtype.lower()) == pack(values, bits)


@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_round_as_ml_dtypes_does(file, dtype):
    kind, bits = FLOATS[dtype]
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**32, 400_000, dtype=np.uint32)
    values[::2] &= 0xFFF80000
    values = values.view(np.float32)
    values = values[np.isfinite(values)]
    values = values[np.abs(values) <= np.float32(ml_dtypes.finfo(kind).max)]
    values = values[values > 2.0**-126] if dtype == "F8_E8M0" else values
    values = values[: len(values) // 4 * 4]
    save_file({"t": values}, file)
    assert raw(file, "t", "--dtype", dtype) == pack(values.astype(kind), bits)


def test_an_overflow_names_the_tensor(file):
    save_file({"big.weight": np.array([1, -1e6, np.inf], np.float32)}, file)
    assert "big.weight" in failure("get", file, "big.weight", "--raw", "--dtype", "f16")
    clamped = raw(file, "big.weight", "--dtype", "f16", "--saturate")
    assert np.frombuffer(clamped, np.float16).tolist() == [1, -65504, np.inf]


@pytest.mark.parametrize(
    "index",
    [
        "1",
        "-1,-2,-3",
        "0:2,::2",
        "::-1",
        "...,3",
        "1,...,::-3",
        "2:2",
        "4:1",
        "-99:99",
        "99:",
        ":,None,1",
        "3:0:-2, 1:, :-1",
        "...",
        "::99",
        "-99::-1",
        "99::-2,",
    ],
)
def test_slices_are_numpys(file, tmp_path, index):
    save_file({"t": CUBE}, file)
    want = eval(f"CUBE[{index}]")
    assert raw(file, "t", f"--slice={index}") == want.tobytes()
    run("get", file, "t", "--slice", index, "--dtype", "f16", "-o", tmp_path / "out.npy")
    np.testing.assert_array_equal(
        np.load(tmp_path / "out.npy"), want.astype(np.float16), strict=True
    )


@pytest.mark.parametrize(
    "index", ["5", "0,0,0,0", "::0", "...,...", "a", "1:2:3:4", "", "1,,2", "1.5"]
)
def test_bad_slices_are_usage_errors(file, index):
    save_file({"t": CUBE}, file)
    assert failure("get", file, "t", f"--slice={index}", status=2)


@pytest.mark.parametrize(
    "kind", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
)
def test_text_and_npy_keep_the_values(file, tmp_path, kind):
    values = np.array([[0, 1, -3], [100, -128, 77]]).astype(kind)
    values = values / np.array(7, kind) if kind[0] in "fc" else values
    save_file({"t": values}, file)
    shown = np.array(json.loads(text("get", file, "t")), "f4" if kind == "c8" else kind)
    np.testing.assert_array_equal(shown.view("c8")[..., 0] if kind == "c8" else shown, values)
    run("get", file, "t", "-o", tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), values, strict=True)


def test_json_stays_strict(file):
    save_file({"t": np.array([np.nan, -np.inf, 0.1], np.float32)}, file)
    assert query("get", file, "t")["values"] == ["NaN", "-Infinity", 0.1]


def test_metadata(file):
    metadata = {"format": "pt", "note": 'two\nlines, "quoted", 层', "long": "x" * 500}
    save_file({"t": CUBE}, file, metadata)
    assert query("meta", file)["metadata"] == metadata
    assert text("meta", file, "note") == metadata["note"] + "\n"
    assert len(text("meta", file).splitlines()) == 3
    assert "absent" in failure("meta", file, "absent")


def test_a_model_without_tensors(file):
    save_file({}, file)
    assert names(file) == []
    assert query("layers", file)["other"] == []


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}, "not the size of F32 [3]"),
        ({"dtype": "F4", "shape": [3], "data_offsets": [0, 1]}, "not the size"),
        ({"dtype": "U8", "shape": [0], "data_offsets": [8, 0]}, "not the size"),
        ({"dtype": "U8", "shape": [2**40, 2**40], "data_offsets": [0, 0]}, "impossible shape"),
        ({"dtype": "U8", "shape": [-8], "data_offsets": [0, 8]}, "whole number"),
        ({"dtype": "U8", "shape": [8.5], "data_offsets": [0, 8]}, "whole number"),
        ({"dtype": "U8", "shape": [8], "data_offsets": [0, 2**64 + 8]}, "whole number"),
        ({"dtype": "U8", "shape": [8], "data_offsets": [0, 4, 8]}, "two offsets"),
        ({"dtype": "U8", "data_offsets": [0, 8]}, "one shape"),
        ({"dtype": "U8", "shape": [1] * 33, "data_offsets": [0, 1]}, "--limit rank="),
    ],
)
def test_damaged_headers(file, entry, words):
    message = failure("ls", write_header(file, {"t": entry}, bytes(8)))
    assert file.name in message and words in message


def test_a_limit_can_be_raised(file):
    write_bytes_as(file, {"t": ("U8", [1] * 33, b"x")})
    assert raw(file, "t", "--limit", "rank=40") == b"x"
    assert "no limit called" in failure("ls", file, "--limit", "size=1", status=2)


def test_a_header_of_126_mb(file):
    count = 1_300_000
    entry = '"model.layers.%d.experts.%d.weight_scale":'
    entry += '{"dtype":"U8","shape":[1],"data_offsets":[%d,%d]}'
    header = ",".join(entry % (i // 13_000, i % 13_000, i, i + 1) for i in range(count))
    write_header(file, b"{" + header.encode() + b"}", bytes(count))
    assert len(header) > 126e6
    info = query("info", file)
    assert (info["tensor_count"], info["layer_count"]) == (count, 100)
