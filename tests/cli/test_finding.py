"""Finding a model's files, and accounting for every one."""

import json
import resource

import pytest
from support import (
    IS_WINDOWS,
    codes,
    failure,
    names,
    query,
    raw,
    run,
    said,
    warnings,
    write_shards,
    write_vectors,
)

ONE, TWO = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = {ONE: {"a": b"A" * 10}, TWO: {"b": b"B" * 20, "c": b"C" * 30}}


@pytest.fixture
def model(tmp_path):
    return write_shards(tmp_path, SHARDS)


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("entry", ["", INDEX, ONE, TWO])
def test_every_way_in_gives_the_whole_model(model, entry):
    info = query("info", model / entry, "--strict")
    assert (info["tensor_count"], info["parameter_count"], info["total_bytes"]) == (3, 60, 60)
    assert [file.replace("\\", "/").split("/")[-1] for file in info["files"]] == [ONE, TWO]
    assert info["warnings"] == []


@pytest.mark.parametrize(
    ("files", "index"),
    [
        (
            ["model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"],
            "model.safetensors.index.fp16.json",
        ),
        (["layers-0.safetensors", "outside.safetensors"], INDEX),
        (["model.safetensors", "mtp.safetensors"], INDEX),
        (["first.safetensors", "sub/second.safetensors"], "weights.safetensors.index.json"),
        (["model-00001-of-000002.safetensors", "model-00002-of-000002.safetensors"], None),
        ([f"model-{i}-of-12.safetensors" for i in range(1, 13)], None),
        ([f"model-{i:02}-of-12.safetensors" for i in range(1, 13)], None),
        ([f"model-0000{i}-of-00002.safetensors" for i in range(3)], None),
    ],
)
def test_shard_names_vary(tmp_path, files, index):
    write_shards(tmp_path, {file: {f"t{i}": b"x"} for i, file in enumerate(files)}, index)
    want = [f"t{i}" for i in range(len(files))]
    assert names(tmp_path, "--strict") == want
    assert names(tmp_path / files[0]) == want
    if index is None:
        assert names(tmp_path / files[-1]) == want


def test_a_missing_shard_is_named_with_its_size(model):
    (model / TWO).unlink()
    message = failure("ls", model)
    assert TWO in message and "50 bytes of 60 bytes" in message and "--partial" in message
    assert names(model, "--partial") == ["a"]
    assert TWO in warnings(model, "--partial")
    (model / INDEX).unlink()
    assert TWO in failure("ls", model)


def test_a_short_shard_is_named_with_the_first_lost_tensor(model):
    (model / TWO).write_bytes((model / TWO).read_bytes()[:-7])
    message = failure("ls", model)
    assert f"{TWO} is truncated: 7 bytes of" in message and "from c on" in message
    assert names(model, "--partial") == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (bytes(4096), "zeros"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"\n<html></html>", "HTML"),
    ],
)
def test_an_unreadable_shard_is_never_skipped_in_silence(model, content, words):
    (model / TWO).write_bytes(content)
    message = failure("ls", model)
    assert TWO in message and words in message
    assert names(model, "--partial") == ["a"]
    assert words in warnings(model, "--partial")


def test_an_indexed_tensor_that_is_absent(model):
    write_index(model, {"a": ONE, "b": TWO, "c": TWO, "lost": TWO})
    message = failure("ls", model)
    assert "lost" in message and TWO in message
    assert names(model, "--partial") == ["a", "b", "c"]


@pytest.mark.parametrize("weight_map", [{"a": ONE, "b": TWO}, {"a": ONE, "b": TWO, "c": ONE}])
def test_a_tensor_that_the_index_misplaces_is_kept(model, weight_map):
    write_index(model, weight_map)
    assert raw(model, "c") == b"C" * 30
    assert said(query("ls", model), "stale-index").endswith(" c")


def test_the_index_decides_between_copies(model):
    write_vectors(model / ONE, {"a": b"A" * 10, "b": b"old"})
    assert raw(model, "b") == b"B" * 20
    assert query("info", model)["total_bytes"] == 60
    (model / TWO).unlink()
    assert names(model, "--partial") == ["a"]


def test_copies_without_an_index_are_refused(tmp_path):
    write_shards(tmp_path, {ONE: {"a": b"1"}, TWO: {"a": b"2"}}, None)
    assert "twice" in failure("ls", tmp_path)


def test_files_left_out_are_mentioned(model):
    write_vectors(model / "extra.safetensors", {"x": b"1"})
    for ignored in ["optimizer.pt", "training_args.bin", "._" + ONE, "rng_state_0.pth"]:
        (model / ignored).write_bytes(b"junk")
    listing = query("ls", model, "--strict")
    assert codes(listing) == ["other-weights"]
    assert said(listing, "other-weights").endswith(" out extra.safetensors")
    assert names(model / "extra.safetensors") == ["x"]


def test_sets_are_chosen_in_the_documented_order(tmp_path):
    order = ["model", "model.fp16", "tuned", "adapter_model"]
    for stem in order:
        write_vectors(tmp_path / f"{stem}.safetensors", {stem: b"1"})
    for stem in order:
        assert names(tmp_path) == [stem]
        (tmp_path / f"{stem}.safetensors").unlink()
    assert "no weight files" in failure("ls", tmp_path)


def test_equal_sets_are_listed_and_never_merged(tmp_path):
    write_shards(tmp_path, {"x.safetensors": {"x": b"1"}, "y.safetensors": {"y": b"1"}}, None)
    assert "x.safetensors, y.safetensors" in failure("ls", tmp_path)


def test_a_variant_does_not_stand_in_for_a_missing_shard(model):
    (model / TWO).unlink()
    write_shards(
        model, {file.replace("model", "model.fp16"): t for file, t in SHARDS.items()}, None
    )
    assert TWO in failure("ls", model)


@pytest.mark.parametrize(
    "outside", ["../x.safetensors", "/x.safetensors", "a/../../x", "C:\\x", "..\\x"]
)
def test_an_index_cannot_name_files_outside_its_folder(model, outside):
    write_index(model, {"a": outside})
    assert "outside its folder" in failure("ls", model)


def test_a_damaged_index_is_an_error(model):
    (model / INDEX).write_text((model / INDEX).read_text()[:-9])
    assert f"{INDEX} has bad JSON" in failure("ls", model)
    assert f"{INDEX} has bad JSON" in failure("ls", model / ONE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_index_saved_on_windows(model, encoding):
    content = (model / INDEX).read_text().replace("60", "NaN").replace("\n", "\r\n")
    (model / INDEX).write_bytes(content.encode(encoding))
    assert names(model, "--strict") == ["a", "b", "c"]


def test_a_hub_cache_of_links(model, tmp_path_factory):
    snapshot = tmp_path_factory.mktemp("snapshot")
    for number, file in enumerate([ONE, TWO, INDEX]):
        (snapshot / file).symlink_to((model / file).rename(model / f"blob{number}"))
    assert names(snapshot / TWO) == ["a", "b", "c"]


def test_more_shards_than_open_files(tmp_path):
    shards = {
        f"model-{i:05}-of-00300.safetensors": {f"t{i}": str(i).encode()} for i in range(1, 301)
    }
    write_shards(tmp_path, shards)

    def lower_limit():
        # Wine needs descriptors of its own, and Windows has no such limit.
        if not IS_WINDOWS:
            resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))

    assert len(names(tmp_path, preexec_fn=lower_limit)) == 300
    assert query("get", ".", "t299", cwd=tmp_path, preexec_fn=lower_limit)["values"] == list(b"299")


def test_long_and_non_ascii_paths(tmp_path):
    folder = write_shards(tmp_path.joinpath(*["модель 模型 😀" + "x" * 40] * 8), SHARDS)
    assert len(str(folder)) > 400
    assert raw(folder, "b") == b"B" * 20


def test_a_path_that_is_not_there(tmp_path):
    assert "absent.safetensors" in failure("ls", tmp_path / "absent.safetensors", status=4)


def test_a_trainers_folder_lists_its_checkpoints(tmp_path):
    for step in [500, 1000]:
        write_shards(tmp_path, {f"checkpoint-{step}/model.safetensors": {"a": b"A"}}, None)
    (tmp_path / "training_args.bin").write_bytes(b"")
    message = failure("ls", tmp_path)
    assert "latest, checkpoint-1000" in message and "checkpoint-500, checkpoint-1000" in message


def test_one_empty_tensor_is_no_zero_3_save(tmp_path):
    assert warnings(write_vectors(tmp_path / "m.safetensors", {"a": b""})) == ""
    file = write_vectors(tmp_path / "m.safetensors", {"a": b"", "b": b""})
    assert codes(query("ls", file)) == ["no-values"]


def test_a_repositorys_name_gets_a_hint(tmp_path):
    assert "hf://Qwen/Qwen3-0.6B" in failure("ls", "Qwen/Qwen3-0.6B", status=4, cwd=tmp_path)
    (tmp_path / "runs").mkdir()
    for path in ["runs/first", "out/m.gguf", "a/b/c", "./first", "first"]:
        assert "hf://" not in failure("ls", path, status=4, cwd=tmp_path)


def test_a_message_about_the_model_names_no_shard(model):
    for command in [["get", model, "d"], ["ls", model, "--root=d"], ["hash", model, "d*"]]:
        message = run(*command, status=2 if command[0] == "hash" else 3).stderr.decode()
        assert model.name in message and ONE not in message
