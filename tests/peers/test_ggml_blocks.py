"""Every block type decodes to ggml's values."""

import ctypes
import re
import struct

import gguf
import numpy as np
import pytest
from packing import finish_gguf
from peers.llama_cpp import GGML, SOURCE, decode, tool
from support import floats, query, raw

HEADER = (SOURCE / "ggml" / "include" / "ggml.h").read_text()
TYPES = {
    name: int(number)
    for name, number in re.findall(
        r"^ +GGML_TYPE_(\w*(?:Q|FP4|F8)\w*) += (\d+)", HEADER, re.MULTILINE
    )
}
RNG = np.random.default_rng(0)


def write_one(path, number, count, data):
    header = struct.pack("<4sIQQQ1sIQIQ", b"GGUF", 3, 1, 0, 1, b"t", 1, count, number, 0)
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


@pytest.mark.parametrize("name", TYPES)
def test_random_bytes(name, tmp_path):
    """So many reach every codebook entry."""
    count = 256 * 4000
    data = RNG.bytes(GGML.ggml_row_size(TYPES[name], ctypes.c_int64(count)))
    file = write_one(tmp_path / "m.gguf", TYPES[name], count, data)
    assert query("ls", file, "--strict")["tensors"][0]["dtype"] == name
    if name == "Q8_1":
        # ggml has no decoder for it, but without its sum a block is Q8_0.
        want = decode(
            TYPES["Q8_0"], np.delete(np.frombuffer(data, "u1").reshape(-1, 36), [2, 3], 1).tobytes()
        )
    else:
        want = decode(TYPES[name], data)
    np.testing.assert_array_equal(floats(file, "t"), want)


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "f32.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {
        "block_count": 2,
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 256,
        "attention.head_count": 2,
    }.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    for name in ["token_embd", "output", *(f"blk.{i}.{m}" for i in range(2) for m in matrices)]:
        writer.add_tensor(f"{name}.weight", RNG.normal(size=(256, 256)).astype(np.float32))
    finish_gguf(writer)
    return path


@pytest.mark.parametrize("mix", ["Q2_K", "Q4_K_M", "Q5_1", "IQ3_S", "IQ4_XS", "TQ1_0"])
def test_files_from_llama_quantize(small_llama, mix, tmp_path):
    file = tmp_path / "q.gguf"
    tool("quantize", small_llama, file, mix, 2)
    (tmp_path / "split").mkdir()
    tool("gguf-split", "--split", "--split-max-tensors", 5, file, tmp_path / "split" / "q")
    for tensor in gguf.GGUFReader(file).tensors:
        assert raw(file, tensor.name, "--strict") == tensor.data.tobytes()
        want = decode(int(tensor.tensor_type), tensor.data.tobytes())
        np.testing.assert_array_equal(floats(tmp_path / "split", tensor.name, "--strict"), want)
