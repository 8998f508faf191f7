"""ONNX files from onnx and from torch's exporter read as onnx reads them."""

import onnx
import pytest
import torch
from corpus_cases import CASES
from onnx import numpy_helper
from peers import onnx_models
from safetensors.numpy import load_file
from support import failure, query, run


def network():
    torch.manual_seed(0)
    layers = [torch.nn.Embedding(50, 32), torch.nn.Linear(32, 24), torch.nn.LayerNorm(24)]
    return torch.nn.Sequential(*layers).eval(), (torch.arange(6)[None],)


@pytest.mark.parametrize("name", onnx_models.CASES)
def test_the_corpus_has_onnxs_answers(tmp_path, name):
    assert onnx_models.write_case(name, tmp_path / name) == CASES[f"onnx/{name}"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("one_file", [None, True, False])
def test_torchs_export(tmp_path, one_file):
    path = tmp_path / "in/model.onnx"
    path.parent.mkdir()
    torch.onnx.export(*network(), path, dynamo=False)
    want = {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}
    if one_file is not None:
        options = {"all_tensors_to_one_file": one_file, "location": "weights.bin"}
        onnx.save(onnx.load(path), path, save_as_external_data=True, **options)
    assert query("convert", path.parent, "-o", tmp_path / "m.safetensors")["warnings"] == []
    got = load_file(tmp_path / "m.safetensors")
    assert len(want) == 5 and got.keys() == want.keys()
    assert all(got[name].tolist() == want[name].tolist() for name in want)


def test_a_pt2_is_refused_with_a_remedy_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, inputs = network()
    torch.export.save(torch.export.export(model, inputs), "m.pt2")
    exec(failure("ls", "m.pt2").split("in Python: ")[1], {"torch": torch, "PATH": "m.pt2"})
    run("convert", "model.pt", "-o", "m.safetensors")
    assert load_file("m.safetensors")["1.weight"].tolist() == model[1].weight.tolist()
