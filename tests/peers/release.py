"""The releases, built from this repository's history and kept beside the peers."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from support import ROOT

COMMITS = {
    "0.1": "d40a80afb53338f02e1364dd20ad4863f64db47a",
    "0.2": "b64f9d38519545beeb42d95000761b3ed1c1c3f1",
}
LATEST = "0.2"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-3000:]
    return done.stdout


def compile_all(folder):
    """The clients get no search path, so LD_LIBRARY_PATH picks the library that they run on."""
    run("cmake", "-S.", "-Bbuild", "-DCMAKE_BUILD_TYPE=None", cwd=folder)
    run("cmake", "--build", "build", "-j", os.cpu_count(), "--target=weightmap_shared", cwd=folder)
    clients = {
        "build/weightmap": ["cc", *folder.glob("cli/*.c")],
        "build/load_model": ["cc", "examples/load_model.c"],
        "build/write_model": ["cc", "examples/write_model.c"],
        "python/weightmap/_core.abi3.so": [
            *["cc", "-shared", "-fPIC", "-DPy_LIMITED_API=0x030B0000"],
            f"-I{sysconfig.get_path('include')}",
            *folder.glob("python/extension/*.c"),
        ],
    }
    for output, command in clients.items():
        run(
            *command,
            "-D_GNU_SOURCE",
            "-Iinclude",
            "-Lbuild",
            "-lweightmap",
            "-lm",
            "-o",
            output,
            cwd=folder,
        )


def build(version):
    """Gives the release's tree, with its library, its programs and its Python package built."""
    commit = COMMITS[version]
    kept = Path(sys.prefix).with_name(f"release-{commit[:12]}")
    if not kept.exists():
        found = subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True)
        assert found.returncode == 0, "the history lacks the release: git fetch --unshallow"
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            folder = Path(scratch, "release")
            folder.mkdir()
            run("tar", "x", input=run("git", "archive", commit, cwd=ROOT), cwd=folder)
            compile_all(folder)
            if not kept.exists():
                folder.rename(kept)
    return kept
