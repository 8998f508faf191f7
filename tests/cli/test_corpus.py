"""The program gives each corpus case's stated answers."""

import hashlib
import json
import re

import numpy as np
import pytest
from support import ROOT, failure, query, run

CORPUS = ROOT / "tests" / "corpus"
CASES = sorted(path.parent for path in CORPUS.glob("*/*/case.json"))


def digest(data):
    return hashlib.sha256(data).hexdigest()[:32]


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_case(folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    source = [case["open"], *case.get("args", [])]
    if "error" in case:
        assert re.search(case["error"], failure("ls", *source, cwd=folder), re.IGNORECASE)
        return

    listing = query("ls", *source, cwd=folder)
    assert {t["name"]: t["shape"] for t in listing["tensors"]} == {
        name: want["shape"] for name, want in case["tensors"].items()
    }
    if case.get("warns"):
        assert listing["warnings"]
        assert "--strict" in failure("ls", *source, "--strict", cwd=folder)
    for tensor in listing["tensors"]:
        want = case["tensors"][tensor["name"]]
        get = ["get", *source, tensor["name"], "--raw"]
        assert tensor["dtype"] == want.get("dtype", tensor["dtype"])
        if "raw" in want:
            assert digest(run(*get, cwd=folder).stdout) == want["raw"]
        if "raw" in want and tensor["offset"] is not None:
            stored = (folder / tensor["file"]).read_bytes()[tensor["offset"] :]
            assert digest(stored[: tensor["size_bytes"]]) == want["raw"]
        if "f32" in want:
            values = np.frombuffer(run(*get, "--dtype=f32", cwd=folder).stdout, "<f4")
            assert digest((values + np.float32(0)).tobytes()) == want["f32"]
    if "layers" in case:
        layers = query("layers", *source, cwd=folder)["layers"]
        assert {layer["name"]: layer["total_bytes"] for layer in layers} == case["layers"]
