"""The files beside remote weights, in a folder output."""

import json
import os

import pytest
from support import codes, query, raw, said, write_vectors


def write_model(folder):
    write_vectors(folder / "model.safetensors", {"t": b"1"})
    (folder / "modules.json").write_text(json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text("{}")


def test_a_server_without_listings_is_asked_for_the_usual_names(web, tmp_path):
    write_model(tmp_path)
    result = query("convert", f"{web.url}/", "-o", tmp_path / "out")
    assert (tmp_path / "out/1_Pooling/config.json").read_text() == "{}"
    assert "file-not-copied" in codes(result)


def test_a_repository_is_accounted_for(hub, tmp_path):
    write_model(tmp_path)
    (tmp_path / "lexicon.dat").write_text("a")
    result = query("convert", "hf://owner/name", "-o", tmp_path / "out")
    assert (tmp_path / "out/1_Pooling/config.json").read_text() == "{}"
    assert "lexicon.dat" in said(result, "file-not-copied")


def test_a_marker_tells_a_folder_on_a_server_without_listings(web, tmp_path):
    (tmp_path / "data.pkl").write_bytes(b"\x80\2}.")
    assert query("info", f"{web.url}/")["format"] == "pytorch"


@pytest.mark.parametrize("kind", ["web", "bucket", "hub"])
def test_a_pipeline(request, tmp_path, kind):
    server = request.getfixturevalue(kind)
    index = {"scheduler": ["diffusers", "DDIMScheduler"], "unet": ["net", "Net"]}
    files = ["model_index.json", "scheduler/scheduler_config.json", "unet/net.py"]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(index))
    write_vectors(tmp_path / "unet/diffusion_pytorch_model.safetensors", {"w": b"1"})
    address = "hf://owner/name" if kind == "hub" else f"{server.address}/"
    query("convert", address, "-o", tmp_path / "out")
    assert all(json.loads((tmp_path / "out" / name).read_text()) == index for name in files)
    assert raw(tmp_path / "out", "unet.w") == b"1"
    if kind == "hub":
        os.environ["HF_TOKEN"] = "hf_stale"
        assert "credentials" in codes(query("ls", address, "--root=unet"))
