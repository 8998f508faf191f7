"""No key of an output describes what is no longer there."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, query, run

MODELS = ROOT / "tests/models"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keys_of(*conversion):
    run("convert", *conversion, "-f")
    return query("meta", conversion[2])["metadata"]


def about_types(keys):
    return {key for key in keys if "quantiz" in key or key == "general.file_type"}


def test_a_ggufs_keys_follow_its_types():
    guide = f"--imatrix={MODELS}/imatrix/llama.gguf"
    first = keys_of(MODELS / "llama", "-o", "q.gguf", "--quant=q4_0", guide)
    assert "quantize.imatrix.file" in first
    assert keys_of("q.gguf", "-o", "copy.gguf") == first
    assert about_types(keys_of("q.gguf", "-o", "f.gguf", "--quant=f16")) == {"general.file_type"}
    assert about_types(keys_of("q.gguf", "-o", "f.safetensors")) == set()
    again = keys_of("q.gguf", "-o", "r.gguf", "--quant=q8_0")
    assert about_types(again) == {"general.file_type", "general.quantization_version"}


def test_a_quantisers_keys_go_with_its_groups(tmp_path):
    scheme = {"quant_method": "compressed-tensors", "config_groups": {"all": {}}}
    header = {"format": "pt", "author": "me", "gptq_bits": "8", "modelspec.hash_sha256": "0x0"}
    header |= {"quantization_config": json.dumps(scheme), "_quantization_metadata": "{}"}
    weights = {"l.weight": np.ones([2, 4], "i1"), "l.weight_scale": np.ones([2, 1], "f4")}
    save_file(weights, "model.safetensors", header)
    config = {"quantization_config": scheme, "expert_dtype": "fp4", "_pre_quantization_dtype": "f"}
    config |= {"thinker": {"quantization_config": scheme, "width": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert keys_of(".", "-o", "copy") == header
    assert json.loads((tmp_path / "copy/config.json").read_text()) == config
    assert keys_of(".", "-o", "out", "--dequantize") == {"format": "pt", "author": "me"}
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"thinker": {"width": 4}}
