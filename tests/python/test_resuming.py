"""A calibration that is killed or cancelled goes on from its last finished layer."""

import logging
import shutil
import time

import numpy as np
import pytest
import weightmap
from killing import kill_at
from support import ROOT, codes, said

MODEL = ROOT / "examples/tiny-llama"
OPTIONS = {"quant": "q4_0,q5_0,q8_0", "tokens": 256, "max_shard_size": "100kB"}


def calibrate(folder, source=MODEL, **changes):
    model = weightmap.open(source)
    return model.convert(folder / "{quant}.gguf", calibrate=True, **OPTIONS | changes)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return calibrate(folder), contents(folder)


@pytest.mark.parametrize(("stage", "done"), [("layer 2", 1), ("the head", 2), ("measuring", 2)])
def test_the_same_command_gives_the_same_bytes(stage, done, undisturbed, tmp_path):
    kill_at(stage, MODEL, tmp_path / "{quant}.gguf", **OPTIONS)
    assert not list(tmp_path.glob("*.gguf"))
    steps = []
    result = calibrate(tmp_path, progress=lambda *at: steps.append(at))
    assert f"{done} of the 2 layers" in said(result, "resumed")
    assert contents(tmp_path) == undisturbed[1] and steps[-1][0] == steps[-1][1]
    for ours, theirs in zip(
        *(each["calibration"]["models"] for each in (result, undisturbed[0])), strict=True
    ):
        assert ours["kl_divergence"] == theirs["kl_divergence"]


def test_cancelling_keeps_the_work_too(undisturbed, tmp_path, caplog):
    def cancel_in_the_second_layer(done, total):
        if "layer 2 of 2" in caplog.messages:
            raise KeyboardInterrupt

    def outwait_throttling(record):
        time.sleep(0.06)
        return True

    caplog.set_level(logging.INFO, "weightmap")
    with caplog.filtering(outwait_throttling), pytest.raises(KeyboardInterrupt):
        calibrate(tmp_path, progress=cancel_in_the_second_layer)
    assert "256 tokens" in caplog.messages[0]
    assert "resumed" in codes(calibrate(tmp_path))
    assert contents(tmp_path) == undisturbed[1]


@pytest.mark.parametrize("damage", ["state", "output", "options"])
def test_other_work_is_not_taken_up_or_left(damage, undisturbed, tmp_path):
    changes = {"tokens": 512} if damage == "options" else {}
    kill_at("the head", MODEL, tmp_path / "{quant}.gguf", **OPTIONS | changes)
    *outputs, state = sorted(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    if damage == "state":
        state.write_bytes(state.read_bytes()[:-4] + b"flaw")
    if damage == "output":
        outputs[-1].unlink()
    assert "resumed" not in codes(calibrate(tmp_path))
    assert contents(tmp_path) == undisturbed[1]


def test_a_changed_source_is_not_mixed_with_the_old(tmp_path):
    source = shutil.copytree(MODEL, tmp_path / "model")
    kill_at("the head", source, tmp_path / "again/{quant}.gguf", **OPTIONS)
    with open(source / "model.safetensors", "r+b") as file:
        file.seek(weightmap.open(source)["model.layers.0.mlp.up_proj.weight"].offset + 1000)
        file.write(np.zeros(500, "u2").tobytes())
    assert "resumed" not in codes(calibrate(tmp_path / "again", source))
    calibrate(tmp_path / "fresh", source)
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")


def test_a_folder_for_another_runtime_too(tmp_path):
    options = {"target": "compressed-tensors", "quant": "w4a16", "tokens": 256}
    weightmap.open(MODEL).convert(tmp_path / "whole", calibrate=True, **options)
    kill_at("layer 2", MODEL, tmp_path / "killed", **options)
    result = weightmap.open(MODEL).convert(tmp_path / "killed", calibrate=True, **options)
    assert "resumed" in codes(result)
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")
