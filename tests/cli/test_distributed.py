"""Checkpoints that torch and DeepSpeed saved from four ranks, and damaged copies of them."""

import shutil
import zipfile

import pytest
from support import ROOT, codes, failure, names, query, raw, run, said, warnings, write_bytes_as

SAVED = ROOT / "tests/models/distributed"
LLAMA = ROOT / "tests/models/llama"
RANK = "model_world_size_4_rank_{}.pt"
SHARD = "shard-0000{}-model-0000{}-of-00002.safetensors"
MODEL = "global_step1/mp_rank_00_model_states.pt"
MODELS = "global_step1/zero_pp_rank_{}_mp_rank_00_model_states.pt"
MASTERS = "global_step1/bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt"


def hashes(*source):
    return query("hash", *source)["tensors"]


@pytest.fixture
def copy(tmp_path):
    return lambda case: shutil.copytree(SAVED / case, tmp_path / case)


def edit(file, old, new):
    """Replaces bytes in a pickle, which may be in an archive."""
    if not zipfile.is_zipfile(file):
        assert old in file.read_bytes()
        file.write_bytes(file.read_bytes().replace(old, new))
        return
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def after(file, key, size):
    """A key of a pickled dict, with the bytes that follow it."""
    content = file.read_bytes()
    return content[content.index(key) :][: len(key) + size]


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        (["dcp-toy"], "dcp-toy"),
        (["dcp-toy/.metadata"], "dcp-toy"),
        (["alone"], "dcp-toy"),
        (["alone/__0.metadata"], "dcp-toy"),
        (["safe", "--root=model"], "dcp-toy"),
        ([f"hub/{SHARD.format(2, 1)}", "--allow=unknown-ranks"], "dcp-toy"),
        (["ranks-toy"], "dcp-toy"),
        (["ranks-first"], "ranks-first"),
        ([f"ranks-placed/{RANK.format(3)}"], "ranks-placed"),
        (["ranks-strided"], "ranks-strided"),
        (["zero-2"], "zero-2"),
        (["zero-3/global_step1"], "zero-3"),
    ],
)
def test_values_are_the_librarys(source, answer):
    assert hashes(SAVED / source[0], *source[1:]) == hashes(SAVED / f"{answer}.pt")


def test_ties_are_counted_once():
    for case in ["ranks-toy", "zero-3"]:
        assert query("info", SAVED / case, "--strict")["parameter_count"] == 100


@pytest.mark.parametrize(
    ("case", "file"),
    [
        ("dcp-toy", "__2_0.distcp"),
        ("alone", "__2.metadata"),
        ("hub", SHARD.format(3, 2)),
        ("ranks-toy", RANK.format(2)),
        ("zero-2", MASTERS.format(2)),
        ("zero-3", MODELS.format(2)),
    ],
)
def test_a_missing_rank_is_named(copy, case, file):
    folder = copy(case)
    (folder / file).unlink()
    assert f"is missing rank 2 ({file.split('/')[-1]})" in failure("ls", folder)
    if case == "ranks-toy":
        assert names(folder, "--partial") == ["gain", "seen", "table"]
    if case == "zero-2":
        module = hashes(folder / MODEL, "--root=module")
        assert hashes(folder, "--partial") == module


def test_one_ranks_file(tmp_path):
    file = shutil.copy(SAVED / "ranks-toy" / RANK.format(0), tmp_path / "model-rank00.pt")
    assert "rank 1 (model-rank01.pt), rank 2" in failure("ls", file)
    assert codes(query("ls", file, "--single")) == ["no-values"]


def test_ordinary_files_with_ranks_in_their_names(tmp_path):
    for rank in [8, 16]:
        shutil.copy(SAVED / "dcp-toy.pt", tmp_path / f"lora_rank_{rank}.pt")
    assert "several sets of weights" in failure("ls", tmp_path)
    assert warnings(tmp_path / "lora_rank_8.pt") == ""


def test_a_damaged_distcp(copy):
    folder = copy("dcp-toy")
    file = folder / "__1_0.distcp"
    content = file.read_bytes()
    file.write_bytes(content[:-10])
    assert "__1_0.distcp is truncated" in failure("ls", folder)
    file.write_bytes(bytes(len(content) + 5))
    assert "5 bytes" in said(query("ls", folder), "stray-bytes")
    assert "does not have at byte" in failure("get", folder, "up.weight", "--raw")
    # A slice reads only the ranks that have it.
    want = raw(SAVED / "dcp-toy.pt", "up.weight")[:24]
    assert raw(folder, "up.weight", "--slice=0:2") == want


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"storage_data", b"storage_date", "does not describe a checkpoint"),
        (b"__1_0.distcp", b"../_0.distcp", "does not describe"),
        (b"float32", b"float33", "dtype torch.float33"),
        (b"K\x04K\x00\x86", b"K\x03K\x00\x86", "embed.weight in"),
        (b"K\x0dK\x03\x86", b"K\x0eK\x03\x86", "some of the values of embed.weight"),
        (b"K\x0dK\x03\x86", b"K\x0cK\x03\x86", "do not lie within"),
    ],
)
def test_damaged_metadata(copy, old, new, words):
    folder = copy("dcp-toy")
    edit(folder / ".metadata", old, new)
    assert words in failure("ls", folder)


def test_files_of_different_saves(copy):
    folder = copy("safe")
    shutil.copy(folder / "__2_0.distcp", folder / "__1_0.distcp")
    assert "from one save" in failure("ls", folder)

    folder = copy("ranks-toy")
    edit(folder / RANK.format(1), raw(folder, "table"), bytes(20))
    assert "table" in said(query("ls", folder), "differing-buffers")
    shutil.copy(SAVED / "dcp-toy.pt", folder / RANK.format(1))
    assert "holds no shards" in failure("ls", folder)

    folder = copy("zero-3")
    shutil.copy(SAVED / "zero-2" / MASTERS.format(1), folder / MASTERS.format(1))
    assert "do not hold the parameters" in failure("ls", folder)


def test_placements_that_cannot_be_joined(copy):
    folder = copy("ranks-strided")
    edit(folder / RANK.format(0), b"\n_StridedShard\n", b"\nPartial\n")
    assert "a term of a sum" in failure("ls", folder)
    edit(folder / RANK.format(0), b"\nPartial\n", b"\nRagged\n")
    assert "weightmap does not know" in failure("ls", folder)


@pytest.mark.parametrize(
    ("key", "words"),
    [(b"tp_degree", "tensor parallelism"), (b"pp_degree", "pipeline parallelism")],
)
def test_other_kinds_of_deepspeed_run(copy, key, words):
    folder = copy("zero-2")
    entry = after(folder / MODEL, key, 4)
    edit(folder / MODEL, entry, entry[:-1] + b"\2")
    assert words in failure("ls", folder)


def test_finding_deepspeeds_step(copy):
    folder = copy("zero-2")
    (folder / "latest").write_text("global_step2\n")
    assert "global_step2 is missing rank 0" in failure("ls", folder)
    (folder / "latest").write_text("../zero-3")
    assert "does not name a folder beside it" in failure("ls", folder)
    (folder / "latest").unlink()
    (folder / "latest").mkdir()
    assert "holds no weight files" in failure("ls", folder)


def test_the_folders_of_trainers(tmp_path):
    shutil.copytree(SAVED / "dcp-toy", tmp_path / "trainer/pytorch_model_fsdp_0")
    assert query("info", tmp_path / "trainer")["format"] == "dcp"
    shutil.copytree(SAVED / "dcp-toy", tmp_path / "trainer/pytorch_model_fsdp_1")
    assert "pytorch_model_fsdp_1" in said(query("ls", tmp_path / "trainer"), "other-weights")
    folder = shutil.copytree(SAVED / "ranks-toy", tmp_path / "verl")
    shutil.copy(folder / RANK.format(0), folder / "optim_world_size_4_rank_0.pt")
    shutil.copytree(LLAMA, folder / "huggingface", ignore=shutil.ignore_patterns("model.*"))
    run("convert", folder, "-o", f"{tmp_path}/out/", "--allow=names-mismatch")
    assert {"config.json", "tokenizer.json"} < {p.name for p in (tmp_path / "out").iterdir()}


def test_optimizer_state_is_not_the_model(tmp_path):
    listing = query("ls", SAVED / "safe")
    assert "--root model" in said(listing, "optimizer-state") and not listing["warnings"]
    folder = shutil.copytree(LLAMA, tmp_path / "llama")
    content = (LLAMA / "model.safetensors").read_bytes()
    tensors = {
        pattern.format(t["name"]): (
            t["dtype"],
            t["shape"],
            content[t["offset"] :][: t["size_bytes"]],
        )
        for t in query("ls", LLAMA)["tensors"]
        for pattern in ["app.model.{}", "app.optim.state.{}.moment", "adam.state.{}.exp_avg"]
    }
    write_bytes_as(folder / "model.safetensors", tensors)
    assert [layer["name"] for layer in query("layers", folder)["layers"]] == [
        "app.model.model.layers.0"
    ]
    assert "optim" in said(query("convert", folder, "-o", tmp_path / "a.gguf"), "optimizer-state")
    run("convert", LLAMA, "-o", tmp_path / "b.gguf")
    assert hashes(tmp_path / "a.gguf") == hashes(tmp_path / "b.gguf")
