"""A link in a stranger's folder cannot bring a private file into an output."""

import shutil
from pathlib import Path

import pytest
from corpus_cases import CORPUS
from support import IS_WINDOWS, ROOT, codes, query, refusal, run, said

pytestmark = pytest.mark.skipif(IS_WINDOWS, reason="Wine hides symbolic links")
MODELS = ROOT / "tests" / "models"
SECRET = '{"password": "hunter2"}'


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(MODELS / "llama", "m")


def link(name, target, content=None):
    name, target = Path(name), Path(target).absolute()
    if content:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content)
    name.parent.mkdir(exist_ok=True)
    name.unlink(missing_ok=True)
    name.symlink_to(target)


def refused(*command):
    message = refusal("outside-link", *command)
    assert not list(Path().glob("out*"))
    return message


@pytest.mark.parametrize("output", ["out.gguf", "out"])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("chat_template.jinja", "home/.netrc"),
        ("chat_template.jinja", "home/chat_template.jinja"),
        ("chat_template.jinja", "home/blobs/0123abcd"),
        ("chat_template.jinja", "m/.git/config"),
        ("additional_chat_templates/tools.jinja", "home/key"),
        ("generation_config.json", "home/generation_config.json"),
    ],
)
def test_a_link_to_a_private_file_is_refused(name, target, output):
    link(f"m/{name}", target, SECRET)
    message = refused("convert", "m", "-o", output)
    assert name in message and target in message
    assert name in said(query("convert", "m", "-o", output, "--allow=outside-link"), "outside-link")


def test_the_model_can_still_be_looked_at_and_a_copy_is_the_remedy():
    link("m/chat_template.jinja", "home/notes", SECRET)
    assert codes(query("info", "m")) == []
    refused("split", "m", "--node=a=1GB", "-o", "out")
    Path("m/chat_template.jinja").unlink()
    shutil.copy("home/notes", "m/chat_template.jinja")
    assert codes(query("convert", "m", "-o", "out")) == []


def test_a_subfolder_that_is_a_link():
    shutil.copytree(MODELS / "pipeline", "pipe")
    Path(".docker").mkdir()
    Path(".docker/config.json").write_text(SECRET)
    shutil.rmtree("pipe/scheduler")
    link("pipe/scheduler", ".docker")
    assert ".docker/config.json" in refused("convert", "pipe", "-o", "out")


def test_an_adapters_folder_is_a_strangers_too():
    shutil.copytree(MODELS / "adapter", "lora")
    link("lora/chat_template.jinja", "home/key", SECRET)
    assert "home/key" in refused("convert", "m", "--lora=lora", "-o", "out.gguf")


def test_a_tokenizers_folder_is_too():
    shutil.copytree("m", "vocabulary")
    link("vocabulary/chat_template.jinja", "home/key", SECRET)
    assert "home/key" in refused("convert", "m", "--vocab-dir=vocabulary", "-o", "out.gguf")


def test_bare_bytes_do_not_pass_for_weights():
    shutil.copytree(CORPUS / "onnx/external", "graph")
    link("graph/weights.data", "home/key", SECRET * 1000)
    assert "home/key" in refused("convert", "graph/model.onnx", "-o", "out.safetensors")


PLACES = {
    "a repository's blobs": "cache/models--a--b/blobs/{number:02x}00",
    "the shared blobs": "cache/blobs/{number:02x}/{number:02x}00",
    "another model": "other/{name}",
    "a subfolder": "m/parts/{number}",
    "git-annex": "m/.git/annex/objects/{number}",
}


@pytest.mark.parametrize("place", PLACES)
def test_ordinary_links_are_followed(place):
    run("convert", "m", "-o", "plain.gguf")
    Path("cache/models--a--b/snapshots").mkdir(parents=True)
    for number, file in enumerate(sorted(Path("m").iterdir())):
        target = Path(PLACES[place].format(number=number, name=file.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        link(file, file.rename(target))
    assert codes(query("convert", "m", "-o", "out.gguf")) == []
    assert Path("out.gguf").read_bytes() == Path("plain.gguf").read_bytes()


def test_weights_and_the_folder_itself_may_lie_anywhere():
    Path("disk").mkdir()
    link("m/model.safetensors", Path("m/model.safetensors").rename("disk/sha256-0123"))
    link("alias", "m")
    assert codes(query("convert", "alias", "-o", "out")) == []


def test_a_folder_of_configs_is_a_models_too():
    link("m/config.json", "configs/config.json", Path("m/config.json").read_text())
    link("m/generation_config.json", "configs/generation_config.json", "{}")
    assert codes(query("convert", "m", "-o", "out")) == []


def test_a_quantisers_settings_mark_a_models_folder():
    link("m/hf_quant_config.json", "kept/hf_quant_config.json", "{}")
    run("convert", "m", "-o", "out")
    link("m/hf_quant_config.json", "home/keys.json", SECRET)
    assert "keys.json" in refusal("outside-link", "convert", "m", "-o", "again")
