"""Converting between containers: what is written, and what is never lost."""

import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import time

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors
from corpus_cases import CASES, CORPUS
from packing import gptq, legacy_blocks, legacy_file, legacy_header
from safetensors.numpy import load_file, save_file
from support import (
    IS_WINDOWS,
    PROGRAM,
    ROOT,
    codes,
    failure,
    floats,
    names,
    query,
    raw,
    refusal,
    run,
    said,
    write_header,
    write_vectors,
)

EXAMPLE = ROOT / "examples" / "tiny-moe"
# The output formats have no place for what these hold.
UNWRITABLE = {
    "gguf/unknown-type": [".safetensors"],
    "onnx/raw": [".safetensors", ".gguf"],
    "onnx/typed": [".safetensors", ".gguf"],
    "safetensors/future-dtype": [".gguf"],
    "safetensors/every-dtype": [".gguf"],
    "torch/every-dtype": [".gguf"],
}
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="it needs signals, modes or resource limits")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("suffix", [".safetensors", ".gguf"])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "error" not in case])
def test_the_corpus_survives(name, suffix, tmp_path):
    source, args = CORPUS / name / CASES[name]["open"], CASES[name].get("args", [])
    output = tmp_path / f"out{suffix}"
    command = ["convert", source, *args, "-o", output, "--container-only"]
    if suffix in UNWRITABLE.get(name, []):
        assert "--drop" in failure(*command) and not list(tmp_path.iterdir())
        return
    if name == "torch/dtensor":
        refusal("no-values", *command)
        command.append("--allow=no-values")
    run(*command)
    before = query("ls", source, *args)["tensors"]
    after = query("ls", output)["tensors"]
    assert [(t["name"], t["shape"]) for t in after] == [(t["name"], t["shape"]) for t in before]
    for old, new in zip(before[:4], after, strict=False):
        if old["dtype"] == new["dtype"]:
            assert raw(output, new["name"]) == raw(source, old["name"], *args)
        else:
            loss = 1e-2 if suffix == ".gguf" and "_V" in old["dtype"] else 0
            np.testing.assert_allclose(
                floats(output, new["name"]), floats(source, old["name"], *args), atol=loss, rtol=0
            )
    if name not in UNWRITABLE:
        run("info", output, "--strict")
        read = (
            gguf.GGUFReader(output).tensors
            if suffix == ".gguf"
            else safetensors.deserialize(output.read_bytes())
        )
        assert len(read) == len(before)


def test_gguf_widens_what_it_lacks(tmp_path):
    tensors = {kind: np.array([0, 1, np.iinfo(kind).max], kind) for kind in ["u1", "u2", "u4"]}
    tensors |= {
        "b": np.array([True, False]),
        "f8": np.array([448, -0.5], ml_dtypes.float8_e4m3fn),
        "n" * 70: np.ones((1,) * 5, "f4"),
    }
    save_file(tensors, tmp_path / "in.safetensors")
    report = query("convert", tmp_path, "-o", tmp_path / "out.gguf", "--container-only")
    assert "U8" in said(report, "type-changed") and "reader-limit" in codes(report)
    for name, values in tensors.items():
        assert query("get", tmp_path / "out.gguf", name)["values"] == values.astype("f8").tolist()


def test_output_is_deterministic_aligned_and_marked(tmp_path):
    nan = np.array([0x7FA00001, 0xFFC12345], np.uint32).view(np.float32)
    np.savez(
        tmp_path / "m.npz",
        a=np.arange(3, dtype="u1"),
        nan=nan,
        big=np.arange(3_000_000.0).reshape(1000, -1).T,
    )
    for threads in (1, 3):
        run(
            "convert",
            tmp_path / "m.npz",
            "-o",
            tmp_path / f"{threads}.safetensors",
            "--threads",
            threads,
        )
    output = tmp_path / "1.safetensors"
    assert output.read_bytes() == (tmp_path / "3.safetensors").read_bytes()
    assert load_file(output)["nan"].tobytes() == nan.tobytes()
    assert query("meta", output)["metadata"] == {"format": "pt"}
    assert all(
        t["offset"] % {"F64": 8, "F32": 4, "U8": 1}[t["dtype"]] == 0
        for t in query("ls", output)["tensors"]
    )


def test_selection_and_renaming(out):
    run(
        "convert",
        EXAMPLE,
        "-o",
        out,
        "--layers=1,3",
        "--only=*attn*",
        "--drop=*_norm*",
        "--drop=*.[kv]_*",
        "--rename=model.=",
        "--rename=layers.*.self_attn.*_proj.weight=*/*",
    )
    assert names(out) == ["1/o", "1/q", "3/o", "3/q"]
    assert raw(out, "3/q") == raw(EXAMPLE, "model.layers.3.self_attn.q_proj.weight")


@pytest.mark.parametrize(
    "option",
    [
        "--layers=9",
        "--layers=1-",
        "--only=nothing",
        "--rename=*=same",
        "--quant=q4_0",
        "--dtype=q8_0",
        "--vocab-only",
    ],
)
def test_usage_errors_write_nothing(out, option):
    assert failure("convert", EXAMPLE, "-o", out, option, status=2)
    assert not list(out.parent.iterdir())


def test_gguf_metadata_keeps_its_types(tmp_path):
    first, second = tmp_path / "1.gguf", tmp_path / "2.gguf"
    settings = [
        "n=7",
        "neg=-7",
        "x=0.5",
        "on=true",
        "s=two words",
        "list=[1, 2.5]",
        'quoted="7"',
        "gone=1",
        "general.alignment=128",
    ]
    run("convert", EXAMPLE, "-o", first, "--container-only", *(f"--set={s}" for s in settings))
    run("convert", first, "-o", second, "--set=x=2", "--set=s=3", "--unset=gone")
    fields = {
        k: (f.types[-1].name, f.contents()) for k, f in gguf.GGUFReader(second).fields.items()
    }
    want = {
        "n": ("UINT32", 7),
        "neg": ("INT32", -7),
        "x": ("FLOAT32", 2),
        "on": ("BOOL", True),
        "s": ("STRING", "3"),
    }
    assert (
        want | {"list": ("FLOAT32", [1, 2.5]), "quoted": ("STRING", "7")}
    ).items() <= fields.items()
    assert "gone" not in fields and all(
        t["offset"] % 128 == 0 for t in query("ls", second)["tensors"]
    )
    assert "does not fit" in failure("convert", first, "-o", second, "-f", "--set=n=-1", status=2)


def test_a_folder_gets_shards_an_index_and_a_true_config(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "in")
    (source / "tokenizer.json").write_text("{}")
    config = (source / "config.json").read_text().replace("{", '\ufeff{"limit": Infinity,', 1)
    (source / "config.json").write_text(config)
    folder = tmp_path / "new" / "out"
    command = [
        "convert",
        source,
        "-o",
        folder,
        "--dtype=f32",
        "--max-shard-size=50KB",
        "--layers=0-1",
        "--keep-rest",
    ]
    planned = query(*command, "--dry-run")["files"]
    assert not folder.parent.exists()
    assert query(*command)["files"] == planned
    assert sorted(f["size_bytes"] for f in planned) == sorted(map(len, contents(folder).values()))
    assert planned[-1]["path"].endswith(".index.json") and "tokenizer.json" in contents(folder)
    config = json.loads((folder / "config.json").read_bytes(), parse_constant=pytest.fail)
    assert (config["dtype"], config["num_hidden_layers"], config["limit"]) == ("float32", 2, np.inf)
    index = json.loads((folder / "model.safetensors.index.json").read_bytes())
    assert index["metadata"]["total_size"] == query("info", folder, "--strict")["total_bytes"]
    assert all(
        sum(v.nbytes for v in load_file(f).values()) <= 50_000 for f in folder.glob("*.safetensors")
    )

    assert "--force" in failure("convert", source, "-o", folder, status=2)
    run("convert", source, "-o", folder, "--force")
    assert sorted(contents(folder)) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_split_gguf(tmp_path):
    run("convert", EXAMPLE, "-o", tmp_path / "m.gguf", "--container-only", "--max-shard-size=40KB")
    assert len(contents(tmp_path)) > 3 and names(tmp_path, "--strict") == names(EXAMPLE)
    run("convert", tmp_path, "-o", tmp_path / "whole.gguf")
    assert "split.count" not in query("meta", tmp_path / "whole.gguf")["metadata"]


def test_dequantising_updates_the_config(tmp_path):
    tensors, weight = gptq(np.random.default_rng(0), 32, 64)
    save_file({f"l.{k}": v for k, v in tensors.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(
        '{"torch_dtype": "float32", "quantization_config": {"bits": 4, "group_size": 32}}'
    )
    command = ["convert", tmp_path, "-o", tmp_path / "out", "--dtype=f16"]
    assert "--dequantize" in failure(*command)
    run(*command, "--dequantize")
    assert json.loads((tmp_path / "out/config.json").read_bytes()) == {"torch_dtype": "float16"}
    np.testing.assert_array_equal(
        load_file(tmp_path / "out/model.safetensors")["l.weight"], weight.astype("f2")
    )


@pytest.mark.parametrize(
    ("era", "number"), [(1, 2), (1, 3), (1, 6), (1, 7), (1, 8), (2, 2), (2, 3)]
)
def test_old_blocks_are_repacked_without_loss(tmp_path, era, number):
    data, values = legacy_blocks(np.random.default_rng(0), [3, 64], number, era)
    header = legacy_header(b"tjgg", era, [0, 64, 256, 2, 1, 32, 2], [])
    (tmp_path / "m.bin").write_bytes(
        legacy_file(header, {"output.weight": (number, [3, 64], data)}, True)
    )
    run("convert", tmp_path, "-o", tmp_path / "m.gguf", "--container-only")
    tensor = gguf.GGUFReader(tmp_path / "m.gguf").tensors[0]
    assert tensor.tensor_type == number
    np.testing.assert_array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), values)


@pytest.mark.parametrize("option", ["--dtype=f16", "--quant=q4_k_m"])
def test_a_value_that_does_not_fit_loses_nothing(tmp_path, option):
    save_file({"huge.weight": np.full((2, 256), 1e30, "f4")}, tmp_path / "in.safetensors")
    (tmp_path / "out.gguf").write_bytes(b"old")
    before = contents(tmp_path)
    assert "huge.weight" in failure(
        "convert", tmp_path, "-o", tmp_path / "out.gguf", "--container-only", "-f", option
    )
    assert contents(tmp_path) == before


def test_the_output_may_be_the_input(out):
    write_vectors(out, {"a": b"1", "b": b"2"})
    run("convert", out, "-o", out, "--force", "--drop=a")
    assert names(out) == ["b"] and raw(out, "b") == b"2"


@posix_only
def test_links_and_modes(out, tmp_path):
    source = write_vectors(tmp_path / "in.safetensors", {"a": b"1", "b": b"2"})
    run("convert", source, "-o", out, umask=0o027)
    assert stat.S_IMODE(out.stat().st_mode) == 0o640
    out.unlink()
    out.symlink_to(source)
    source.chmod(0o604)
    run("convert", source, "-o", out, "--force", "--drop=a", umask=0o077)
    assert (names(source), names(out), stat.S_IMODE(out.stat().st_mode)) == (
        ["a", "b"],
        ["b"],
        0o604,
    )


@posix_only
def test_running_out_of_room_loses_nothing(out):
    out.write_bytes(b"old")

    def lower_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    assert "Free some space" in failure(
        "convert", EXAMPLE, "-o", out, "-f", status=4, preexec_fn=lower_limit
    )
    assert contents(out.parent) == {out.name: b"old"}


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_loses_nothing(tmp_path, number):
    size = 4 << 30
    source = write_header(
        tmp_path / "in.safetensors",
        {"t.weight": {"dtype": "F32", "shape": [size // 1024, 256], "data_offsets": [0, size]}},
    )
    os.truncate(source, source.stat().st_size + size)
    output = tmp_path / "out.gguf"
    output.write_bytes(b"old")
    command = [
        *PROGRAM,
        "convert",
        source,
        "-o",
        output,
        "-f",
        "--container-only",
        "--quant=q4_k_m",
    ]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not list(tmp_path.glob(".*.tmp")):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number and output.read_bytes() == b"old"
    assert number == signal.SIGKILL or not list(tmp_path.glob(".*.tmp"))
