"""The package, installed as users would, in clean environments outside the checkout."""

import subprocess
import sys
import zipfile

import pytest
from support import ROOT

CHECK = """
import sys, weightmap
tensor = weightmap.open(sys.argv[1])["model.norm.weight"].numpy()
assert (tensor.dtype.name, tensor.shape) == ("bfloat16", (32,))
"""


def wheel():
    (file,) = (ROOT / "build-wheel" / "dist").glob("*.whl")
    return file


def test_the_wheel_is_one_for_every_later_python():
    assert "-cp311-abi3-" in wheel().name
    names = zipfile.ZipFile(wheel()).namelist()
    assert {"weightmap/_core.abi3.so", "weightmap/_core.pyi", "weightmap/py.typed"} < set(names)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_works(tmp_path, source):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    call(sys.executable, "-m", "venv", "env")
    call("env/bin/pip", "install", wheel() if source == "wheel" else f"git+{ROOT.as_uri()}")
    call("env/bin/python", "-c", CHECK, ROOT / "examples" / "tiny-moe")
    assert b"safetensors" in call("env/bin/weightmap", "info", ROOT / "examples" / "tiny-moe")
