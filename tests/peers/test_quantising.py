"""Our encoders and mixes, beside ggml's and llama-quantize's."""

import ctypes
import re
from fnmatch import fnmatch
from itertools import cycle

import gguf
import numpy as np
import pytest
from peers.families import TOKENS, distance
from peers.hub import GPT2, fetch
from peers.libllama import examine
from peers.llama_cpp import B9222, GGML, decode, pointer, tool
from peers.tiny import SIZES, TEXT, random_model, save
from safetensors.numpy import save_file
from support import ROOT, query, raw, run
from wide_models import types_in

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
LOW_MIXES = ["IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"]
CODEBOOKS = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS"]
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
    "four heads to a key": (
        "llama",
        {"hidden_size": 256, "intermediate_size": 256, "num_key_value_heads": 1},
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
    mixes = MIXES if name == "dense" else ["Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K"]
    mixes = [*mixes, "MXFP4_MOE"] if name == "eight experts" else mixes
    # It has no IQ4 for rows that are not whole blocks of 32.
    for mix in mixes + LOW_MIXES[2 if name.startswith("odd") else 0 :]:
        tool("quantize", wide, theirs, mix, 2)
        # The estimate takes longer, and does not change the types.
        options = ["-f"] if mix == "Q4_K_M" else ["-f", "--imatrix=none"]
        run("convert", source, "-o", ours, "--quant", mix, *options)
        run("convert", wide, "-o", again, "--quant", mix.lower(), *options, "--threads=1")
        types = [
            {t["name"]: t["dtype"] for t in query("ls", file)["tensors"]} for file in (ours, theirs)
        ]
        assert types[0] == types[1], mix
        assert len({str(query("meta", file, "general.file_type")) for file in (ours, theirs)}) == 1
        same_bytes = ours.read_bytes() == again.read_bytes()
        assert same_bytes, mix


def ggml_blocks(number, values, importance=None):
    blocks = np.empty(GGML.ggml_row_size(number, ctypes.c_int64(values.size)), np.uint8)
    extents = map(ctypes.c_int64, [0, *values.shape])
    weights = None if importance is None else pointer(importance)
    GGML.ggml_quantize_chunk(number, pointer(values), pointer(blocks), *extents, weights)
    return blocks


@pytest.mark.parametrize("dtype", ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"])
def test_the_low_types_have_no_more_error_than_ggmls(dtype, tmp_path):
    number = int(gguf.GGMLQuantizationType[dtype])
    tensors = {name: values.astype(np.float32) for name, values in DATA.items()}
    save_file(tensors, tmp_path / "m.safetensors")
    for name, values in tensors.items():
        ours, theirs = (
            np.linalg.norm(decode(number, bytes(data)) - values.ravel().astype("f8"))
            for data in (raw(tmp_path, name, "--dtype", dtype), ggml_blocks(number, values))
        )
        # Scales are rounded, so values that one grid could hold exactly are still a little off.
        assert ours <= theirs * 1.01 + np.linalg.norm(values) / 100, name


@pytest.mark.parametrize("dtype", CODEBOOKS)
def test_the_codebook_types_have_no_more_error_than_ggmls(dtype, tmp_path):
    """The search assumes values that gather around zero, as weights do."""
    number = int(gguf.GGMLQuantizationType[dtype])
    tensors = {
        name: DATA[name][:8].astype(np.float32) for name in ["normal", "heavy tails", "sparse"]
    }
    save_file(tensors, tmp_path / "m.safetensors")
    even = np.ones(SHAPE[1], np.float32)
    for name, values in tensors.items():
        ours, theirs = (
            np.linalg.norm(decode(number, bytes(data)) - values.ravel().astype("f8"))
            for data in (raw(tmp_path, name, "--dtype", dtype), ggml_blocks(number, values, even))
        )
        assert ours <= theirs * 1.01 + np.linalg.norm(values) / 100, name


@pytest.mark.parametrize("name", MODELS)
def test_the_codebook_mixes_are_llama_quantizes(name, tmp_path):
    """Its encoders are slow, so it only lists its choices."""
    kind, settings = MODELS[name]
    source, wide = (
        save(random_model(kind, **SIZES | settings), tmp_path / "in"),
        tmp_path / "m.gguf",
    )
    run("convert", source, "-o", wide)
    importance = ROOT / "tests/models/imatrix/llama.gguf"  # any file will do for a list
    for mix in ["IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS"]:
        job = ["convert", wide, "-o", tmp_path / "ours.gguf", "--quant", mix, "--dry-run"]
        ours = {row["name"]: row["dtype"] for row in query(*job)["types"][0]["tensors"]}
        listing = tool("quantize", "--dry-run", "--imatrix", importance, wide, mix).stderr.decode()
        theirs = dict(re.findall(r"\] (\S+) +- .* MiB \((\w+)\)", listing))
        assert ours == {name: dtype.upper() for name, dtype in theirs.items()}, mix


@pytest.fixture(scope="module", params=["dense", "eight experts", "fused"])
def measured(request, tmp_path_factory):
    """A GGUF, with llama-imatrix's files of it beside it."""
    folder = tmp_path_factory.mktemp("measured")
    kind, settings = MODELS[request.param]
    settings = SIZES | settings | {"num_hidden_layers": min(settings["num_hidden_layers"], 8)}
    run("convert", save(random_model(kind, **settings), folder / "in"), "-o", folder / "wide.gguf")
    (folder / "text.txt").write_text(TEXT)
    for form in ["gguf", "dat"]:
        options = ["-c", 64, "--chunks", 4, "--no-ppl", "-t", 1, "--output-format", form]
        options += ["-f", folder / "text.txt", "-o", folder / f"imatrix.{form}"]
        tool("imatrix", "-m", folder / "wide.gguf", *options)
    return folder / "wide.gguf"


def test_with_importance_the_types_and_keys_are_llama_quantizes(measured, tmp_path):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    file = measured.with_name("imatrix.gguf")
    for mix in ["Q4_0", "Q5_0", "IQ4_XS", "Q3_K_M", "Q2_K_S"]:
        tool("quantize", "--imatrix", file, measured, theirs, mix, 2)
        result = query("convert", measured, "-o", ours, "-f", "--quant", mix, "--imatrix", file)
        assert types_in(ours) == types_in(theirs) and not result["warnings"], mix
    keys = [query("meta", each)["metadata"] for each in (ours, theirs)]
    # It has the whole path, which says nothing to whoever gets the file.
    assert keys[1].pop("quantize.imatrix.file").endswith(keys[0].pop("quantize.imatrix.file"))
    assert keys[0] == keys[1]


def test_the_older_format_gives_the_same_within_rounding(measured, tmp_path):
    for form in ["gguf", "dat"]:
        options = ["--quant=q4_k_m", "--imatrix", measured.with_name(f"imatrix.{form}")]
        run("convert", measured, "-o", tmp_path / f"{form}.gguf", *options)
    gap = query("diff", tmp_path / "gguf.gguf", tmp_path / "dat.gguf", "--tolerance=1")
    assert gap["overall"]["relative_rms"] < 0.002


def test_llama_cpp_runs_every_type_as_its_values_say(measured, tmp_path):
    """Against the same values in F32, only the rounding of the activations is left."""
    output, decoded = tmp_path / "q.gguf", tmp_path / "decoded.gguf"
    dtypes = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "Q4_0", "Q4_1"]
    dtypes += ["Q5_0", "Q5_1", *CODEBOOKS]
    names = [name for name in types_in(measured) if fnmatch(name, "blk.*n_[qkvoud]*.weight")]
    options = [f"--tensor-type={n}={dtype}" for n, dtype in zip(names, cycle(dtypes), strict=False)]
    run("convert", measured, "-o", output, "--imatrix=estimate", *options)
    run("convert", output, "-o", decoded, "--quant=f32")
    assert set(dtypes) <= set(types_in(output).values())
    got, want, exact = (
        examine(file, tokens=TOKENS).outputs for file in (output, decoded, measured)
    )
    assert distance(got, want) < distance(want, exact) / 2
    older = examine(output, tokens=TOKENS, build=B9222).outputs
    assert distance(older, want) < distance(want, exact) / 2


def test_mixes_with_different_grids_are_estimated_as_each_is_alone(tmp_path):
    """These matrices pass in several pieces, between which the outputs take turns."""
    convert, mixes = ["convert", fetch(GPT2), "--layers=0"], ["q3_k_s", "q4_k_s", "iq3_s"]
    convert += ["--tensor-type=token_embd.weight=f16"]
    run(*convert, "-o", tmp_path / "{quant}.gguf", "--quant", ",".join(mixes))
    for mix in mixes:
        run(*convert, "-o", tmp_path / "alone.gguf", "--quant", mix, "--force")
        assert query("diff", tmp_path / "alone.gguf", tmp_path / f"{mix}.gguf")["equal"]
