"""Our encoders and mixes, beside ggml's and llama-quantize's."""

import ctypes

import gguf
import numpy as np
import pytest
from peers.llama_cpp import GGML, decode, pointer, tool
from peers.tiny import SIZES, random_model, save
from safetensors.numpy import save_file
from support import query, raw, run

RNG = np.random.default_rng(0)
SHAPE = (257, 1024)
DATA = {
    "normal": RNG.normal(size=SHAPE) / 50,
    "heavy tails": RNG.standard_t(2, SHAPE).clip(-1e3, 1e3),
    "positive": RNG.uniform(1, 2, SHAPE),
    "sparse": RNG.normal(size=SHAPE) * (RNG.random(SHAPE) < 0.02),
    "ties": RNG.integers(-16, 17, SHAPE) / 4,
    "constant rows": RNG.integers(-1, 2, (SHAPE[0], 1)) * np.ones(SHAPE),
}
MIXES = [
    "F16",
    "BF16",
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q4_K_S",
    "Q4_K_M",
    "Q5_K_S",
    "Q5_K_M",
    "Q6_K",
]
MODELS = {
    "dense": ("llama", {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 17}),
    "odd rows, tied": (
        "llama",
        {
            "hidden_size": 96,
            "intermediate_size": 200,
            "num_hidden_layers": 9,
            "tie_word_embeddings": True,
        },
    ),
    "eight experts": (
        "mixtral",
        {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 3},
    ),
    "fused": ("gpt2", {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 8}),
}


@pytest.mark.parametrize("dtype", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"])
def test_encoders(dtype, tmp_path):
    number = int(gguf.GGMLQuantizationType[dtype])
    tensors = {name: values.astype(np.float32) for name, values in DATA.items()}
    save_file(tensors, tmp_path / "m.safetensors")
    for name, values in tensors.items():
        theirs = np.empty(GGML.ggml_row_size(number, ctypes.c_int64(values.size)), np.uint8)
        encode = getattr(GGML, f"quantize_row_q{dtype[1:]}_ref")
        encode(pointer(values), pointer(theirs), ctypes.c_int64(values.size))
        ours = raw(tmp_path, name, "--dtype", dtype)
        errors = [
            np.linalg.norm(decode(number, bytes(data)) - values.ravel().astype("f8"))
            for data in (ours, theirs)
        ]
        assert errors[0] <= errors[1] * 1.001, name
        same_bytes = ours == theirs.tobytes()
        assert same_bytes or dtype.endswith("K"), name


@pytest.mark.parametrize("name", MODELS)
def test_each_tensor_gets_llama_quantizes_type(name, tmp_path):
    kind, settings = MODELS[name]
    source = save(random_model(kind, **SIZES | settings), tmp_path / "in")
    wide, ours, again, theirs = (
        tmp_path / f"{stem}.gguf" for stem in ["f32", "ours", "again", "theirs"]
    )
    run("convert", source, "-o", wide)
    for mix in MIXES if name == "dense" else ["Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K"]:
        tool("quantize", wide, theirs, mix, 2)
        run("convert", source, "-o", ours, "--quant", mix, "-f")
        run("convert", wide, "-o", again, "--quant", mix.lower(), "-f", "--threads=1")
        types = [
            {t["name"]: t["dtype"] for t in query("ls", file)["tensors"]} for file in (ours, theirs)
        ]
        assert types[0] == types[1], mix
        assert len({str(query("meta", file, "general.file_type")) for file in (ours, theirs)}) == 1
        same_bytes = ours.read_bytes() == again.read_bytes()
        assert same_bytes, mix
