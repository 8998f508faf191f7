"""The two promises, held against the releases themselves: what the latest offered keeps working,
and what users stored with any still opens whole. scripts/check-abi holds types and constants."""

import functools
import hashlib
import importlib.metadata
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import servers
import weightmap
import weightmap.zarr
import zarr
from peers import release, snapshot
from servers import Reply
from support import PROGRAM, query, raw, text, write_vectors

NEW_LIBRARY = Path(PROGRAM[-1]).parent
MIB = 1 << 20


@pytest.fixture(scope="module")
def old():
    return release.build(release.LATEST)


@pytest.fixture(scope="module", params=release.COMMITS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def writer(version):
    """Each release in turn."""
    return release.build(version)


def on(library, **variables):
    return os.environ | {"LD_LIBRARY_PATH": str(library)} | variables


def run_old(old, *args, status=0):
    command = [old / "build/weightmap", *map(str, args)]
    done = subprocess.run(command, capture_output=True, env=on(old / "build"))
    assert done.returncode == status, done.stderr.decode()
    return done.stdout.decode()


def assert_keeps(new, old, place):
    """An object may gain keys. Nothing else may change."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            assert key in new, f"{place} has lost {key}"
            assert_keeps(new[key], value, f"{place} {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, (ours, theirs) in enumerate(zip(new, old, strict=True)):
            assert_keeps(ours, theirs, f"{place} {number}")
    else:
        assert (type(new), new) == (type(old), old), place


# ---- Programs in C ----


@pytest.mark.parametrize("client", ["build/weightmap", "python/weightmap/_core.abi3.so"])
def test_old_clients_find_all_their_functions_in_the_library_that_is_named(old, client):
    for library in [old / "build", NEW_LIBRARY]:
        linked = release.run("ldd", "-r", old / client, env=on(library)).decode()
        assert f"libweightmap.so.0 => {library}/" in linked
        assert "undefined symbol: wm_" not in linked


def test_the_old_examples_give_the_same_on_the_new_library(old, tmp_path):
    def outcome(library):
        options = {"cwd": tmp_path, "env": on(library)}
        release.run(old / "build/load_model", old / "examples/tiny-moe", "dump", **options)
        said = release.run(old / "build/write_model", "m.safetensors", **options)
        files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        for name in files:
            (tmp_path / name).unlink()
        return said, files

    assert outcome(NEW_LIBRARY) == outcome(old / "build")


# ---- The command line ----

NODES = "--node a=60KB --node b=1MB"
# The verdict on a GGUF counts llama.cpp's buffers too.
GPUS = "--node a=2MB --node b=4MB"
# A topology has one node, since of several the first now gets the head: see CHANGELOG.md.
# Each session runs in a new folder. A line begins with the status that it ends in.
SESSIONS = {
    "listing": """
        0 info moe
        0 ls moe 'model.layers.1.*' --threads 2 --no-mmap --strict
        0 ls moe/model-00002-of-00003.safetensors --single
        0 ls corpus/safetensors/missing-shard --partial
        0 ls corpus/torch/training-checkpoint/m.pt --root state_dict
        0 ls corpus/quantised/gptq-4bit --dequantize
        0 ls corpus/torch/views/m.pt
        0 layers moe
        0 layers moe --prefix model.layers --count 1 --all
        0 meta corpus/gguf/version-2/m.gguf
        0 ls llama --standard --direct
        0 ls llama --lora models/adapter --lora-scale 2
        0 info models/adapter
        0 info models/pipeline
        0 ls models/distributed/zero-3
        0 ls hf://owner/name --revision main --anonymous --timeout 5 --attempts 1""",
    "values": """
        0 get moe model.norm.weight
        0 get moe model.embed_tokens.weight --slice '1:5,::2' --dtype fp16 --saturate --raw
        0 get moe model.norm.weight --dtype f32 -o a.npy
        0 get moe model.embed_tokens.weight --dtype f32 --output a.npy -f --force
        0 stats moe
        0 verify moe
        0 diff moe moe
        0 convert llama -o half --dtype bf16
        1 diff llama half --all
        0 diff llama half --tolerance 1""",
    "safetensors": """
        0 convert moe -o m.safetensors
        2 convert moe -o m.safetensors
        0 convert moe --output m.safetensors --force --dtype f16 --saturate
        0 convert moe -o dry --dry-run
        0 convert moe -o shards --max-shard-size 20KB --layers 0 --keep-rest
        0 convert moe -o n.safetensors -f --only '*attn*' --drop '*q_proj*' --rename model.=m.
        0 convert moe -o o.safetensors --set a=b --unset format""",
    "gguf": """
        0 convert llama -o m.gguf
        0 convert llama -o q.gguf --quant q8_0 --vocab-dir llama
        0 convert llama -o v.gguf --vocab-only --context-length 9 --norm-eps 1e-6 --rope-base 1e4
        0 convert corpus/torch/meta-llama2 -o w.gguf --vocab-only --vocab-dir llama --rope-base 5
        0 convert moe -o c.gguf --container-only
        0 hash m.gguf
        0 hash q.gguf
        0 hash c.gguf
        0 meta v.gguf llama.context_length
        0 meta w.gguf llama.rope.freq_base
        0 meta m.gguf tokenizer.ggml.tokens""",
    "quantising": """
        0 convert llama -o {quant}.gguf --quant q4_0,q5_1 --imatrix models/imatrix/llama.gguf
        0 convert llama -o e.gguf --quant q4_0 --imatrix estimate --tensor-type *.attn_v.*=q8_0
        0 convert llama -o q.gguf --quant q8_0 --tensor-type *.attn_v.*=f16
        0 convert llama -o t.gguf --types-from q.gguf --set-file note=llama/config.json
        0 convert llama -o s.gguf --size 1MB
        0 hash q4_0.gguf
        0 hash t.gguf
        0 hash s.gguf""",
    "adapters": """
        0 convert llama --lora models/adapter -o merged.safetensors
        0 convert models/adapter --base llama -o a.gguf
        0 hash a.gguf
        0 convert models/gguf/llama.gguf --target transformers -o back
        0 hash back
        3 convert llama -o m.gguf --mmproj p.gguf""",
    "references": """
        0 refs moe -o a.json
        0 refs large.safetensors -o large.json
        0 refs moe --output b.json --zarr-format 2 --chunk-size 256 --as-unsigned --force
        0 refs moe -o c.json -f --nested --base-url /models --dims '*embed*=a,b' --drop '*mlp*'
        0 refs moe -o d.json --stack layers --shared-dims
        0 refs moe moe -o e.json --stack step
        0 verify a.json""",
    "placing": f"""
        0 plan moe {NODES}
        0 plan moe {NODES} --context 16 --kv-dtype f32 --reserve 1KB
        0 plan llama {GPUS} --quant q8_0
        0 plan moe {NODES} --device-map map.json -f --force
        0 plan moe --node a=1MB --topology nodes.yml
        0 plan moe {NODES} --fill --context max
        0 plan llama {GPUS} --size 1MB
        1 plan moe --node a=1KB
        0 split moe {NODES} -o all
        0 split moe {NODES} --output one --for b --max-shard-size 20KB -f --force
        0 split moe {NODES} -o more --fill --context 16 --kv-dtype f32 --reserve 1KB
        0 report llama -o a.html -f --force {NODES} --fill --size 1MB
        0 report llama --output b.html {NODES} --context 9 --kv-dtype f32 --reserve 1 --quant f16
    """,
    "failures": """
        1 verify corpus/safetensors/truncated
        2 ls moe --no-such-option
        2 convert moe
        2 get moe model.norm.weight --slice 9999
        3 get moe no.such.tensor
        3 ls corpus/safetensors/lfs-pointer
        3 ls corpus/safetensors/missing-shard
        3 ls corpus/safetensors/gap --strict
        3 ls moe --limit tensors=1
        4 ls absent.gguf
        4 ls hf://owner/other""",
}


def steps(session):
    return [shlex.split(line) for line in session.strip().splitlines()]


def without_wording(value, words):
    """Messages may be reworded or added, and GGUFs, references and pages may gain text."""
    free = {"warnings", "message"}
    if "--topology" in words:
        free.add("assumptions")
    if words[0] in ("report", "refs") or (words[0] == "convert" and ".gguf" in " ".join(words)):
        free |= {"size_bytes", "total_bytes"}
    if isinstance(value, list):
        return [without_wording(item, words) for item in value]
    if isinstance(value, dict):
        return {k: type(v) if k in free else without_wording(v, words) for k, v in value.items()}
    return value


def transcript(old, folder, session, program, environment):
    folder.mkdir()
    inputs = {"moe": "examples/tiny-moe", "llama": "tests/models/llama"}
    inputs |= {"corpus": "tests/corpus", "models": "tests/models"}
    for name, target in inputs.items():
        (folder / name).symlink_to(old / target)
    write_vectors(folder / "large.safetensors", {"t": bytes(9 * MIB)})
    found = {}
    for status, *words in steps(session):
        command = [*program, *words, *([] if "--raw" in words else ["--json"])]
        done = subprocess.run(command, capture_output=True, cwd=folder, env=environment)
        assert done.returncode == int(status), (words, done.stderr.decode())
        is_json = done.stdout and "--raw" not in words
        output = json.loads(done.stdout) if is_json else done.stdout
        found[shlex.join(words)] = None if int(status) > 1 else without_wording(output, words)
    for path in (Path(top, name) for top, _, names in os.walk(folder) for name in names):
        is_free = path.suffix in (".gguf", ".html")
        found[str(path)] = is_free or hashlib.sha256(path.read_bytes()).hexdigest()
        if path.suffix == ".yml":
            found[str(path)] = re.sub(r"(?m)^#.*\n", "", path.read_text())
        if path.name == "map.json":
            found[str(path)] = json.loads(path.read_bytes())
        if " refs " in session:
            found[str(path)] = path.suffix != ".json" or json.loads(path.read_bytes())["refs"]
    shutil.rmtree(folder)
    return found


@pytest.mark.parametrize("client", ["the new program", "the old program on the new library"])
@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_gives_the_same_statuses_json_and_files(old, hub, tmp_path, name, client):
    hub.folder = hub.cdn.folder = old / "examples/tiny-moe"
    session = (old, tmp_path / "work", SESSIONS[name])
    old_program = [old / "build/weightmap"]
    before = transcript(*session, old_program, on(old / "build"))
    now = transcript(*session, old_program if "old" in client else PROGRAM, on(NEW_LIBRARY))
    assert_keeps(now, before, name)


def options_in(page):
    """{spelling: (whether it takes a value, its stated default)}"""
    found = {}
    for letter, name, value, words in re.findall(r"(?m)^  (-\w, )?(--\S+)( \S+)?  +(.*)", page):
        for spelling in filter(None, [letter[:2], name]):
            found[spelling] = (bool(value), re.findall(r"\(default: .*\)", words))
    return found


def test_every_old_option_is_still_offered_and_is_in_a_session(old):
    commands = re.findall(r"(?m)^  ([a-z]+) ", run_old(old, "--help"))
    assert len(commands) == 17
    lines = [words[1:] for session in SESSIONS.values() for words in steps(session)]
    common = options_in(run_old(old, "info", "--help"))
    assert set(common) - {word for line in lines for word in line} == {"--json", "--help", "-h"}
    for command in commands:
        offered = options_in(run_old(old, command, "--help"))
        assert_keeps(options_in(text(command, "--help")), offered, command)
        used = {word for line in lines if line[0] == command for word in line}
        assert set(offered) - set(common) <= used, command


# ---- Python ----


@pytest.fixture(scope="module")
def take_snapshot(old, tmp_path_factory):
    """Runs a release's package on a library. Its remote model is served until the tests end."""
    with servers.Files(old) as server:

        @functools.cache
        def take(package, library):
            folder = tmp_path_factory.mktemp("snapshot")
            environment = servers.environment(folder)
            environment |= {"LD_LIBRARY_PATH": str(library), "PYTHONPATH": str(package / "python")}
            command = [sys.executable, "-P", snapshot.__file__, package, server.url]
            release.run(*command, cwd=folder, env=environment)
            return folder

        yield take


@pytest.fixture(scope="module")
def stored(old, take_snapshot):
    return take_snapshot(old, old / "build")


def assert_same_arrays(got, want, place):
    assert want and sorted(got) == sorted(want), place
    for name, array in want.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), (place, name)
        assert got[name].tobytes() == array.tobytes(), (place, name)


def assert_takes_every_old_call(new, old, name):
    positional = [[p for p in side if p[1].startswith("POSITIONAL")] for side in (new, old)]
    assert [p[0] for p in positional[0][: len(positional[1])]] == [p[0] for p in positional[1]], (
        name
    )
    added = {p[0]: p[1:] for p in new}
    for parameter, kind, default in old:
        assert parameter in added, f"{name} has lost {parameter}"
        new_kind, new_default = added.pop(parameter)
        assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
        assert default in (None, new_default), (name, parameter)
    assert all(default or kind.startswith("VAR") for kind, default in added.values()), name


def test_python_keeps_its_names_and_signatures(old, stored):
    before = json.loads((stored / "surface.json").read_text())
    now = snapshot.surface(weightmap.open(old / "examples/tiny-moe"))
    assert {"weightmap.Model.convert", "weightmap.torch.save_file"} <= set(before)
    assert not set(before) - set(now)
    for name, was in before.items():
        assert set(was.get("bases", [])) <= set(now[name].get("bases", [])), name
        if "parameters" in was:
            assert_takes_every_old_call(now[name]["parameters"], was["parameters"], name)


def test_python_keeps_its_entry_points(old):
    groups = tomllib.loads((old / "pyproject.toml").read_text())["project"]["entry-points"]
    for group, names in groups.items():
        for name in names:
            (entry,) = importlib.metadata.entry_points(group=group, name=name)
            assert entry.load().__module__.startswith("weightmap.")


def pickles(folder):
    found = {path.stem: pickle.loads(path.read_bytes()) for path in folder.glob("*.pickle")}
    assert len(found) >= 11
    return found


def test_old_pickles_open_whole(writer, take_snapshot, home):
    for name, (thing, arrays) in pickles(take_snapshot(writer, writer / "build")).items():
        assert_same_arrays(snapshot.arrays_of(thing), arrays, name)


def test_the_old_package_reads_the_same_on_the_new_library(old, stored, take_snapshot, home):
    now = pickles(take_snapshot(old, NEW_LIBRARY))
    for name, (_, arrays) in pickles(stored).items():
        assert_same_arrays(now[name][1], arrays, name)


# ---- Hashes, stamps and references ----


def test_hashes_of_version_1(writer, tmp_path):
    rng = np.random.default_rng(0)
    pieces = {name: rng.bytes(size) for name, size in [("é", MIB), ("B", MIB + 1), ("a", 3 * MIB)]}
    sources = [[write_vectors(tmp_path / "m.safetensors", pieces)]]
    for path in sorted(writer.glob("tests/corpus/*/*/case.json")):
        case = json.loads(path.read_bytes())
        if "error" not in case:
            sources.append([path.parent / case["open"], *case.get("args", [])])
    assert len(sources) > 50
    for source in sources:
        before = json.loads(run_old(writer, "hash", *source, "--json"))
        assert before["version"] == 1
        del before["warnings"]
        assert_keeps(query("hash", *source), before, str(source))


def test_shares_that_the_release_wrote_are_kept_and_completed(writer, tmp_path):
    split = ["split", writer / "examples/tiny-moe", *NODES.split(), "--max-shard-size=20KB"]
    run_old(writer, *split, "-o", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    min(tmp_path.glob("b/*.safetensors")).unlink()
    assert [file["kept"] for file in query(*split, "-o", tmp_path)["files"]].count(False) == 1
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


@pytest.mark.parametrize("kind", ["web", "bucket", "hub"])
def test_a_split_that_the_release_began_is_resumed_by_its_stamp(writer, request, home, kind):
    server = request.getfixturevalue(kind)
    data = server.cdn if kind == "hub" else server
    rng = np.random.default_rng(0)
    layers = {f"h.{i}.w": rng.bytes(MIB) for i in range(4)}
    write_vectors(server.folder / "model.safetensors", layers)
    source = "hf://owner/name" if kind == "hub" else f"{server.address}/model.safetensors"
    split = ["split", source, "--node=a=1GB", "--max-shard-size=1MiB", "-o", home / "out"]
    data.fault = lambda number, reply: Reply(403) if data.sent() > 2 * MIB else None
    run_old(writer, *split, status=4)
    stamp = (home / "out/a/.weightmap-source").read_bytes()
    data.fault = lambda number, reply: None
    data.log.clear()
    assert [file["kept"] for file in query(*split)["files"]][:4] == [True, True, False, False]
    # Without the stamp, the first two would be fetched again, to be compared.
    assert data.sent() < 2.5 * MIB
    assert (home / "out/a/.weightmap-source").read_bytes() == stamp
    assert {name: raw(home / "out/a", name) for name in layers} == layers


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("option", ["--chunk-size=20", "--nested", "--as-unsigned"])
@pytest.mark.parametrize("case", ["every-dtype", "escaped-names"])
def test_old_references_keep_their_names_dtypes_and_values(
    writer, tmp_path, case, option, zarr_format
):
    source = writer / "tests/corpus/safetensors" / case
    command = ["refs", source, f"--zarr-format={zarr_format}", option, "-o"]
    run_old(writer, *command, tmp_path / "old.json")
    group = zarr.open_group(
        "reference://",
        mode="r",
        storage_options={"fo": str(tmp_path / "old.json"), "asynchronous": True},
    )
    arrays = {
        weightmap.zarr.tensor_name(path): np.asarray(node[...])
        for path, node in group.members(max_depth=None)
        if isinstance(node, zarr.Array)
    }
    model = weightmap.open(source)
    assert sorted(arrays) == sorted(model)
    for name, tensor in model.items():
        is_unsigned = option == "--as-unsigned" and re.match("BF16|F8", tensor.dtype_name)
        dtype = np.dtype(f"u{tensor.dtype.itemsize}") if is_unsigned else tensor.dtype
        assert (arrays[name].dtype, arrays[name].shape) == (dtype, tensor.shape), name
        assert arrays[name].tobytes() == tensor.tobytes(), name
    text(*command, tmp_path / "new.json")
    new, before = (json.loads((tmp_path / name).read_bytes()) for name in ["new.json", "old.json"])
    assert new["refs"] == before["refs"] and new["version"] == before["version"]


@pytest.mark.parametrize("stack", ["layers", "step"])
def test_references_with_sources_and_stacks(tmp_path, stack):
    writer = release.build("0.2")
    folders = [shutil.copytree(writer / "examples/tiny-moe", tmp_path / f"ck-{i}") for i in [5, 9]]
    sources = folders if stack == "step" else folders[:1]
    for program, name in [(functools.partial(run_old, writer), "old"), (text, "new")]:
        program("refs", *sources, f"--stack={stack}", "-o", tmp_path / f"{name}.json")
    new, before = (json.loads((tmp_path / name).read_bytes()) for name in ["new.json", "old.json"])
    assert new["refs"] == before["refs"]
    verified = query("verify", tmp_path / "old.json")
    assert verified["ok"] and verified["source_count"] == 3 * len(sources)
    shard = min(folders[0].glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes().replace(b"embed_tokens", b"embed_TOKENS"))
    assert not query("verify", tmp_path / "old.json", status=1)["ok"]
