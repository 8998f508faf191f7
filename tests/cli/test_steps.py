"""A checkpoint is one step, whole, and the newest, or the job says why it cannot tell."""

import json
import shutil
import struct
import zipfile

import numpy as np
import pytest
from support import (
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
    write_bytes_as,
    write_header,
)

SAVED = ROOT / "tests/models/distributed"
LLAMA = ROOT / "tests/models/llama"
RANK = "model_world_size_4_rank_{}.pt"
SHARD = "shard-{:05}-model-{:05}-of-00002.safetensors"
INDEX = "model.safetensors.index.json"
# Each kind of checkpoint, where it lies in the folder, and the name by which it is opened there.
CHECKPOINTS = [
    ("zero-2", "", "global_step1"),
    ("zero-3", "", "global_step1"),
    ("dcp-toy", "", ".metadata"),
    ("alone", "", "__0.metadata"),
    ("dcp-toy", "pytorch_model_fsdp_0", "pytorch_model_fsdp_0"),
    ("ranks-toy", "", RANK.format(0)),
]


def hashes(*source):
    return query("hash", *source)["tensors"]


def findings(*source):
    return [(f["kind"], f["message"]) for f in query("verify", *source, status=1)["findings"]]


def copy_files(source, folder):
    return shutil.copytree(source, folder, dirs_exist_ok=True)


def export(case, file, *options):
    run("convert", SAVED / case, "-o", file, "--force", *options)
    return file


def change_one_tensor(file, name):
    values = floats(file, name)
    file.write_bytes(file.read_bytes().replace(values.tobytes(), (values * 1.0001).tobytes()))


def edit_members(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    changed = {name: change(name, content) for name, content in members.items()}
    assert changed != members
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in changed.items():
            archive.writestr(name, content)


# ---- The newest ----


@pytest.mark.parametrize(("case", "place", "name"), CHECKPOINTS)
def test_other_weights_beside_a_checkpoint(tmp_path, case, place, name):
    file = export(case, tmp_path / "model.safetensors")
    copy_files(SAVED / case, tmp_path / place)
    assert "newer-checkpoint" not in codes(query("ls", tmp_path))
    change_one_tensor(file, "up.bias")
    message = refusal("newer-checkpoint", "convert", tmp_path, "-o", tmp_path / "out.safetensors")
    assert name in message and "up.bias" in message
    assert hashes(tmp_path / name) == hashes(SAVED / case)
    assert hashes(tmp_path, "--allow=newer-checkpoint") == hashes(file)
    assert [kind for kind, _ in findings(tmp_path)] == ["checkpoint"]


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_trainer_saves_its_masters_rounded(tmp_path, dtype):
    export("zero-3", tmp_path / "model.safetensors", "--dtype", dtype)
    assert not codes(query("ls", copy_files(SAVED / "zero-3", tmp_path)))


def test_a_checkpoint_that_cannot_be_compared(tmp_path):
    folder = copy_files(LLAMA, tmp_path)
    (folder / "latest").write_text("global_step1")
    assert not codes(query("ls", folder))
    copy_files(SAVED / "zero-3", folder)
    refusal("newer-checkpoint", "ls", folder)
    next(folder.glob("global_step1/bf16*")).unlink()
    refusal("newer-checkpoint", "ls", folder)
    (folder / "trainer_state.json").write_text('{"global_step": 1}')
    assert not codes(query("ls", folder))
    (folder / "global_step1").rename(folder / "global_step2")
    assert "global_step2" in refusal("newer-checkpoint", "ls", folder)


def test_a_tag_of_the_users_own(tmp_path):
    export("dcp-toy", tmp_path / "model.safetensors")
    copy_files(SAVED / "zero-3/global_step1", tmp_path / "best")
    (tmp_path / "latest").write_text("best")
    assert "best" in refusal("newer-checkpoint", "ls", tmp_path)


def test_latest_names_an_earlier_step(tmp_path):
    folder = copy_files(SAVED / "zero-2", tmp_path / "run")
    copy_files(SAVED / "zero-3/global_step1", folder / "global_step10")
    shutil.copy(LLAMA / "config.json", folder)
    assert "global_step10" in refusal("newer-checkpoint", "ls", folder)
    # A step's folder has the files beside it.
    run("convert", folder / "global_step10", "-o", f"{tmp_path}/out/", "--allow=names-mismatch")
    assert hashes(tmp_path / "out") == hashes(SAVED / "zero-3")
    assert (tmp_path / "out/config.json").exists()


def test_a_run_that_was_resumed_after_its_export(tmp_path):
    folder = copy_files(LLAMA, tmp_path)
    copy_files(LLAMA, folder / "checkpoint-900")
    assert not codes(query("ls", folder))
    (folder / "trainer_state.json").write_text('{"global_step": 950}')
    assert not codes(query("ls", folder))
    copy_files(LLAMA, folder / "checkpoint-1000")
    assert "checkpoint-1000" in refusal("newer-checkpoint", "ls", folder)


def test_the_same_weights_in_another_form(tmp_path):
    folder = copy_files(LLAMA, tmp_path)
    norm = floats(LLAMA, "model.norm.weight")
    for values, code in [(norm, "same-weights"), (norm + 1, "other-weights")]:
        tensors = {"norm.weight": ("F32", values.shape, values.tobytes())}
        write_bytes_as(folder / "consolidated.safetensors", tensors)
        listing = query("ls", folder)
        assert codes(listing) == [code] and "consolidated.safetensors" in said(listing, code)
        assert bool(listing["warnings"]) == (code == "other-weights")


# ---- One step ----


def test_ranks_whose_step_differs(tmp_path):
    folder = copy_files(SAVED / "ranks-toy", tmp_path)

    def set_step(rank, step):
        """Adds an item to the dict, just before the pickle's end."""
        item = b"X\x04\0\0\0stepK%cs." % step
        file = shutil.copy(SAVED / "ranks-toy" / RANK.format(rank), folder)
        edit_members(file, lambda name, data: data[:-1] + item if name.endswith(".pkl") else data)

    for rank in range(4):
        set_step(rank, 12)
    assert query("verify", folder)["ok"]
    set_step(2, 13)
    message = refusal("mixed-steps", "ls", folder)
    assert RANK.format(2) in message and "12 and 13" in message
    assert codes(query("ls", folder, "--allow=mixed-steps"), "warning") == ["mixed-steps"]
    assert [kind for kind, _ in findings(folder)] == ["checkpoint"]


def test_replicas_that_differ(tmp_path):
    folder = copy_files(SAVED / "ranks-placed", tmp_path)
    copied = raw(folder, "copied")
    edit_members(folder / RANK.format(3), lambda _, data: data.replace(copied, copied[::-1]))
    message = refusal("mixed-steps", "ls", folder)
    assert RANK.format(3) in message and "copied" in message
    assert [kind for kind, _ in findings(folder)] == ["checkpoint"]


def test_replicas_without_a_crc_are_read(tmp_path):
    folder = copy_files(SAVED / "alone", tmp_path)
    file = folder / "__2_0.distcp"
    file.write_bytes(file.read_bytes().replace(raw(folder, "table"), bytes(20)))
    assert "table" in said(query("ls", folder), "differing-buffers")


@pytest.mark.parametrize("case", ["zero-2", "zero-3"])
def test_masters_of_another_step(tmp_path, case):
    folder = copy_files(SAVED / case, tmp_path)
    (file,) = folder.glob("*/bf16_zero_pp_rank_2_*")
    one, two = struct.pack("<f", 1), struct.pack("<f", 2)
    edit_members(file, lambda _, data: two if data == one else data)
    assert file.name in refusal("mixed-steps", "ls", folder)


def test_a_flipped_value_in_a_distcp(tmp_path):
    folder = copy_files(SAVED / "dcp-toy", tmp_path)
    file = folder / "__1_0.distcp"
    content = bytearray(file.read_bytes())
    content[content.index(raw(folder, "up.weight", "--slice=2:4"))] ^= 1
    file.write_bytes(content)
    ((kind, message),) = findings(folder)
    assert kind == "checksum" and file.name in message
    assert query("verify", SAVED / "dcp-toy")["crc_count"] > 0


# ---- Whole ----


def write_ranks(folder, pieces):
    """Writes {(rank, file): {name: (first row, values)}} as HuggingFaceStorageWriter does."""
    for (rank, file), tensors in pieces.items():
        header, places, data = {}, {}, b""
        for name, (row, values) in tensors.items():
            offsets = [len(data), len(data) + values.nbytes]
            header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
            places[name] = {"saved_offsets": [row] + [0] * (values.ndim - 1)}
            data += values.tobytes()
        header["__metadata__"] = {"DCP_SHARDING_INFO": json.dumps(places)}
        write_header(folder / SHARD.format(rank, file), header, data)


@pytest.fixture(scope="module")
def llama():
    tensors = query("ls", LLAMA)["tensors"]
    return {t["name"]: floats(LLAMA, t["name"]).reshape(t["shape"]) for t in tensors}


@pytest.fixture
def ranks(tmp_path, llama):
    """Of two ranks, only the first has the final norm, which is all of the second file."""
    pieces = {
        (1, 1): {},
        (2, 1): {},
        (1, 2): {"model.norm.weight": (0, llama["model.norm.weight"])},
    }
    for name in llama.keys() - {"model.norm.weight"}:
        first, second = np.array_split(llama[name], 2)
        pieces[1, 1][name], pieces[2, 1][name] = (0, first), (len(first), second)
    write_ranks(tmp_path, pieces)
    return tmp_path


def test_the_config_shows_that_the_ranks_are_whole(ranks, llama):
    message = refusal("unknown-ranks", "ls", ranks)
    shutil.copy(LLAMA / "config.json", ranks)
    assert not codes(query("ls", ranks, "--strict")) and "config.json" in message
    assert {t["name"]: tuple(t["shape"]) for t in query("ls", ranks)["tensors"]} == {
        name: values.shape for name, values in llama.items()
    }
    (ranks / SHARD.format(2, 1)).unlink()
    assert "embed_tokens" in failure("ls", ranks, "--allow=unknown-ranks")
    assert names(ranks, "--partial") == ["model.norm.weight"]


def test_the_last_ranks_may_have_the_last_layers(ranks):
    config = json.loads((LLAMA / "config.json").read_text())
    (ranks / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    assert "1 of 2 layers" in failure("ls", ranks)


def test_a_tensor_that_the_config_does_not_describe(ranks, llama):
    shutil.copy(LLAMA / "config.json", ranks)
    norm = llama["model.norm.weight"]
    write_ranks(ranks, {(1, 2): {"model.norm.weight": (0, norm), "value_head": (0, norm)}})
    message = refusal("unknown-ranks", "ls", ranks)
    assert "value_head" in message and SHARD.format(2, 2) in message


def test_a_lost_file_may_have_had_whole_tensors(ranks):
    shutil.copy(LLAMA / "config.json", ranks)
    (ranks / SHARD.format(1, 2)).unlink()
    assert SHARD.format(1, 2) in refusal("unknown-ranks", "ls", ranks)


def remove_last_rank(folder):
    for file in folder.glob("shard-00004-*"):
        file.unlink()


def test_an_index_shows_that_the_ranks_are_whole(tmp_path):
    folder = copy_files(SAVED / "hub", tmp_path)
    tensors = query("ls", SAVED / "dcp-toy.pt")["tensors"]
    index = {
        "metadata": {"total_size": sum(t["size_bytes"] for t in tensors)},
        "weight_map": {t["name"]: "model-00001-of-00001.safetensors" for t in tensors},
    }
    (folder / INDEX).write_text(json.dumps(index))
    assert hashes(folder, "--strict") == hashes(SAVED / "dcp-toy.pt")
    remove_last_rank(folder)
    assert "index" in refusal("unknown-ranks", "ls", folder)


def test_the_last_rank_of_a_model_of_no_known_family(tmp_path):
    folder = copy_files(SAVED / "hub", tmp_path)
    (folder / "config.json").write_text('{"vocab_size": 13, "hidden_size": 3}')
    whole = query("ls", folder)
    remove_last_rank(folder)
    assert "[12, 3], and should have [13, 3]" in failure("ls", folder)
    assert not codes(whole)
    (folder / "config.json").unlink()
    refusal("unknown-ranks", "ls", folder, "--strict")
    assert [kind for kind, _ in findings(folder)] == ["checkpoint"]
