"""What each command may replace and remove, and how it says so."""

import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import IS_WINDOWS, ROOT, codes, failure, names, query, run, said, text, write_vectors

EXAMPLE = ROOT / "examples" / "tiny-moe"
LLAMA = ROOT / "tests" / "models" / "llama"
SHARDED = ["--container-only", "--max-shard-size=60KB"]
NORM = "model.norm.weight"
with_links = pytest.mark.skipif(IS_WINDOWS, reason="Wine hides symbolic links")


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLE, "m")


def contents(folder="."):
    return {p.as_posix(): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}


def write_split_gguf():
    return [file["path"] for file in query("convert", "m", "-o", "m.gguf", *SHARDED)["files"]]


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_the_shards_of_the_source_are_not_stale(force):
    first = write_split_gguf()[0]
    before = contents()
    result = query("convert", first, "-o", "m.gguf", "--quant=q4_0", *force)
    assert result["removed"] == [] and first in said(result, "files-stay")
    assert before.items() < contents().items() and names("m.gguf") == names("m")


@pytest.mark.parametrize(
    "source",
    [["m", "--layers=0"], ["m/model-00002-of-00003.safetensors", "--single"]],
    ids=["a layer", "a shard"],
)
def test_a_part_does_not_take_the_place_of_its_model(source):
    before = contents()
    result = query("convert", *source, "-o", "m/model.safetensors", "-f")
    assert "files-stay" in codes(result)
    assert before.items() < contents().items()


@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_new_shards_do_not_replace_those_of_the_source(dry):
    first = write_split_gguf()[0]
    before = contents()
    for args in [[first, "-o", "m.gguf"], ["m", "-o", "m/model.safetensors"]]:
        message = failure("convert", *args, *SHARDED, "--drop=*.norm.*", "-f", *dry, status=2)
        assert "is a file of the source" in message and "--force" not in message
    assert contents() == before


@with_links
@pytest.mark.parametrize("links", ["folder", "files", "chains"])
def test_the_source_is_known_through_links(links):
    if links == "chains":
        Path("m").rename("blobs")
        Path("m").mkdir()
        for path in Path("blobs").iterdir():
            Path("m", path.name).symlink_to(".." / path)
    if links == "folder":
        Path("alias").symlink_to("m")
    else:
        Path("alias").mkdir()
        for path in Path("m").iterdir():
            Path("alias", path.name).symlink_to(".." / path)
    before = contents()
    run("convert", "alias", "-o", "m/model.safetensors", "--layers=0", "-f")
    assert before.items() < contents().items()


@with_links
def test_a_tokenizer_from_elsewhere_is_a_source_too():
    shutil.copytree(LLAMA, "vocabulary")
    Path("vocabulary/tokenizer.json").rename("out-00001-of-00002.gguf")
    Path("vocabulary/tokenizer.json").symlink_to("../out-00001-of-00002.gguf")
    run("convert", LLAMA, "-o", "out.gguf", "--vocab-dir=vocabulary", "-f", "--allow=outside-link")
    assert Path("vocabulary/tokenizer.json").read_bytes() == (LLAMA / "tokenizer.json").read_bytes()


def test_a_split_does_not_write_into_its_source():
    before = contents()
    message = failure("split", "m", "--node=a=1MB", "--node=m=1MB", "-o", ".", "-f", status=2)
    assert "is a file of the source" in message and contents() == before


def test_a_folder_is_converted_in_place_and_says_what_goes():
    command = ["convert", "m", "-o", "m", "--dtype=f32"]
    before = contents()
    assert "--force" in failure(*command, status=2)
    planned, words = query(*command, "--dry-run"), text(*command, "--dry-run", "-f")
    assert "needs-force" in codes(planned) and contents() == before
    done = query(*command, "-f")
    assert done["replaced"] == planned["replaced"] == ["m/config.json"]
    assert done["removed"] == planned["removed"] == sorted(before.keys() - contents().keys())
    assert len(done["removed"]) == 4 and names("m") == names(EXAMPLE)
    assert all(f"would remove {path}\n" in words for path in done["removed"])
    assert "would replace m/config.json\n" in words


def test_the_shards_of_an_older_output_go():
    shards = write_split_gguf()
    command = ["convert", "m", "-o", "m.gguf", "--container-only"]
    assert "--force to remove" in failure(*command, status=2)
    assert "".join(f"removed {path}\n" for path in shards) in text(*command, "-f")
    assert [path.name for path in Path().glob("*.gguf")] == ["m.gguf"]


WRITERS = {
    "get": ["get", "m", NORM, "--dtype=f32", "-o"],
    "refs": ["refs", "m", "-o"],
    "report": ["report", "m", "-o"],
    "topology": ["plan", "m", "--node=a=1MB", "--topology"],
    "device map": ["plan", "m", "--node=a=1MB", "--device-map"],
}


@pytest.mark.parametrize("kind", WRITERS)
def test_only_an_output_of_the_same_kind_goes_without_force(kind):
    command = WRITERS[kind]
    Path("notes").write_text("the only copy")
    before = contents()
    assert "--force" in failure(*command, "notes", status=2)
    assert "m/config.json" in failure(*command, "m/config.json", status=2)
    assert contents() == before
    assert query(*command, "new")["replaced"] == []
    assert query(*command, "notes", "--force")["replaced"] == ["notes"]
    force = ["--force"] if kind in ("get", "device map") else []
    assert "replaced new\n" in text(*command, "new", *force)
    assert Path("new").read_bytes() == Path("notes").read_bytes()


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("kind", WRITERS)
def test_nothing_else_takes_the_place_of_a_part_of_the_source(kind, force):
    before = contents()
    for path in Path("m").glob("model*"):
        message = failure(*WRITERS[kind], path, *force, status=2)
        assert "is a file of the source" in message and "--force" not in message
    assert "m/model.safetensors.index.json" in before and contents() == before


@pytest.mark.parametrize("kind", ["refs", "report", "topology", "device map"])
def test_a_description_does_not_replace_the_file_that_it_describes(kind):
    run("convert", "m", "-o", "one/")
    command, _, *options = WRITERS[kind]
    file, before = "one/model.safetensors", contents()
    assert "is a file of the source" in failure(command, file, *options, file, "-f", status=2)
    assert contents() == before


def test_an_array_does_not_replace_its_own_file():
    np.save("a.npy", np.arange(4))
    command = ["get", "a.npy", *names("a.npy"), "--slice=:2", "-o", "a.npy"]
    assert "is a file of the source" in failure(*command, status=2) and len(np.load("a.npy")) == 4
    run(*command, "-f")
    assert len(np.load("a.npy")) == 2


def test_a_plan_writes_both_of_its_files_or_neither():
    Path("notes").write_text("the only copy")
    command, before = ["plan", "m", "--node=a=1MB", "--device-map=map"], contents()
    assert "--force" in failure(*command, "--topology=notes", status=2)
    assert "Name two files" in failure(*command, "--topology=./map", "-f", status=2)
    assert contents() == before


def test_a_split_is_refused_before_it_writes_any_share():
    Path("out/b").mkdir(parents=True)
    write_vectors(Path("out/b/model-00001-of-00009.safetensors"), {"other": b"1"})
    command, before = ["split", "m", "--node=a=1MB", "--node=b=1MB", "-o", "out"], contents()
    assert "another model" in failure(*command, status=2) and contents() == before
    assert query(*command, "-f")["removed"] == ["out/b/model-00001-of-00009.safetensors"]


@with_links
def test_a_broken_link_takes_force():
    Path("out.safetensors").symlink_to("unmounted/disk")
    assert "--force" in failure("convert", "m", "-o", "out.safetensors", status=2)
    assert Path("out.safetensors").is_symlink()


def test_a_file_is_not_taken_for_a_folder():
    assert "is no folder" in failure("convert", "m", "-o", "m/config.json/out", status=4)


MODELS = ROOT / "tests" / "models"


def refused(*command):
    """The message of a forced conversion that changes nothing."""
    before = contents()
    message = failure("convert", *command, "-f", status=2)
    assert contents() == before and "--force" not in message
    return message


@pytest.mark.parametrize(
    ("source", "other"),
    [
        ("adapter", "llama"),
        ("llama", "adapter"),
        ("pipeline", "llama"),
        ("llama", "pipeline"),
        ("llama", "pipeline/unet"),
    ],
)
def test_force_replaces_only_a_model_of_the_outputs_kind(source, other):
    shutil.copytree(MODELS / other, "other")
    assert "other/" in refused(MODELS / source, "-o", "other")
    shutil.rmtree("other")
    run("convert", MODELS / source, "-o", "other")
    assert query("convert", MODELS / source, "-o", "other", "-f")["replaced"]


@pytest.mark.parametrize("part", ["unet", "unet/diffusion_pytorch_model.safetensors"])
def test_force_replaces_no_component_of_the_source(part):
    shutil.copytree(MODELS / "pipeline", "pipe")
    assert "pipe/unet/" in refused("pipe", "-o", f"pipe/{part}")


def test_an_array_replaces_no_component_of_the_source():
    shutil.copytree(MODELS / "pipeline", "pipe")
    file, before = "pipe/unet/diffusion_pytorch_model.safetensors", contents()
    assert "a file of the source" in failure("get", "pipe", "unet.w", "-o", file, "-f", status=2)
    assert contents() == before


def test_force_replaces_no_shard_of_the_source():
    assert "a file of the source" in refused("m", "-o", "m/model-00002-of-00003.safetensors")


@with_links
def test_force_does_not_replace_what_the_source_links_to():
    Path("alias").mkdir()
    for path in Path("m").iterdir():
        Path("alias", path.name).symlink_to(".." / path)
    assert "a file of the source" in refused("alias", "-o", "m", "--layers=0")


INPUTS = {
    "base": ("gguf/llama.gguf", [MODELS / "adapter", "--base={}"]),
    "imatrix": ("imatrix/llama.gguf", [LLAMA, "--quant=q4_0", "--imatrix={}"]),
    "plain imatrix": ("imatrix/llama.dat", [LLAMA, "--quant=q4_0", "--imatrix={}"]),
    "set-file": ("llama/tokenizer_config.json", [LLAMA, "--set-file=note={}"]),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_input_is_guarded(kind):
    file, (source, *options) = INPUTS[kind]
    for name in ["in.gguf", "old-00001-of-00002.gguf"]:
        shutil.copy(MODELS / file, name)
    named = [option.format("in.gguf") for option in options]
    assert "in.gguf is an input" in refused(source, "-o", "in.gguf", *named)
    Path("link").symlink_to("old-00001-of-00002.gguf")
    if not IS_WINDOWS:
        swept = [option.format("link") for option in options]
        assert query("convert", source, "-o", "old.gguf", "-f", *swept)["removed"] == []


def test_an_adapter_is_guarded():
    shutil.copytree(MODELS / "adapter", "lora")
    weights = "lora/adapter_model.safetensors"
    assert "an adapter" in refused(LLAMA, "--lora=lora", "-o", "lora")
    assert weights in refused(LLAMA, "--lora=lora", "-o", weights)


def test_a_value_from_a_file_is_not_swept_out_of_a_folder():
    run("convert", LLAMA, "-o", "out")
    Path("out/chat_template.jinja").write_text("mine")
    assert "is an input" in refused(LLAMA, "-o", "out", "--set-file=note=out/chat_template.jinja")


def test_types_can_come_from_the_output_that_is_replaced():
    run("convert", LLAMA, "-o", "out.gguf", "--quant=q4_0")
    result = query("convert", LLAMA, "-o", "out.gguf", "--types-from=out.gguf", "-f")
    assert result["replaced"] == ["out.gguf"]


@with_links
@pytest.mark.parametrize("is_there", [True, False], ids=["a folder", "a folder to be"])
def test_two_outputs_do_not_meet_through_a_link(is_there):
    if is_there:
        Path("q4_0").mkdir()
    Path("q8_0").symlink_to("q4_0")
    assert "are one file" in refused(LLAMA, "-o", "{quant}/m.gguf", "--quant=q4_0,q8_0")


@with_links
def test_a_plans_files_and_shares_do_not_meet_through_a_link():
    Path("out/a").mkdir(parents=True)
    Path("out/b").symlink_to("a")
    before = contents()
    split = ["split", "m", "--node=a=1MB", "--node=b=1MB", "-o", "out", "-f"]
    plan = ["plan", "m", "--node=a=1MB", "--device-map=out/a/x", "--topology=out/b/x", "-f"]
    for command in [split, plan]:
        assert "are one file" in failure(*command, status=2) and contents() == before


@pytest.mark.skipif(IS_WINDOWS, reason="the limit would be Wine's")
def test_the_shards_of_several_mixes_are_not_all_held_open():
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    command = ["convert", "m", "--container-only", "--max-shard-size=1", "-o"]
    result = query(*command, "{quant}.gguf", "--quant=q4_0,q8_0", preexec_fn=limit_open_files)
    assert len(result["files"]) > 80
    Path("alone").mkdir()
    for file in query(*command, "alone/q8_0.gguf", "--quant=q8_0")["files"]:
        assert Path(file["path"]).read_bytes() == Path(Path(file["path"]).name).read_bytes()


def test_an_array_of_someone_elses_takes_force():
    np.save("mine.npy", np.arange(4))
    assert "--force" in failure(*WRITERS["get"], "mine.npy", status=2)
    assert np.load("mine.npy").tolist() == [0, 1, 2, 3]
