"""The files beside the weights: which go into a folder, and which leave it."""

import json
import shutil

import pytest
from support import IS_WINDOWS, ROOT, codes, failure, query, refusal, run, said, write_vectors

LLAMA = ROOT / "tests" / "models" / "llama"
with_links = pytest.mark.skipif(IS_WINDOWS, reason="Wine hides symbolic links")


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "source")


@with_links
@pytest.mark.parametrize("output", ["out", "out.gguf"])
@pytest.mark.parametrize("name", ["tokenizer_config.json", "config.json", "chat_template.jinja"])
def test_a_broken_link_is_not_an_absent_file(source, tmp_path, name, output):
    (source / name).unlink(missing_ok=True)
    (source / name).symlink_to("gone")
    message = failure("convert", "source", "-o", output, status=4, cwd=tmp_path)
    assert f" source/{name} is a link to a file that is not there" in message
    assert not (tmp_path / output).exists()


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def add(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


EXTRAS = {
    "chat_template.jinja": "{{ messages }}",
    "additional_chat_templates/tools.jinja": "{{ tools }}",
    "modules.json": json.dumps([{"path": p} for p in ["", "1_Pooling", "2_Dense", "3_Normalize"]]),
    "1_Pooling/config.json": "{}",
    "2_Dense/model.safetensors": "weights",
}


def test_each_file_is_copied_or_harmless_or_reported(source, tmp_path):
    code = {"modeling_mine.py": "pass"}
    wanted = files_in(add(source, EXTRAS | code))
    add(source, dict.fromkeys(["README.md", ".gitattributes", "onnx/model.onnx"], ""))
    add(source, dict.fromkeys(["lexicon.dat", "2_Dense/scale.txt"], ""))
    warning = said(query("convert", source, "-o", tmp_path / "out"), "file-not-copied")
    assert files_in(tmp_path / "out") == wanted
    assert "has lexicon.dat, 2_Dense/scale.txt, which" in warning.replace(" and ", ", ", 1)
    assert all((tmp_path / "out" / name).read_text() == text for name, text in EXTRAS.items())


def test_the_neighbours_of_a_lone_file_are_not_its_own(tmp_path):
    model = write_vectors(add(tmp_path, {"invoice.txt": ""}) / "m.safetensors", {"t": b"1"})
    assert query("convert", model, "-o", tmp_path / "out")["warnings"] == []


@pytest.mark.parametrize("stem", ["diffusion_pytorch_model", "adapter_model"])
def test_weights_keep_the_name_that_their_library_loads(source, tmp_path, stem):
    (source / "model.safetensors").rename(source / f"{stem}.safetensors")
    assert codes(query("convert", source, "-o", tmp_path / "out", "--max-shard-size=1GB")) == []
    assert files_in(tmp_path / "out") == files_in(source)
    command = ["convert", source, "-o", tmp_path / "sharded", "--max-shard-size=9kB"]
    if stem == "adapter_model":
        assert "PEFT" in refusal("will-not-load", *command)
    run(*command, "--allow=will-not-load")
    assert f"{stem}.safetensors.index.json" in files_in(tmp_path / "sharded")


def test_nothing_of_an_older_model_is_loaded_with_the_new(source, tmp_path):
    out = tmp_path / "out"
    run("convert", add(source, EXTRAS), "-o", out)
    add(out, {"notes.txt": "mine", "2_Dense/notes.txt": "mine"})
    assert "--force" in failure("convert", LLAMA, "-o", out, status=2)
    removed = query("convert", LLAMA, "-o", out, "-f")["removed"]
    assert sorted(removed) == sorted(f"{out}/{name}" for name in EXTRAS)
    assert files_in(out) == files_in(LLAMA) | {"notes.txt", "2_Dense/notes.txt"}
    assert not (out / "1_Pooling").exists()


def test_files_that_await_the_weights_stay(tmp_path):
    out = add(tmp_path / "out", {"chat_template.jinja": "mine"})
    assert "chat_template.jinja" in said(query("convert", LLAMA, "-o", out, "-f"), "files-stay")
    assert (out / "chat_template.jinja").read_text() == "mine"


def test_a_conversion_in_place_keeps_the_companions(source):
    before = files_in(add(source, EXTRAS))
    run("convert", source, "-o", source, "-f", "--dtype=f16")
    assert files_in(source) == before


@with_links
def test_nothing_is_removed_through_a_link(source, tmp_path):
    out = shutil.copytree(LLAMA, tmp_path / "out")
    (out / "additional_chat_templates").symlink_to(add(tmp_path / "shared", {"a.jinja": "mine"}))
    assert "link to another folder" in failure("convert", source, "-o", out, "-f", status=2)
    assert (tmp_path / "shared/a.jinja").exists()


def test_a_module_stays_inside_its_folder(source, tmp_path):
    add(source, {"modules.json": '[{"path": "../elsewhere"}]'})
    assert "../elsewhere" in failure("convert", source, "-o", tmp_path / "out")
