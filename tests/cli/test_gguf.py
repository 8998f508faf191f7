"""GGUF files from gguf-py, and damaged ones."""

import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from packing import finish_gguf
from support import failure, floats, names, query, raw, text, told, warnings

VALUES = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)
Q8 = gguf.quantize(VALUES, Type.Q8_0)
DECODED = gguf.dequantize(Q8, Type.Q8_0)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.gguf"


def write(file, tensors, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(file, "test", **options)
    prepare(writer)
    for name, values in tensors.items():
        writer.add_tensor(name, values, raw_dtype=Type.Q8_0 if values.dtype == np.uint8 else None)
    finish_gguf(writer)
    return file


def patch(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_typed_metadata(file, order):
    scalars = {
        "uint8": 255,
        "int8": -128,
        "uint16": 65535,
        "int16": -2,
        "uint32": 2**32 - 1,
        "int32": -3,
    }
    scalars |= {
        "uint64": 2**64 - 1,
        "int64": -(2**63),
        "float32": 1e-5,
        "float64": 0.1,
        "bool": True,
        "string": "层\0x",
    }
    arrays = {"tokens": [f"t{i}" * (i % 9) for i in range(50_000)], "numbers": list(range(-99, 99))}
    arrays |= {"nested": [[1, 2], [3]], "short": [0.5, 1.5]}

    def prepare(writer):
        for kind, value in scalars.items():
            getattr(writer, f"add_{kind}")(kind, value)
        for key, value in arrays.items():
            writer.add_array(key, value)

    write(file, {"w": VALUES.copy()}, prepare, endianess=order)
    assert (
        query("meta", file, "--strict")["metadata"]
        == {"general.architecture": "test"} | scalars | arrays
    )
    assert "(50,000 items)" in text("meta", file)
    assert raw(file, "w") == VALUES.tobytes()


def test_big_endian_blocks(file):
    swapped = Q8.reshape(-1, 34).copy()
    swapped[:, :2] = swapped[:, 1::-1]
    write(file, {"w": swapped.reshape(Q8.shape)}, endianess=gguf.GGUFEndian.BIG)
    assert raw(file, "w") == Q8.tobytes()
    assert query("ls", file)["tensors"][0]["offset"] is None


def test_slices_of_blocks(file):
    write(file, {"w": Q8})
    assert raw(file, "w", "--slice", "1:3,32:96") == Q8[1:3, 34:102].tobytes()
    np.testing.assert_array_equal(
        floats(file, "w", "--slice", "::-2,250:3:-7"), DECODED[::-2, 250:3:-7].ravel()
    )
    assert "--dtype f32" in failure("get", file, "w", "--raw", "--slice", ":,1:33", status=2)


def test_long_names_and_many_dimensions(file):
    write(file, {"n" * 100: VALUES.reshape(2, 2, 4, 8, 8)})
    assert [(t["name"], t["shape"]) for t in query("ls", file)["tensors"]] == [
        ("n" * 100, [2, 2, 4, 8, 8])
    ]


def test_comfy_shapes_are_restored(file):
    write(
        file, {"w": Q8}, lambda writer: writer.add_array("comfy.gguf.orig_shape.w", [16, 16, 2, 2])
    )
    assert query("ls", file)["tensors"][0]["shape"] == [16, 16, 2, 2]
    assert raw(file, "w") == Q8.tobytes()
    np.testing.assert_array_equal(
        floats(file, "w", "--slice", "3,::5,1"), DECODED.reshape(16, 16, 2, 2)[3, ::5, 1].ravel()
    )


@pytest.mark.parametrize("claimed", [Type.Q4_0, Type.Q8_K])
def test_a_forks_type_is_listed_and_not_decoded(file, claimed):
    write(file, {"fork": Q8, "w": VALUES})
    patch(file, struct.pack("<QQI", 256, 4, Type.Q8_0), struct.pack("<QQI", 256, 4, claimed))
    assert "fork" in told("unknown-dtype", file)
    assert raw(file, "fork") == Q8.tobytes()
    assert "cannot cast fork" in failure("get", file, "fork", "--raw", "--dtype", "f32")
    assert raw(file, "w") == VALUES.tobytes()


def test_a_second_gguf_appended(file):
    file.write_bytes(write(file, {"w": Q8}).read_bytes() * 2)
    assert "GGUF" in told("stray-bytes", file)
    np.testing.assert_array_equal(floats(file, "w"), DECODED.ravel())


def test_bytes_after_a_header_without_tensors(file):
    assert warnings(write(file, {})) == ""
    file.write_bytes(file.read_bytes() + bytes(100))
    assert "header" in told("stray-bytes", file)


def test_a_key_twice(file):
    write(file, {}, lambda writer: (writer.add_uint8("key1", 1), writer.add_uint8("key2", 2)))
    patch(file, b"key2", b"key1")
    assert "key1" in told("duplicate-entry", file)
    assert query("meta", file)["metadata"] == {"general.architecture": "test", "key1": 2}


def test_a_split_set_must_be_whole(file, tmp_path):
    write(file, {"a": VALUES, "b": VALUES}, split_max_tensors=1)
    first, second = sorted(tmp_path.iterdir())
    assert names(tmp_path) == ["a", "b"]
    second.rename(file)
    assert second.name in failure("ls", first)
    assert "one of 2 files" in failure("ls", file)
    assert names(file, "--single") == ["b"]


@pytest.mark.parametrize(
    "rest",
    [
        struct.pack("<QQ", 2**60, 0),
        struct.pack("<QQ", 0, 2**60),
        struct.pack("<QQQ", 0, 1, 2**62),
        struct.pack("<QQQ1sIIQ", 0, 1, 1, b"k", 9, 8, 2**61),
        struct.pack("<QQQ1sIIQ", 0, 1, 1, b"k", 9, 10, 2**61),
    ],
)
def test_counts_are_held_against_the_size(file, rest):
    file.write_bytes(b"GGUF\3\0\0\0" + rest + bytes(100))
    assert "m.gguf is truncated or damaged" in failure("ls", file)


def test_nesting_has_a_limit(file):
    file.write_bytes(
        b"GGUF\3\0\0\0"
        + struct.pack("<QQQ1sI", 0, 1, 1, b"k", 9)
        + struct.pack("<IQ", 9, 1) * 100_000
    )
    assert "--limit nesting=" in failure("ls", file)
