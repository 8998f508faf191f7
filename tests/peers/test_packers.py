"""--dequantize gives what the library that packed a checkpoint gets from it.

PACKER_SEED and PACKER_CASES choose other cases, and more.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import query, run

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
]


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


def check(model, output):
    assert query("ls", model, "--dequantize")["warnings"] == []
    run("convert", model, "--dequantize", "--dtype=f32", "-o", output, "--force")
    got = load_file(output)
    for name, want in np.load(model.with_suffix(".npz")).items():
        np.testing.assert_array_equal(got[name], want, f"{name} of {model}")
    assert all(name.endswith((".weight", ".bias")) for name in got)
    assert query("info", model)["parameter_count"] == sum(value.size for value in got.values())
