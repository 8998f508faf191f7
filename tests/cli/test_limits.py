"""Input beyond a limit is refused in little memory, and input within them takes linear time."""

import io
import json
import resource
import struct
import sys
import zipfile

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFWriter
from packing import finish_gguf
from support import IS_EMULATED, IS_SANITIZED, failure, query, run, write_header

ENTRY = b'"%x":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
TORCH_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def gguf(tensors, keys, rest):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def archive(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return content.getvalue()


def broadcast():
    storage = b"(U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x01tQ"
    pickle = (
        b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + b"K\x00(J\x00\x00\x00\x40K\x10t(K\x00K\x00t\x89}tR."
    )
    return archive({"m/data.pkl": pickle, "m/data/0": b"1"})


BEYOND = {
    "header-bytes": lambda: struct.pack("<Q", 600 << 20) + b'{"',
    "tensors in safetensors": lambda: safetensors(
        b"{" + b",".join(ENTRY % i for i in range(2_000_001)) + b"}"
    ),
    "json-values of keys": lambda: safetensors(b'{"__metadata__":{' + b'"k":"v",' * 10**7),
    "json-values of lists": lambda: safetensors(b'{"__metadata__":[' + b"[0]," * 10**7),
    "json-values of numbers": lambda: safetensors(
        b'{"__metadata__":{"k":[' + b"0," * 30_000_000 + b"0]}}"
    ),
    "tensors in GGUF": lambda: gguf(2_000_001, 0, b""),
    "files": lambda: json.dumps(
        {"weight_map": {str(i): f"{i}.bin" for i in range(100_001)}}
    ).encode(),
    "rank": lambda: safetensors(b'{"t":{"shape":[' + b"1," * 10**6 + b"1]}}"),
    "nesting in JSON": lambda: safetensors(b'{"__metadata__":' + b"[" * 10**7),
    "nesting in GGUF": lambda: gguf(
        0, 1, struct.pack("<QcI", 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 10**5
    ),
    "pickle-steps of lists": lambda: TORCH_MAGIC + b"]" * 5_000_000,
    "pickle-steps of tuples": lambda: archive({"m/data.pkl": b"N" + b"\x85" * 5_000_000}),
    "expansion": broadcast,
}


def capped(size):
    """The options that run the program in at most so much memory."""
    # macOS refuses a limit below the many GiB that every process has mapped.
    if IS_EMULATED or IS_SANITIZED or sys.platform == "darwin":
        return {}
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))}


@pytest.mark.parametrize("case", BEYOND)
def test_beyond_a_limit(tmp_path, case):
    with (tmp_path / "m").open("wb") as file:
        file.write(BEYOND[case]())
        if case in ("header-bytes", "tensors in GGUF"):
            file.truncate(700 << 20)
    assert f"--limit {case.split()[0]}=" in failure("info", tmp_path / "m", **capped(512 << 20))


def test_a_long_array_is_converted_without_loading_its_items(tmp_path):
    array = struct.pack("<QcIIQ", 1, b"k", 9, 0, 20_000_000) + bytes(range(250)) * 80_000
    source, output = tmp_path / "a.gguf", tmp_path / "b.gguf"
    source.write_bytes(gguf(0, 1, array))
    run("convert", source, "-o", output, "--threads=1", **capped(160 << 20))
    assert array in output.read_bytes()


def test_a_long_array_becomes_text_without_loading_its_items(tmp_path):
    source, output = tmp_path / "a.gguf", tmp_path / "b.safetensors"
    count = 5_000_000
    source.write_bytes(gguf(0, 1, struct.pack("<QcIIQ", 1, b"k", 9, 0, count) + b"\7" * count))
    run("convert", source, "-o", output, "--threads=1", **capped(128 << 20))
    assert b'"[' + b"7," * (count - 1) + b'7]"' in output.read_bytes()


def test_the_way_back_decodes_more_than_fits_in_memory(tmp_path):
    source, width = tmp_path / "a.gguf", 4096
    writer = GGUFWriter(source, "gpt2")
    sizes = {"block_count": 1, "context_length": 8, "attention.head_count": 32}
    for key, size in (sizes | {"embedding_length": width, "feed_forward_length": 32}).items():
        writer.add_uint32(f"gpt2.{key}", size)
    writer.add_layer_norm_eps(1e-5)
    shapes = {"token_embd": (8, width), "position_embd": (8, width), "blk.0.ffn_up": (32, width)}
    shapes |= {"blk.0.attn_qkv": (3 * width, width), "blk.0.attn_output": (width, width)}
    for name, (rows, columns) in (shapes | {"blk.0.ffn_down": (width, 32)}).items():
        blocks = np.zeros((rows, columns // 32 * 18), np.uint8)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=GGMLQuantizationType.Q4_0)
    for name in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    finish_gguf(writer)
    options = ["--target=transformers", "--threads=1"]
    run("convert", source, "-o", tmp_path / "back", *options, **capped(128 << 20))
    output = tmp_path / "back/model.safetensors"
    assert output.stat().st_size > 256 << 20
    output.unlink()


def thue_morse(number):
    """Strings of these two blocks collide under any polynomial hash modulo 2^64."""
    return "".join("abbabaab" if number >> bit & 1 else "baababba" for bit in range(17))


# Time that grew with the square of these would run past the tests' time-out.
COUNT = 100_000
NAMES = {
    "colliding": thue_morse,
    "a layer each": lambda i: f"h.{i}.a.w",
    "a stack each": lambda i: f"s{i}.layers.0.w",
    "falling experts": lambda i: f"h.0.e.{COUNT - i}.w",
}


@pytest.mark.skipif(IS_EMULATED or IS_SANITIZED, reason="it is about time, and the same code")
@pytest.mark.parametrize("case", NAMES)
def test_many_names_take_linear_time(tmp_path, case):
    header = {
        NAMES[case](i): {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]}
        for i in range(COUNT)
    }
    header["__metadata__"] = dict.fromkeys(header, "")
    model = write_header(tmp_path / "m", header, bytes(COUNT))
    commands = [
        "layers",
        "ls",
        "meta",
        "verify",
        "hash",
        "plan --node=a=1GB --node=b=1GB",
        "refs --nested -o r",
        "report -o p",
        "convert -o o.safetensors",
    ]
    for command in commands:
        run(*command.split(), model, cwd=tmp_path, timeout=60)
    assert query("diff", model, tmp_path / "o.safetensors", timeout=60)["unchanged_count"] == COUNT
