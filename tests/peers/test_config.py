"""Configs against AutoConfig, and an engine on the standard view against transformers."""

import json
import subprocess

import numpy as np
import pytest
import torch
import transformers
from peers.families import FAMILIES, TOKENS, distance, save_family
from peers.hub import GPT2, fetch
from support import ROOT, query, run, write_vectors

TYPES = sorted({name.split("+")[0] for name in FAMILIES})
WRAPPERS = {name.split("+")[0] for name, row in FAMILIES.items() if row.has_towers}


@pytest.mark.parametrize("kind", TYPES)
def test_the_defaults_are_transformers(kind, tmp_path):
    write_vectors(tmp_path / "model.safetensors", {"t": b"1"})
    inner = {"text_config": {"use_cache": True}} if kind in WRAPPERS else {}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind} | inner))
    ours = query("info", tmp_path)["config"]
    theirs = transformers.AutoConfig.from_pretrained(tmp_path)
    known = json.loads(theirs.get_text_config().to_json_string(use_diff=False))
    if inner and hasattr(theirs, "tie_word_embeddings"):
        known["tie_word_embeddings"] = theirs.tie_word_embeddings
    if known.get("use_sliding_window") is False:
        known["sliding_window"] = None
    # A null there is worked out when the model is built.
    shared = [name for name in ours if known.get(name) is not None and name != "model_type"]
    assert len(shared) > 5
    for name in shared:
        if name == "rope_parameters":
            assert ours[name]["rope_theta"] == known[name].get("main", known[name])["rope_theta"]
        elif kind == "qwen4_exp_text" and name == "layer_types":
            assert ours[name] == [each.replace("indexed", "full") for each in known[name]]
        else:
            assert known[name] in (ours[name], [ours[name]] * ours["num_hidden_layers"]), name


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    return pytest.approx(value)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_standard_view_is_the_ggufs(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    run("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    # The view keeps the towers, which the GGUF leaves out.
    towers = ["--drop=*vis[iu]*", "--drop=*connector*", "--drop=*projector*"]
    if FAMILIES[name].has_towers:
        run("convert", folder, "-o", tmp_path / "text", *towers)
        folder = tmp_path / "text"
    found = query("diff", folder, tmp_path / "m.gguf", "--standard")
    assert found["equal"] and not found["mapped"]
    ours, theirs = (
        query("info", source, "--standard")["config"] for source in [folder, tmp_path / "m.gguf"]
    )
    for key, value in ours.items():
        assert theirs[key] == roughly(value), key


def stage(source, first, last, given):
    command = [ROOT / "build/examples/gpt2_layers", source, str(first), str(last)]
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("is_real", [False, True])
def test_the_example_gives_gpt2s_hidden_states(is_real, tmp_path):
    folder = fetch(GPT2) if is_real else save_family("gpt2", tmp_path / "model")
    run("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    model = transformers.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        states = model(torch.tensor([TOKENS[:9]]), output_hidden_states=True).hidden_states
    for source in [folder, tmp_path / "m.gguf"]:
        middle = stage(source, 0, 1, " ".join(map(str, TOKENS[:9])))
        end = stage(source, 2, model.config.n_layer - 1, middle)
        for printed, want in [(middle, states[2]), (end, states[-1])]:
            assert distance(np.loadtxt(printed.splitlines()), want[0].numpy()) < 1e-4
