"""weightmap get: what a terminal is shown, and which files are replaced."""

import contextlib
import math
import os
import pty
import subprocess

import numpy as np
import pytest
from support import IS_WINDOWS, PROGRAM, failure, run, text, write_bytes_as


def zeros(folder, shape):
    return write_bytes_as(folder / "m.safetensors", {"t": ("U8", shape, bytes(math.prod(shape)))})


def on_terminal(*args):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([*PROGRAM, *args], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    return process.returncode, shown.decode()


@pytest.mark.skipif(IS_WINDOWS, reason="Wine puts a console of its own on a terminal")
@pytest.mark.parametrize(
    ("shape", "options", "status"),
    [([300, 300], [], 0), ([300, 300], ["--json"], 2), ([6] * 6, [], 2), ([9, 9], ["--json"], 0)],
)
def test_a_terminal_is_not_flooded(tmp_path, shape, options, status):
    file = zeros(tmp_path, shape)
    got, shown = on_terminal("get", file, "t", *options)
    assert got == status and len(shown) < 1000 and ("--slice" in shown) == bool(status)
    assert text("get", file, "t", *options).count("0") >= math.prod(shape)


def test_an_array_of_the_users_own_takes_force(tmp_path):
    mine = tmp_path / "mine.npy"
    np.save(mine, np.ones(3))
    command = ["get", zeros(tmp_path, [2]), "t", "-o", mine]
    assert "--force" in failure(*command, status=2) and np.load(mine).tolist() == [1, 1, 1]
    run(*command, "--force")
    assert np.load(mine).tolist() == [0, 0]
