"""The files that ggml programs wrote before GGUF."""

import struct

import numpy as np
import pytest
from packing import LEGACY_TYPES, legacy_blocks, legacy_file, legacy_header
from support import failure, floats, names, query, told

RNG = np.random.default_rng(0)
FIELDS = [2, 256, 256, 2, 1, 128, 2]
TOKENS = [(b"", 0.0), (b"\xff a", -1.5)]
NORM = {"norm.weight": (0, [3], np.float32([1, 2, 3]).tobytes())}
WQ = "layers.0.attention.wq.weight"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.bin"


@pytest.mark.parametrize(
    ("era", "number"),
    [(e, n) for e in (1, 2, 3) for n in LEGACY_TYPES if e == 1 or n not in (4, 5)],
)
def test_each_version_has_its_own_blocks(file, era, number):
    data, values = legacy_blocks(RNG, [3, 256], number, era)
    file.write_bytes(
        legacy_file(
            legacy_header(b"tjgg", era, FIELDS, TOKENS), {WQ: (number, [3, 256], data)} | NORM, True
        )
    )
    np.testing.assert_array_equal(floats(file, WQ), values.ravel())
    metadata = query("meta", file)["metadata"]
    assert (metadata["container"], metadata["version"], metadata["n_embd"]) == ("ggjt", era, 256)
    assert (metadata["tokens"], metadata["scores"]) == (["", "\ufffd a"], [0, -1.5])


def test_aligned_records_under_the_unaligned_magic(file):
    data, values = legacy_blocks(RNG, [3, 256], 3, 1)
    header = legacy_header(b"fmgg", 1, [*FIELDS[:6], 4], TOKENS)
    file.write_bytes(legacy_file(header, NORM | {WQ: (3, [3, 256], data)}, True))
    np.testing.assert_array_equal(floats(file, WQ), values.ravel())


def test_planar_blocks_are_refused(file):
    blocks = np.frombuffer(legacy_blocks(RNG, [1, 256], 2, 1)[0], np.uint8).reshape(8, 20)
    planar = blocks[:, :4].tobytes() + blocks[:, 4:].tobytes()
    file.write_bytes(
        legacy_file(
            legacy_header(b"lmgg", 0, FIELDS, [b"a", b"b"]), {WQ: (2, [1, 256], planar)}, False
        )
    )
    assert "planar" in failure("ls", file)


@pytest.mark.parametrize("rest", [b"\xff" * 100, bytes(99), b"\n\n"], ids=len)
def test_bytes_after_the_last_record(file, rest):
    header = legacy_header(b"tjgg", 3, FIELDS, TOKENS)
    whole = {f"layers.0.t{i}": NORM["norm.weight"] for i in range(12)}
    file.write_bytes(legacy_file(header, whole, True) + rest)
    assert len(names(file)) == 12 and f"{len(rest)} bytes" in told("stray-bytes", file)
    whole["rope.freqs"] = whole.pop("layers.0.t0")
    file.write_bytes(legacy_file(header, whole, True) + rest)
    assert "ownload it again" in failure("ls", file)


def test_an_adapter(file):
    values = RNG.normal(size=(8, 2)).astype(np.float16)
    tensors = {f"{WQ}.lora{side}": (1, [8, 2], values.tobytes()) for side in "AB"}
    file.write_bytes(legacy_file(legacy_header(b"algg", 1, [2, 16], []), tensors, True))
    np.testing.assert_array_equal(floats(file, f"{WQ}.loraB"), values.ravel())
    assert query("meta", file, "lora_alpha")["metadata"] == {"lora_alpha": 16}


@pytest.mark.parametrize("era", [1, 2, 3])
def test_whisper(file, era):
    fields = [51865, 1500, 64, 2, 1, 448, 64, 2, 1, 2, (era - 1) * 1000 + 2, 2, 3]
    header = (
        legacy_header(b"lmgg", 0, fields, []) + struct.pack("<6fI", *range(6), 1) + b"\2\0\0\0hi"
    )
    data, values = legacy_blocks(RNG, [2, 64], 2, era)
    tensors = {
        "encoder.conv1.weight": (1, [2, 2, 3], bytes(24)),
        "encoder.blocks.0.mlp.0.weight": (2, [2, 64], data),
    }
    file.write_bytes(legacy_file(header, tensors, False))
    np.testing.assert_array_equal(floats(file, "encoder.blocks.0.mlp.0.weight"), values.ravel())
    metadata = query("meta", file)["metadata"]
    assert (metadata["mel_filters"], metadata["tokens"]) == (list(range(6)), ["hi"])


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (legacy_header(b"lmgg", 0, [50257, 1024, 768, 12, 12, 1, 50257], []), "GPT-2"),
        (legacy_header(b"lmgg", 0, [50400, 2048, 4096, 16, 28, 64, 1, 50400], []), "GPT-J"),
        (legacy_header(b"lmgg", 0, [50432, 2048, 2560, 32, 32, 20, 1, 2002], []), "NeoX"),
        (b"lmgg\x0a\0\0\0silero-16k", "Silero"),
        (legacy_header(b"fmgg", 101, [50277, 768, 12, 1], []), "rwkv"),
        (b"ccgg\x0a\0\0\0", "Falcon"),
    ],
)
def test_other_layouts_are_refused_by_name(file, header, name):
    file.write_bytes(header + b"\1\0\0\0a" * 100)
    assert name in failure("ls", file)


def test_parts_open_from_any_member_and_must_all_be_there(file):
    header = legacy_header(b"tjgg", 1, FIELDS, TOKENS)
    halves = [legacy_blocks(RNG, [2, 128], 2, 1) for _ in range(2)]
    second = file.with_name("m.bin.1")
    for path, (data, _) in zip([file, second], halves, strict=True):
        path.write_bytes(
            legacy_file(header, {"tok_embeddings.weight": (2, [2, 128], data)} | NORM, True)
        )
    want = np.hstack([values for _, values in halves])
    np.testing.assert_array_equal(
        floats(second, "tok_embeddings.weight", "--slice=:,100:150"), want[:, 100:150].ravel()
    )
    second.unlink()
    assert "m.bin.1 is missing" in failure("ls", file)
    assert names(file, "--single") == ["norm.weight", "tok_embeddings.weight"]
