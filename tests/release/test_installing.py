"""The package, installed as users would, in clean environments outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

from peers import hub
from peers.llama_cpp import tool
from support import ROOT

CHECK = """
import sys, weightmap
tensor = weightmap.open(sys.argv[1])["model.norm.weight"].numpy()
assert (tensor.dtype.name, tensor.shape) == ("bfloat16", (32,))
"""


def wheel():
    (file,) = (ROOT / "build-dist" / "manylinux").glob("*.whl")
    return file


def test_the_wheel_is_one_for_every_later_python_and_linux():
    assert re.search(r"-cp311-abi3-manylinux_2_\d+_", wheel().name)
    names = zipfile.ZipFile(wheel()).namelist()
    assert {"weightmap/_core.abi3.so", "weightmap/_core.pyi", "weightmap/py.typed"} < set(names)
    assert not [name for name in names if ".libs/" in name and not name.endswith("/")]


def test_the_wheel_converts_a_model_with_no_compiler(tmp_path):
    def call(*command):
        environment = os.environ | {"PATH": str(tmp_path / "env/bin")}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    call(sys.executable, "-m", "venv", "env")
    call("pip", "install", "-q", "--only-binary=:all:", wheel())
    call("python", "-c", CHECK, ROOT / "examples" / "tiny-moe")
    call("weightmap", "convert", hub.fetch(hub.SMOLLM), "-o", "m.gguf", "--quant=q4_k_m")
    greedy = ["-p", "The capital of France is", "-n", 2, "--temp", 0, "-no-cnv", "-c", 64]
    assert b"Paris" in tool("completion", "-m", tmp_path / "m.gguf", *greedy).stdout


def test_an_install_from_git_works(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    call(sys.executable, "-m", "venv", "env")
    # The wheel has been through the optimiser, which takes most of the time.
    call("env/bin/pip", "install", "-Ccmake.build-type=None", f"git+{ROOT.as_uri()}")
    call("env/bin/python", "-c", CHECK, ROOT / "examples" / "tiny-moe")
    assert b"safetensors" in call("env/bin/weightmap", "info", ROOT / "examples" / "tiny-moe")
