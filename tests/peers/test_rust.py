"""The header, through bindgen."""

import re
import subprocess

import numpy as np
from support import ROOT, floats, query

MODEL = ROOT / "examples" / "tiny-moe"
# Those of the kinds of constant that the example has no use for.
TYPED = """
const _: (wm_level, wm_value_type, wm_merge_method) = (WM_LEVEL_NOTE, WM_VALUE_INT, WM_MERGE_TASK);
#[allow(dead_code)]
fn fill(options: &mut wm_plan_options) { options.flags = WM_PLAN_FILL; }
"""


def test_a_rust_program_lists_the_layers_with_no_casts(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    source = (ROOT / "examples" / "list_layers.rs").read_text()
    assert not re.search(r"\bas\b", source)
    (tmp_path / "main.rs").write_text(source + TYPED)
    call("bindgen", ROOT / "include" / "weightmap.h", "-o", "weightmap.rs")
    libraries = ["-L", ROOT / "build", "-l", "static=weightmap", "-l", "z"]
    call("rustc", "--edition=2021", "-Dwarnings", "main.rs", *libraries)
    rows = [line.split() for line in call("./main", MODEL).decode().splitlines()]
    for (name, size, value), layer in zip(rows, query("layers", MODEL)["layers"], strict=True):
        assert (name, int(size)) == (layer["name"], layer["total_bytes"])
        assert np.float32(value) == floats(MODEL, layer["tensors"][0]["name"])[-1]
