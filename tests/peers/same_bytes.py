"""Holds two builds against each other, for a change that should alter no output.

Usage, with tests on PYTHONPATH: python -m peers.same_bytes BEFORE AFTER
Each converts a small model of every family in each of its forms, to GGUF and back, and with its
projector. Exit statuses, diagnostics' codes and the bytes of every file must be the same.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from peers.families import FAMILIES, save_family
from peers.projectors import PROJECTORS

ROUTES = [
    ["model", "-o", "out/plain.gguf"],
    ["model", "-o", "out/{quant}.gguf", "--quant=f32,q4_k_m", "--imatrix=none"],
    ["model", "-o", "out/guided.gguf", "--quant=iq4_nl", "--imatrix=estimate"],
    ["model", "-o", "out/short.gguf", "--layers=0-1"],
    ["model", "-o", "out/folder", "--dtype=bf16", "--max-shard-size=1MB"],
    ["out/plain.gguf", "-o", "out/back", "--target=transformers"],
]
WITH_PROJECTOR = ["model", "-o", "out/text.gguf", "--mmproj=out/projector.gguf"]


def record(program, folder, routes):
    found = {}
    for route in routes:
        done = subprocess.run(
            [program, "convert", *route, "--json"], cwd=folder, capture_output=True
        )
        said = json.loads(done.stdout)["diagnostics"] if done.stdout else []
        found[" ".join(route)] = done.returncode, [each["code"] for each in said]
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    assert files, found
    found |= {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).digest() for path in files
    }
    shutil.rmtree(folder / "out")
    return found


def models(folder):
    """Leaves each in folder/model in turn."""
    for name, family in FAMILIES.items():
        save_family(name, folder / "model")
        yield name, ROUTES
        if family.publish:
            family.publish(folder / "model")
            yield f"{name}, as published", ROUTES
        shutil.rmtree(folder / "model")
    for name, row in PROJECTORS.items():
        (folder / "model").mkdir()
        row.save(name, folder / "model")
        yield f"{name}, with its projector", [[*WITH_PROJECTOR, *row.options]]
        shutil.rmtree(folder / "model")


def main():
    programs = [Path(path).absolute() for path in sys.argv[1:]]
    compared = differing = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, routes in models(Path(folder)):
            before, after = (record(program, Path(folder), routes) for program in programs)
            for key in sorted(before.keys() | after.keys()):
                compared += 1
                if before.get(key) != after.get(key):
                    differing += 1
                    print(f"{name}: {key} differs")
    print(f"{differing} of {compared} results differ")
    return differing != 0


if __name__ == "__main__":
    sys.exit(main())
