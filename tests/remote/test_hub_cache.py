"""huggingface_hub's cache, when the Hub is not asked or does not answer."""

import json
import os
import shutil

import pytest
from servers import Hub, Reply
from support import IS_WINDOWS, ROOT, codes, failure, query, run, said

REPO = "hf://owner/name"
LLAMA = ROOT / "tests/models/llama"


@pytest.fixture
def snapshot(home):
    # Wine sets USERPROFILE itself.
    if IS_WINDOWS:
        os.environ["XDG_CACHE_HOME"] = str(home / ".cache")
    own = home / ".cache/huggingface/hub/models--owner--name"
    (own / "refs").mkdir(parents=True)
    (own / "refs/main").write_text(Hub.FIRST)
    return shutil.copytree(LLAMA, own / "snapshots" / Hub.FIRST)


def list_files(snapshot, *absent):
    files = {name: {"size": 1, "blob_id": "0" * 40} for name in [*os.listdir(snapshot), *absent]}
    tree = snapshot.parent.with_name("trees") / f"{snapshot.name}.json"
    tree.parent.mkdir(exist_ok=True)
    tree.write_text(json.dumps({"format_version": 1, "files": files}))
    return tree


def test_transformers_offline(hub, snapshot):
    os.environ["TRANSFORMERS_OFFLINE"] = "1"
    assert not codes(query("ls", REPO)) and not hub.log
    assert "TRANSFORMERS_OFFLINE" in failure("ls", "hf://owner/other", status=4)
    os.environ["HF_HUB_OFFLINE"] = "0"
    shutil.copytree(LLAMA, hub.folder, dirs_exist_ok=True)
    assert not codes(query("ls", REPO)) and hub.log


@pytest.mark.parametrize(
    "path",
    [
        "$TOP/huggingface",
        "${TOP}/hugging$REST",
        "%TOP%/huggingface" if IS_WINDOWS else "~/.cache/huggingface",
    ],
)
def test_variables_in_hf_home(home, snapshot, path):
    os.environ.update(HF_HOME=path, TOP=str(home / ".cache"), REST="face", HF_HUB_OFFLINE="1")
    assert query("ls", REPO)["tensors"]


def test_a_hub_that_is_out_of_reach(snapshot):
    assert Hub.FIRST[:12] in said(query("ls", REPO), "cached-commit")
    assert not codes(query("ls", f"{REPO}@{Hub.FIRST}"))
    failure("ls", f"{REPO}@other", status=4)


def test_a_hub_that_is_down(hub, snapshot):
    assert "no revision" in failure("ls", f"{REPO}@other", status=4)
    hub.fault = lambda number, reply: Reply(503)
    assert "503" in said(query("ls", REPO), "cached-commit")


@pytest.mark.parametrize("output", ["m.gguf", "folder/"])
@pytest.mark.parametrize("absent", ["chat_template.jinja", "generation_config.json"])
def test_a_file_that_was_not_downloaded(snapshot, tmp_path, absent, output):
    os.environ["HF_HUB_OFFLINE"] = "1"
    list_files(snapshot, absent)
    for source in [REPO, snapshot]:
        message = failure("convert", source, "-o", f"{tmp_path}/{output}")
        assert f"hf download owner/name {absent} --revision {Hub.FIRST}" in message
    result = query("convert", REPO, "-o", f"{tmp_path}/{output}", "--partial")
    assert absent in said(result, "incomplete")


def test_files_that_the_model_can_do_without(snapshot, tmp_path):
    tree = list_files(snapshot, "README.md", "vocab.json", "pytorch_model.bin", "onnx/config.json")
    result = query("convert", snapshot, "-o", tmp_path / "m.gguf")
    assert said(result, "file-not-copied").endswith(": README.md")
    tree.write_text("{")
    run("convert", snapshot, "-o", tmp_path / "n.gguf")


def test_a_released_adapter_finds_its_base(hub, snapshot, tmp_path):
    os.environ["HF_HUB_OFFLINE"] = "1"
    adapter = shutil.copytree(ROOT / "tests/models/adapter", tmp_path / "poet")
    config = json.loads((adapter / "adapter_config.json").read_bytes())
    config["base_model_name_or_path"] = "owner/name"
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    run("release", adapter, "-o", tmp_path / "out", "--quant=f16")
    card = (tmp_path / "out/README.md").read_text("utf-8")
    assert 'base_model: "owner/name"\nbase_model_relation: finetune' in card and not hub.log
    assert f"weightmap release {REPO} --lora poet" in card
