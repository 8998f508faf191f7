"""weightmap refs: every reference leads to the right bytes."""

import json
import math
import os
import sys

import numpy as np
import pytest
import references
from corpus_cases import CORPUS
from safetensors.numpy import save_file
from support import IS_WINDOWS, codes, failure, query, raw, run, write_header, write_vectors


@pytest.fixture
def refs_of(tmp_path):
    def make(source, *args, **options):
        run("refs", source, "-o", tmp_path / "refs.json", *args, **options)
        return json.loads((tmp_path / "refs.json").read_bytes())["refs"]

    return make


@pytest.mark.parametrize("args", [[], ["--zarr-format=2", "--nested"]])
@pytest.mark.parametrize(
    "case",
    [
        "safetensors/every-dtype",
        "safetensors/sharded",
        "safetensors/escaped-names",
        "gguf/split",
        "torch/sharded",
        "torch/training-checkpoint",
    ],
)
def test_chunks_hold_the_tensors(refs_of, case, args):
    refs = refs_of(".", "--chunk-size=24", *args, cwd=CORPUS / case)
    paths = {references.name_of(path): path for path in references.arrays(refs)}
    tensors = query("ls", CORPUS / case)["tensors"]
    assert sorted(paths) == sorted(tensor["name"] for tensor in tensors)
    for tensor in tensors[:20]:
        width = tensor["size_bytes"] // (math.prod(tensor["shape"]) or 1) or 1
        assert references.content(refs, paths[tensor["name"]], width) == raw(
            CORPUS / case, tensor["name"]
        )


@pytest.mark.parametrize("follows", [False, True])
@pytest.mark.parametrize("shape", [(50257, 4), (50021, 4), (3, 10007), (2, 1, 5003, 2), (4096, 8)])
def test_chunks_stay_near_their_size(refs_of, tmp_path, shape, follows):
    values = np.arange(math.prod(shape), dtype="f4").reshape(shape)
    save_file({"a": values} | ({"b": np.ones(4000, "f4")} if follows else {}), tmp_path / "m")
    refs = refs_of(tmp_path / "m", "--chunk-size=16KiB")
    size = 4 * math.prod(references.arrays(refs)["a"][1])
    assert (8 << 10 if follows else 4) <= size <= 32 << 10
    assert references.content(refs, "a", 4) == values.tobytes()


def test_a_long_prime_at_the_end_of_a_file_is_mentioned(tmp_path):
    model = write_vectors(tmp_path / "m", {"a": bytes(1_000_003)})
    result = query("refs", model, "-o", tmp_path / "r.json", "--chunk-size=1000")
    assert result["chunk_count"] == 1 and codes(result) == ["large-chunks"]


@pytest.mark.parametrize("args", [[], ["--nested"]])
def test_forbidden_names_are_escaped(refs_of, tmp_path, args):
    names = [
        "",
        ".",
        "..",
        "a/b",
        "a%2Fb",
        "__x",
        "zarr.json",
        ".zarray",
        "a..b",
        "w",
        "w.absmax",
        'q"\\\n',
        "é.0.",
        "%",
    ]
    refs = refs_of(write_vectors(tmp_path / "m", {n: n.encode() + b"!" for n in names}), *args)
    paths = list(references.arrays(refs))
    assert sorted(map(references.name_of, paths)) == sorted(names)
    for path in paths:
        assert references.content(refs, path, 1) == references.name_of(path).encode() + b"!"
        assert not any(path.startswith(f"{other}/") for other in paths)
        for part in path.split("/"):
            assert (
                part.strip(".")
                and not part.startswith("__")
                and part not in ("zarr.json", ".zarray")
            )


def test_attributes_and_dimensions(refs_of, tmp_path):
    entry = {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4], "note": {"é": [1, '"']}}
    model = write_header(tmp_path / "m", {"__metadata__": {"k": "v\n"}, "w": entry}, bytes(4))
    refs = refs_of(model)
    assert json.loads(refs["zarr.json"])["attributes"] == {"k": "v\n"}
    node = json.loads(refs["w/zarr.json"])
    assert node["attributes"] == {"note": entry["note"], "original_dtype": "BF16"}
    assert (node["data_type"], node["dimension_names"]) == ("bfloat16", ["w_dim_0", "w_dim_1"])
    refs = refs_of(model, "--zarr-format=2", "--as-unsigned", "--dims", "w=row,column")
    assert json.loads(refs["w/.zattrs"])["_ARRAY_DIMENSIONS"] == ["row", "column"]
    assert json.loads(refs["w/.zarray"])["dtype"] == "<u2"
    assert "[1, 2]" in failure("refs", model, "-o", tmp_path / "x", "--dims=*=row", status=2)
    assert not (tmp_path / "x").exists()


def test_the_base_url_stands_for_the_folder(refs_of, tmp_path):
    model = write_vectors(tmp_path / "my model.safetensors", {"a": b"1"})
    assert (
        refs_of(model, "--base-url=https://example.com/x/")["a/c/0"][0]
        == "https://example.com/x/my%20model.safetensors"
    )
    assert refs_of(tmp_path, "--base-url=s3://b/x")["a/c/0"][0] == "s3://b/x/my model.safetensors"


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("gguf/every-block-type", "Q4_0"),
        ("torch/views", "strided"),
        ("torch/rezipped", "compressed"),
        ("torch/meta-llama2", "joined"),
        ("gguf/big-endian", "swapped"),
        ("safetensors/sub-byte", "F4"),
    ],
)
def test_what_cannot_be_referenced_is_named(tmp_path, case, cause):
    message = failure("refs", CORPUS / case, "-o", tmp_path / "r.json")
    assert cause in message and "--drop" in message and not list(tmp_path.iterdir())


def test_tensors_can_be_dropped(refs_of, tmp_path):
    model = write_vectors(tmp_path / "m", {"a": b"1", "b": b"2"})
    assert list(references.arrays(refs_of(model, "--drop=a"))) == ["b"]


def test_only_references_are_replaced_unasked(tmp_path):
    model = write_vectors(tmp_path / "m", {"a": b"1"})
    (tmp_path / "config.json").write_text("{}")
    assert "--force" in failure("refs", model, "-o", tmp_path / "config.json", status=2)
    assert (tmp_path / "config.json").read_text() == "{}"
    run("refs", model, "-o", tmp_path / "config.json", "--force")
    run("refs", model, "-o", tmp_path / "config.json")
    # kerchunk writes the same keys, with no white space.
    (tmp_path / "theirs.json").write_text('{"version":1,"refs":{".zgroup":"{}"}}')
    assert "--force" in failure("refs", model, "-o", tmp_path / "theirs.json", status=2)


def test_groups_nest_only_so_deep(tmp_path, refs_of):
    model = write_vectors(tmp_path / "m.safetensors", {"a." * 10000 + "w": b"1"})
    refs = refs_of(model, "--nested")
    assert "a/" * 32 + "a." * (10000 - 32) + "w/c/0" in refs
    assert (tmp_path / "refs.json").stat().st_size < 10 * model.stat().st_size


@pytest.mark.skipif(IS_WINDOWS or sys.platform != "linux", reason="all names are Unicode")
def test_a_path_that_json_cannot_hold(tmp_path, refs_of):
    folder = tmp_path / os.fsdecode("modèle".encode("latin-1"))
    folder.mkdir()
    write_vectors(folder / "m.safetensors", {"t": b"1"})
    assert "is not UTF-8" in failure("refs", folder, "-o", tmp_path / "refs.json")
    assert not (tmp_path / "refs.json").exists()
    assert refs_of(folder, "--base-url=/models")["t/c/0"][0] == "/models/m.safetensors"


def test_narrow_floats_get_a_note(tmp_path):
    command = ["refs", CORPUS / "safetensors/every-dtype", "-o", tmp_path / "r.json"]
    assert codes(query(*command), "note") == ["narrow-floats"]
    assert not codes(query(*command, "--as-unsigned"))
