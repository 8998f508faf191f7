"""Kills at random moments, and a file that shrinks while it is read."""

import os
import random
import subprocess
import time

import pytest
from support import IS_WINDOWS, PROGRAM, query, run, write_bytes_as, write_vectors


@pytest.mark.skipif(IS_WINDOWS, reason="a signal would reach Wine, not the program")
def test_a_kill_at_any_moment_leaves_the_old_output_or_the_new(tmp_path):
    source = write_bytes_as(
        tmp_path / "in", {f"t{i}": ("BF16", [1 << 20], b"\x01\x3f" * (1 << 20)) for i in range(8)}
    )
    output, rng = tmp_path / "out.safetensors", random.Random(0)
    command = ["convert", source, "-o", output, "--dtype=f32", "--force"]
    start = time.monotonic()
    run(*command)
    duration, new, outcomes = time.monotonic() - start, output.read_bytes(), set()
    for moment in [0, *(rng.uniform(0, 1.2) for _ in range(20))]:
        old = write_vectors(output, {"old": b"1"}).read_bytes()
        with subprocess.Popen([*PROGRAM, *command], stdout=subprocess.DEVNULL) as process:
            time.sleep(moment * duration)
            process.kill()
        outcomes.add({old: "old", new: "new"}.get(output.read_bytes()))
        # What a kill leaves behind is not taken for a model.
        assert len(query("info", tmp_path)["files"]) == 1
    assert outcomes <= {"old", "new"}


@pytest.mark.parametrize("args", [[], ["--dtype=f32"], ["--slice=::2"]])
def test_a_file_that_shrinks_while_it_is_read(tmp_path, args):
    model = write_bytes_as(tmp_path / "m", {"t": ("F16", [32 << 20], b"\0\x3c" * (32 << 20))})
    command = [*PROGRAM, "get", model, "t", "--raw", "--threads=2", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # The program now waits for the pipe, with most of the file still to read.
        first = process.stdout.read(4)
        os.truncate(model, 40 << 20)
        rest, message = process.stdout.read(), process.stderr.read()
    assert process.returncode == 4 and b"changed after it was opened" in message
    assert rest == first * (len(rest) // 4)
