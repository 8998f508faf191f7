"""The names in an output folder are those that its config.json calls for."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, codes, names, query, refusal, run, said

LLAMA, MOE = ROOT / "tests/models/llama", ROOT / "examples/tiny-moe"
WEIGHTS = load_file(LLAMA / "model.safetensors")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rename, **settings):
    folder = shutil.copytree(LLAMA, "m")
    save_file({rename(name): value for name, value in WEIGHTS.items()}, "m/model.safetensors")
    config = json.loads((LLAMA / "config.json").read_text()) | settings
    with open("m/config.json", "w") as file:
        json.dump(config, file)
    return ["convert", folder, "-o", "out"]


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"module.{name}",
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace("self_attn", "_checkpoint_wrapped_module.self_attn"),
        lambda name: name.replace("mlp", "_fsdp_wrapped_module.mlp"),
    ],
)
@pytest.mark.parametrize("kind", ["llama", "unheard_of"])
def test_what_training_adds_is_taken_off(rename, kind):
    result = query(*save(rename, model_type=kind))
    assert names("out") == names(LLAMA) and codes(result) == ["renamed"]


@pytest.mark.parametrize("key", ["state_dict", "model", "app.model", "base_model.model"])
def test_a_trainers_key_is_refused_with_the_root_that_works(key):
    command = save(lambda name: f"{key}.{name}")
    assert f"--root {key}." in refusal("names-mismatch", *command)
    assert codes(query(*command, "--root", key)) == [] and names("out") == names(LLAMA)


def test_another_trainers_names_are_refused():
    command = save(lambda name: name.replace("self_attn", "attn"))
    message = refusal("names-mismatch", *command)
    assert "self_attn.q_proj.weight" in message and ".attn." in message
    assert codes(query(*command, "--allow=names-mismatch"), "warning") == ["names-mismatch"]
    assert codes(query(*command, "-f", "--rename=.attn.=.self_attn.")) == []
    run("convert", "m", "-o", "out.safetensors")


def test_a_renaming_is_checked_too():
    refusal("names-mismatch", "convert", LLAMA, "-o", "out", "--rename=up_proj=w3")


def test_a_model_with_its_own_code_has_its_own_names():
    command = save(lambda name: name.replace("self_attn", "attn"), auto_map={"AutoModel": "m.M"})
    assert codes(query(*command)) == []


def test_a_model_without_its_class_is_whole():
    assert codes(query(*save(lambda name: name.removeprefix("model.")))) == []


def test_a_part_is_said_to_be_one():
    result = query("convert", LLAMA, "-o", "out", "--drop=*.up_proj.*")
    assert "up_proj" in said(result, "partial-output")


def test_mlxs_experts_are_written_one_by_one():
    run("convert", MOE, "-o", "m", "--dtype=f32")
    plain = load_file("m/model.safetensors")
    stacked = {name: value for name, value in plain.items() if ".experts." not in name}
    meanings = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
    for name in [name for name in plain if ".experts.0." in name]:
        block, projection = name.removesuffix(".weight").split(".experts.0.")
        experts = [f"{block}.experts.{i}.{projection}.weight" for i in range(64)]
        stack = np.stack([plain[expert] for expert in experts if expert in plain])
        stacked[f"{block}.switch_mlp.{meanings.get(projection, projection)}.weight"] = stack
    save_file(stacked, "m/model.safetensors", {"format": "mlx"})
    result = query("convert", "m", "-o", "out")
    np.testing.assert_equal(load_file("out/model.safetensors"), plain)
    assert codes(result) == ["renamed"]
