"""Models: the mapping, layers, jobs, errors, and life among threads and processes."""

import fnmatch
import json
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import weightmap
import weightmap.numpy
from corpus_cases import CORPUS
from safetensors import numpy as theirs
from safetensors import safe_open
from servers import Reply
from support import ROOT, names, query, write_vectors
from wide_models import types_in, write_model

EXAMPLE = ROOT / "examples" / "tiny-moe"


def test_the_config_and_the_families():
    model, info = weightmap.open(EXAMPLE), query("info", EXAMPLE)
    assert (model.family, model.config) == ("qwen3_moe", info["config"])
    assert weightmap.families() == query("families")["families"]
    standard = pickle.loads(
        pickle.dumps(weightmap.open(ROOT / "tests/models/llama", standard=True))
    )
    assert "attn_q.weight" in standard.layers[0] and standard.config["hidden_size"] == 32


def test_a_model_says_what_the_command_line_does():
    model, info = weightmap.open(EXAMPLE), query("info", EXAMPLE)
    assert list(model) == names(EXAMPLE) and len(model) == info["tensor_count"]
    assert (model.parameter_count, model.nbytes, model.files) == (
        info["parameter_count"],
        info["total_bytes"],
        info["files"],
    )
    assert model.metadata == {"format": "pt"} and list(model.select("*.norm.*")) == [
        "model.norm.weight"
    ]
    assert [(layer.name, layer.nbytes, list(layer)) for layer in model.layers] == [
        (layer["name"], layer["total_bytes"], [t["short_name"] for t in layer["tensors"]])
        for layer in query("layers", EXAMPLE)["layers"]
    ]
    assert list(model.layers.embeddings) == ["model.embed_tokens.weight"]
    assert model.layers.index(model.layers[2]) == 2 and len(model.find_layers(count=1)) == 1
    assert "x" not in model and 3 not in model and "a\0" not in model


def test_a_notebook_shows_names_as_text(tmp_path):
    page = weightmap.open(
        write_vectors(tmp_path / "m", {"h.0.<script>": b"1", "h.1.<script>": b"2"})
    )._repr_html_()
    assert "h.0 to 1" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_errors_and_warnings_are_pythons(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        weightmap.open(tmp_path / "absent")
    with pytest.raises(weightmap.FormatError, match="tensors"):
        weightmap.open(EXAMPLE, limits={"tensors": 3})
    with pytest.raises(TypeError):
        weightmap.open(EXAMPLE, root=3)
    with pytest.warns(weightmap.ModelWarning, match="after its last tensor") as caught:
        weightmap.open(CORPUS / "safetensors/trailing-bytes")
    assert caught[0].filename == __file__


def test_conversion_and_references(tmp_path):
    model, steps = weightmap.open(EXAMPLE), []
    report = model.convert(
        tmp_path / "out",
        dtype=np.float32,
        only="*.norm.*",
        rename={"model.": ""},
        metadata={"k": "v"},
        max_shard_size="1GB",
        progress=lambda *step: steps.append(step),
    )
    assert steps[-1] == (report["total_bytes"],) * 2
    with safe_open(tmp_path / "out/model.safetensors", "np") as file:
        assert file.metadata()["k"] == "v"
        np.testing.assert_array_equal(
            file.get_tensor("norm.weight"),
            model["model.norm.weight"].numpy().astype("f4"),
            strict=True,
        )
    with pytest.raises(FileExistsError):
        model.convert(tmp_path / "out")
    with pytest.raises(ZeroDivisionError):
        model.convert(tmp_path / "other", progress=lambda *step: 1 / 0)
    assert not (tmp_path / "other").exists()
    query("refs", EXAMPLE, "-o", tmp_path / "r.json", "--nested", "--chunk-size=1KiB")
    assert model.references(nested=True, chunk_size="1KiB") == json.loads(
        (tmp_path / "r.json").read_bytes()
    )


def test_jobs_give_what_their_commands_print(tmp_path):
    model, nodes = weightmap.open(EXAMPLE), {"a": "100kB", "b": 100_000}
    words = ["--node=a=100kB", "--node=b=100000", "--context=9", "--reserve=1KiB"]
    assert model.plan(nodes, context=9, reserve="1KiB") == query("plan", EXAMPLE, *words)
    longest = query("plan", EXAMPLE, *words[:2], "--fill", "--context=max")
    assert model.plan(nodes, fill=True, context="max")["nodes"] == longest["nodes"]
    assert model.stats("*norm*") == query("stats", EXAMPLE, "*norm*")
    assert (model.hash(), model.verify()) == (query("hash", EXAMPLE), query("verify", EXAMPLE))
    assert model.split(nodes, tmp_path, node="b")["written"]
    assert model.diff(weightmap.open(tmp_path / "b", partial=True)) == query(
        "diff", EXAMPLE, tmp_path / "b", "--partial", status=1
    )
    model.report(tmp_path / "a.html", nodes, context=9, reserve=1024)
    query("report", EXAMPLE, "-o", tmp_path / "b.html", *words)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()
    with pytest.warns(weightmap.ModelWarning, match="without `nodes`"):
        model.report(tmp_path / "a.html", quant="q4_0")


def total(model):
    return sum(float(tensor.numpy().astype("f8").sum()) for tensor in model.values())


def test_a_model_survives_fork_and_pickling(hub, tmp_path, monkeypatch):
    theirs.save_file({"a": np.ones(1 << 20, "f4")}, tmp_path / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    models = [weightmap.open("."), weightmap.open("hf://owner/name@main")]
    monkeypatch.chdir("/")
    hub.revisions["main"] = "c" * 40
    for model in models:
        assert total(model) == total(pickle.loads(pickle.dumps(model))) == 1 << 20
        child = multiprocessing.get_context("fork").Process(
            target=lambda m: os._exit(total(m) != 1 << 20), args=[model]
        )
        child.start()
        child.join()
        assert child.exitcode == 0 and total(model) == 1 << 20


def test_references_to_the_hub_are_pinned(hub, tmp_path):
    write_vectors(tmp_path / "model.safetensors", {"a": b"1"})
    address = weightmap.open("hf://owner/name").references()["refs"]["a/c/0"][0]
    assert address == f"{hub.url}/owner/name/resolve/{hub.FIRST}/model.safetensors"


def test_references_to_a_server_are_verified(web, tmp_path):
    write_vectors(tmp_path / "m.safetensors", {"a": b"12"})
    weightmap.open(f"{web.url}/m.safetensors").references(tmp_path / "r.json")
    assert weightmap.verify_references(tmp_path / "r.json") == query("verify", tmp_path / "r.json")
    write_vectors(tmp_path / "m.safetensors", {"a": b"21"})
    assert not weightmap.verify_references(f"{web.url}/r.json")["ok"]
    with pytest.raises(weightmap.ArgumentError, match="not a file of Kerchunk references"):
        weightmap.verify_references(tmp_path / "m.safetensors")


def test_references_hold_no_secret(web, tmp_path):
    write_vectors(tmp_path / "a b", {"a": b"1"})
    model = weightmap.open(web.url.replace("://", "://me:secret@") + "/a%20b?key=secret")
    assert model.references()["refs"]["a/c/0"][0] == f"{web.url}/a%20b"


@pytest.mark.parametrize("first_to_stall", [0, 1])
def test_ctrl_c_ends_a_call_while_other_threads_run(web, tmp_path, first_to_stall):
    write_vectors(tmp_path / "m.safetensors", {"a": bytes(8 << 20)})
    once = threading.Lock()

    # The server is a thread of this process, so it only answers if the GIL is free.
    def stall(number, reply):
        if number >= first_to_stall and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return Reply(200, stall=25) if number >= first_to_stall else None

    web.fault, start = stall, time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        weightmap.open(f"{web.url}/m.safetensors")["a"].numpy()
    assert time.monotonic() - start < 20


def test_the_numpy_stand_in(tmp_path):
    arrays = {
        "a": np.arange(6.0).reshape(2, 3),
        "b": np.array(3, "i2"),
        "c": np.zeros((0, 2), "u1"),
    }
    assert weightmap.numpy.save(arrays, {"k": "v"}) == theirs.save(arrays, {"k": "v"})
    arrays |= {"turned": arrays["a"].T, "big-endian": np.arange(3, dtype=">i4")}
    weightmap.numpy.save_file(arrays, tmp_path / "any name.bin")
    for loaded in [
        theirs.load_file(tmp_path / "any name.bin"),
        weightmap.numpy.load_file(tmp_path / "any name.bin"),
        weightmap.numpy.load(weightmap.numpy.save(arrays)),
    ]:
        assert {k: v.tolist() for k, v in loaded.items()} == {
            k: v.tolist() for k, v in arrays.items()
        }
        assert loaded["a"].flags.writeable
    with pytest.raises(TypeError):
        weightmap.numpy.save(arrays, {"k": 1})


def test_safe_open_takes_a_shard_alone_and_a_folder_whole():
    shard = next(EXAMPLE.glob("*00002*"))
    with weightmap.safe_open(shard, "np") as ours, safe_open(shard, "np") as want:
        assert (ours.keys(), ours.offset_keys(), ours.metadata()) == (
            want.keys(),
            want.offset_keys(),
            want.metadata(),
        )
    with pytest.raises(weightmap.SafetensorError):
        ours.keys()
    assert len(weightmap.numpy.load_file(EXAMPLE)) == len(names(EXAMPLE))


def test_the_import_needs_only_numpy_and_the_program_is_installed():
    heavy = "{'torch', 'zarr', 'xarray', 'ml_dtypes'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, weightmap; assert not {heavy} & {{*sys.modules}}"],
        check=True,
    )
    version = subprocess.check_output([Path(sys.executable).with_name("weightmap"), "--version"])
    assert version.decode().split() == ["weightmap", weightmap.__version__]


def test_a_model_stays_where_it_was_opened(tmp_path, monkeypatch):
    for place in ["first", "second"]:
        folder = shutil.copytree(EXAMPLE, tmp_path / place / "model")
        (folder / "tokenizer.json").write_text(json.dumps({"from": place}))
    monkeypatch.chdir(tmp_path / "first")
    model = weightmap.open("model")
    monkeypatch.chdir(tmp_path / "second")
    model.convert("out")
    assert json.loads(Path("out/tokenizer.json").read_bytes()) == {"from": "first"}
    assert model.location == "model" and all(file.startswith("model/") for file in model.files)


def test_the_extension_refuses_an_option_that_it_does_not_know(tmp_path):
    options = {"output": str(tmp_path / "out"), "dryrun": True}
    with pytest.raises(TypeError, match="no option 'dryrun'"):
        weightmap._core.convert(weightmap.open(EXAMPLE)._handle, options)
    assert not (tmp_path / "out").exists()


def test_the_way_back_from_gguf(tmp_path):
    model = weightmap.open(ROOT / "tests/models/gguf/llama.gguf")
    with pytest.warns(weightmap.ModelWarning, match='target="transformers" writes a folder'):
        model.convert(tmp_path / "plain")
    model.convert(tmp_path / "back", target="transformers")
    assert "model.norm.weight" in weightmap.open(tmp_path / "back")


def test_a_projector_is_asked_for_by_a_path(tmp_path):
    model = weightmap.open(ROOT / "tests/models/llama")
    with pytest.raises(weightmap.UnsupportedError, match="Leave out `mmproj` to convert"):
        model.convert(tmp_path / "m.gguf", mmproj=tmp_path / "p.gguf")


def test_messages_name_arguments_and_not_flags(tmp_path):
    whole = write_vectors(tmp_path / "whole.safetensors", {"t": b"1234"})
    with pytest.raises(weightmap.FormatError, match="pass partial=True to"):
        weightmap.open(whole.read_bytes()[:-1])
    with pytest.raises(FileExistsError, match="Pass force=True to"):
        weightmap.open(EXAMPLE).convert(whole)
    with pytest.warns(weightmap.ModelWarning, match="^`drop` '--drop' matches no tensor"):
        weightmap.open(whole).convert(tmp_path / "out", drop="--drop")
    large = weightmap.open(theirs.save({"t": np.array([1e9], "f4")}))["t"]
    with pytest.raises(weightmap.UnsupportedError, match="pass saturate=True to"):
        large[:1].astype("f16").numpy()
    with pytest.raises(weightmap.UnsupportedError, match=r"Give it another name\.$"):
        weightmap.numpy.save_file({"__metadata__": np.ones(1)}, tmp_path / "named")
    assumed = str(weightmap.open(EXAMPLE).plan({"a": "1GB"})["assumptions"])
    assert "`reserve`" in assumed and "--" not in assumed


def test_adapters_are_merged_and_travel_with_a_pickle(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/models")
    base, name = weightmap.open("llama"), "model.layers.0.mlp.up_proj.weight"
    whole = weightmap.open("llama", lora=Path("adapter"))[name].numpy()
    halves = weightmap.open("llama", lora=["adapter"] * 2, lora_scale=[0.25, 0.75])[name]
    weightmap.open("adapter").convert(tmp_path / "a.gguf", base="llama")
    with pytest.raises(weightmap.ArgumentError, match="one for each"):
        weightmap.open("llama", lora="adapter", lora_scale=[1, 2])
    monkeypatch.chdir(tmp_path)
    assert not np.allclose(base[name].numpy(), whole, atol=1e-2)
    assert np.allclose(pickle.loads(pickle.dumps(halves)).numpy(), whole, atol=1e-3)
    assert "blk.0.ffn_up.weight.lora_a" in weightmap.open("a.gguf")


def test_the_choice_of_types_has_its_arguments(tmp_path):
    model, first = weightmap.open(write_model(tmp_path / "wide.gguf")), tmp_path / "first.gguf"
    model.convert(first, size="500KB", tensor_types={"*.attn_v.weight": "q8_0"})
    sized = model.convert(tmp_path / "{quant}.gguf", size=[500_000, "q4_0"], dry_run=True)
    assert sized == model.convert(tmp_path / "{quant}.gguf", size="500KB,q4_0", dry_run=True)
    assert len(sized["files"]) == 2
    model.convert(tmp_path / "second.gguf", types_from=first, imatrix="estimate")
    assert first.stat().st_size <= 500_000 and types_in(first)["blk.1.attn_v.weight"] == "Q8_0"
    assert model.plan({"a": "500KB"}, size="490KB")["nodes"][0]["shortfall_bytes"] == 0
    assert weightmap.open(first).diff(weightmap.open(tmp_path / "second.gguf"))["equal"]


def test_a_release_is_the_commands(tmp_path):
    source, folder = ROOT / "examples/tiny-llama", tmp_path / "out"
    result = weightmap.open(source).release(folder, quant="q4_0", name="t", repo="me/t")
    card = (folder / "README.md").read_bytes()
    theirs = query("release", source, "-o", folder, "--quant=q4_0", "--name=t", "--repo=me/t", "-f")
    assert result["models"] == theirs["models"] and card == (folder / "README.md").read_bytes()
    assert "`base_model`" in result["warnings"][0]


def test_eval_is_the_commands(tmp_path):
    source, file = ROOT / "examples/tiny-llama", tmp_path / "m.gguf"
    text, steps = ROOT / "LICENSE", []
    model = weightmap.open(source)
    model.convert(file, quant="q4_0")
    result = model.eval(
        weightmap.open(file),
        text=text,
        context=40,
        tokens=90,
        progress=lambda *at: steps.append(at),
    )
    assert result == query("eval", source, file, "--text", text, "--context=40", "--tokens=90")
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1] > 0


def test_globs_match_as_fnmatch_does(tmp_path):
    rng = random.Random(0)
    words = sorted({"".join(rng.choices("ab.é", k=rng.randint(1, 40))) for _ in range(300)})
    write_vectors(tmp_path / "m.safetensors", dict.fromkeys(words, b"1"))
    model = weightmap.open(tmp_path / "m.safetensors")
    pieces = ["*", "*", "?", "a", "b", "ab", ".", "é", "[a.]", "[!b]"]
    globs = ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(2000)]
    for glob in [*globs, *(f"*{word[1:]}" for word in words)]:
        assert sorted(model.select(glob)) == fnmatch.filter(words, glob), glob
