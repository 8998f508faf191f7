"""Checkpoints that torch and DeepSpeed save from four ranks read as those libraries join them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import weightmap
from peers.equal import assert_reads_equal
from safetensors.torch import save_file
from support import ROOT, codes, failure, names, query, refusal, run

CASES = """
    dcp-toy dcp-nested dcp-hybrid dcp-both dcp-placed dcp-llama dcp-titan dcp-recipe alone safe hub
    ranks-toy ranks-nested ranks-hybrid ranks-both ranks-placed ranks-llama ranks-strided
    ranks-turned ranks-first ranks-first-mesh zero-1 zero-2 zero-3 zero-llama hub-llama
""".split()  # noqa: SIM905


def flatten(value, path=()):
    if isinstance(value, torch.Tensor):
        yield ".".join(path), value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from flatten(item, (*path, str(key)))


def answer(folder, case):
    want = dict(flatten(torch.load(folder / f"{case}.pt", weights_only=False)))
    if case in ["safe", "ranks-nested"]:
        # These hold the optimizer too, whose state torch joins only from another form.
        return answer(folder, "dcp-nested") | want
    if case == "zero-1":
        # In this stage zero_to_fp32.py forgets frozen weights.
        return answer(folder, "module-zero-1") | want
    return want


def check_slices(source, want):
    model = weightmap.open(source)
    for name, tensor in want.items():
        if tensor.dtype == torch.float32 and tensor.ndim:
            for index in [slice(1, None, 3), (..., slice(None, None, -2))]:
                assert (model[name][index] == tensor.detach().numpy()[index]).all(), name


def check_gguf(folder, case, want):
    """It is the GGUF of the weights that the library gives, whatever else was saved with them."""
    plain = folder / f"plain-{case}"
    for place in [plain, folder / case]:
        ignored = shutil.ignore_patterns("*.safetensors")
        shutil.copytree(ROOT / "tests/models/llama", place, ignore=ignored, dirs_exist_ok=True)
        config = (place / "config.json").read_text()
        (place / "config.json").write_text(config.replace('_size": 8', '_size": 37'))
    weights = {name.removeprefix("app.model."): tensor.clone() for name, tensor in want.items()}
    save_file({k: v for k, v in weights.items() if "optim" not in k}, plain / "model.safetensors")
    for place in [plain, folder / case]:
        run("convert", place, "-o", f"{place}.gguf")
    got, right = (query("hash", f"{place}.gguf")["tensors"] for place in [folder / case, plain])
    assert all(tensor in right for tensor in got)
    assert {*names(f"{plain}.gguf")} - {t["name"] for t in got} <= {"output.weight"}
    assert len(query("layers", folder / case)["layers"]) == 1


def configure(folder):
    """The files of HuggingFaceStorageWriter need a config to show that they are all there."""
    (folder / "hub/config.json").write_text('{"vocab_size": 13, "hidden_size": 3}')
    config = (ROOT / "tests/models/llama/config.json").read_text()
    (folder / "hub-llama/config.json").write_text(config.replace('_size": 8', '_size": 37'))


def check_mixed_steps(first, second, files, into):
    assert query("verify", shutil.copytree(first, into))["ok"]
    for file in second.glob(files):
        shutil.copy(file, into)
    refusal("mixed-steps", "ls", into)


def check_steps(folder):
    for kind, files in [("hybrid", "*_rank_3.pt"), ("alone", "__3*")]:
        check_mixed_steps(folder / f"{kind}-1", folder / f"{kind}-2", files, folder / f"mix-{kind}")
    for case in ["zero-2", "zero-3"]:
        first, later = folder / case, folder / f"later-{case}"
        steps = first / "global_step1", later / "global_step2"
        check_mixed_steps(*steps, "bf16_*_rank_3_*", folder / f"mix-{case}")
        for place in [first, later]:
            shutil.copy(folder / f"module-{case}/pytorch_model.bin", place)
        assert not codes(query("ls", first), "warning")
        refusal("newer-checkpoint", "ls", later)
    assert len(list(folder.glob("hub-llama/*-00002-of-*"))) == 1
    for file in folder.glob("hub-llama/shard-00004-model-00001-*"):
        file.unlink()
    assert "should have" in failure("ls", folder / "hub-llama")


# One test, so that a parallel run trains once.
def test_joined_as_the_libraries_join(tmp_path):
    subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("trainers.py"), "."],
        env=os.environ | {"PYTHONPATH": str(Path(sys.prefix) / "trainers")},
        cwd=tmp_path,
        check=True,
        timeout=600,
    )
    configure(tmp_path)
    for case in CASES:
        want = answer(tmp_path, case)
        assert_reads_equal(tmp_path / case, want)
        check_slices(tmp_path / case, want)
    for case in ["dcp-llama", "dcp-titan", "dcp-recipe", "ranks-llama", "zero-llama"]:
        check_gguf(tmp_path, case, answer(tmp_path, case))
    assert "Partial" in failure("ls", tmp_path / "partial")
    check_steps(tmp_path)
