"""--dequantize gives what the library that packed a checkpoint gets from it.

PACKER_SEED and PACKER_CASES choose other cases, and more.
"""

import os
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from peers import libllama, tiny
from safetensors.numpy import load_file
from support import query, run, said

SEED = os.environ.get("PACKER_SEED", "0")
CASES = int(os.environ.get("PACKER_CASES", "10"))
PACKERS = [
    "gptqmodel_integers",
    "gptqmodel_fp8",
    "auto_round",
    "auto_round_fp8",
    "compressed_tensors",
    "transformers_fp8",
    "modelopt",
    "compressed_integers",
    "compressed_fp4",
    "auto_round_fp4",
    "modelopt_fp4_and_int8",
    "modelopt_as_it_runs",
    "bitsandbytes_int8",
    "mlx",
    "torchao",
]
WHOLE = ["w8a8", "w4a16", "nvfp4", "bitsandbytes", "mlx", "mlx_experts"]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    settings = {
        "PYTHONPATH": str(Path(sys.prefix) / "packers"),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
    }
    script = Path(__file__).with_name("packers.py")
    subprocess.run(
        [sys.executable, "-P", script, folder, SEED, str(CASES)],
        env=os.environ | settings,
        cwd=folder,
        check=True,
    )
    return folder


# One test, so that a parallel run imports the packers once.
def test_values_equal_the_packers_own(packed, tmp_path):
    for packer in PACKERS:
        for number in range(CASES):
            check(packed / packer / str(number), tmp_path / "plain.safetensors")
    for kind in WHOLE:
        check_logits(packed / "whole" / kind)
    check_repacking(packed / "whole" / "w4a16")
    for kind in WHOLE:
        check_folder(packed / "whole" / kind, tmp_path / kind)


def check(model, output):
    assert query("ls", model, "--dequantize")["warnings"] == []
    run("convert", model, "--dequantize", "--dtype=f32", "-o", output, "--force")
    got = load_file(output)
    assert query("meta", output)["metadata"].keys() == {"format"}, model
    for name, want in np.load(model.with_suffix(".npz")).items():
        if model.parent.name == "compressed_fp4":
            # It decodes to nothing wider.
            got[name] = got[name].astype(ml_dtypes.bfloat16).astype("f4")
        if model.parent.name == "modelopt_as_it_runs":
            # That divides where the export multiplies, so a rare tie rounds the other way.
            assert np.isclose(got[name], want, rtol=1e-6, atol=0).mean() > 0.9995, (name, model)
        else:
            np.testing.assert_array_equal(got[name], want, f"{name} of {model}")
    assert all(name.endswith((".weight", ".bias")) for name in got)
    assert query("info", model)["parameter_count"] == sum(value.size for value in got.values())


def logit_error(model, quant, *options):
    file = model.with_suffix(f".{quant}.gguf")
    result = query("convert", model, "--quant", quant, "-o", file, *options)
    want = np.load(model.with_suffix(".npy"))
    got = libllama.examine(file, tokens=list(range(1, 600, 25))).outputs
    return np.linalg.norm(got - want) / np.linalg.norm(want), result


def check_logits(model):
    (model / "tokenizer.model").write_bytes(tiny.sentencepiece_model())
    (model / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    error, result = logit_error(model, "f32")
    # compressed-tensors rounds this one's weights to F16, as its scales are.
    assert error < (0.005 if model.name == "w4a16" else 0.0001) and result["warnings"] == [], model


def check_folder(model, output):
    assert query("convert", model, "--dequantize", "--dtype=f32", "-o", output)["warnings"] == []
    assert "quantization" not in (output / "config.json").read_text()
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        output, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], model
    got, want = loaded(torch.arange(1, 600, 25)[None]).logits[0], np.load(model.with_suffix(".npy"))
    assert np.linalg.norm(got.detach().numpy() - want) < 0.005 * np.linalg.norm(want), model


def check_repacking(model):
    unquantised = [f"--tensor-type={name}.weight=f32" for name in ["token_embd", "output"]]
    error, result = logit_error(model, "q4_0", *unquantised)
    # llama.cpp rounds the inputs of each product to 8 bits.
    assert error < 0.05 and "in 14 of" in said(result, "repacked")
    plain = gguf.GGUFReader(model.with_suffix(".f32.gguf"))
    floats = {tensor.name: tensor.data for tensor in plain.tensors}
    for tensor in gguf.GGUFReader(model.with_suffix(".q4_0.gguf")).tensors:
        if tensor.name.startswith("blk."):
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            np.testing.assert_array_equal(values, floats[tensor.name], tensor.name)
