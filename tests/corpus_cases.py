"""The corpus, and the check that the program gives a case's stated answers."""

import hashlib
import json
import re

import numpy as np
from support import ROOT, failure, query, run

CORPUS = ROOT / "tests" / "corpus"
CASES = {
    path.parent.relative_to(CORPUS).as_posix(): json.loads(path.read_bytes())
    for path in sorted(CORPUS.glob("*/*/case.json"))
}
# Finding their files takes a listing of the folder.
NEED_A_LISTING = {f"safetensors/{name}" for name in ["macos-companion", "no-index", "stale-index"]}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:32]


def check_case(name, base=None):
    """`base` is the address of the case's folder, if that is remote."""
    case, folder = CASES[name], CORPUS / name
    location = f"{base}/{case['open']}".removesuffix("/.") if base else case["open"]
    source = [location, *case.get("args", [])]
    if "error" in case:
        message = failure("ls", *source, cwd=folder).replace(name, "")
        assert re.search(case["error"], message, re.IGNORECASE)
        return

    listing = query("ls", *source, cwd=folder)
    assert {t["name"]: t["shape"] for t in listing["tensors"]} == {
        key: want["shape"] for key, want in case["tensors"].items()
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
            stored = (folder / tensor["file"].split("/")[-1]).read_bytes()[tensor["offset"] :]
            assert digest(stored[: tensor["size_bytes"]]) == want["raw"]
        if "f32" in want:
            values = np.frombuffer(run(*get, "--dtype=f32", cwd=folder).stdout, "<f4")
            assert digest((values + np.float32(0)).tobytes()) == want["f32"]
    if "layers" in case:
        layers = query("layers", *source, cwd=folder)["layers"]
        assert {layer["name"]: layer["total_bytes"] for layer in layers} == case["layers"]
