"""The command line's contract: options, streams and exit statuses."""

import subprocess
import sys

import pytest
from support import IS_WINDOWS, PROGRAM, ROOT, failure, names, query, run, text, write_vectors

EXAMPLE = ROOT / "examples" / "tiny-moe"


def test_options_go_anywhere():
    want = text("ls", EXAMPLE, "--json", "--threads", "1")
    assert text("--threads", "1", "ls", "--json", EXAMPLE) == want
    assert text("ls", "--no-mmap", "--threads=3", "--json", "--", EXAMPLE) == want


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["nonsense"],
        ["ls"],
        ["info", "a", "b"],
        ["ls", EXAMPLE, "--all"],
        ["ls", EXAMPLE, "--threads"],
        ["ls", EXAMPLE, "--threads", "-1"],
        ["ls", EXAMPLE, "--json=yes"],
        ["get", EXAMPLE, "lm_head.weight", "--dtype", "f31"],
        ["get", EXAMPLE, "lm_head.weight", "--raw", "-o", "x.npy"],
    ],
)
def test_usage_errors(args):
    assert failure(*args, status=2).startswith("weightmap: ")


def test_every_command_has_help():
    commands = [line.split()[0] for line in text("--help").splitlines() if line.startswith("  ")]
    assert {"info", "ls", "layers", "meta", "get"} <= set(commands)
    for command in commands:
        assert f"Examples:\n  weightmap {command} " in text(command, "--help")


def test_globs_and_natural_order(tmp_path):
    model = write_vectors(
        tmp_path / "m.safetensors", dict.fromkeys(["h.10.w", "h.2.w", "h.2.b", "z"], b"1")
    )
    assert names(model) == ["h.2.b", "h.2.w", "h.10.w", "z"]
    assert names(model, "*.w", "z") == ["h.2.w", "h.10.w", "z"]
    assert [line.split()[0] for line in text("ls", model).splitlines()] == names(model)


def test_control_characters_never_reach_the_output(tmp_path):
    name = "h.0.\x1b[2J\x9b\x07"
    model = write_vectors(tmp_path / "m.safetensors", {name: b"1"})
    assert query("ls", model)["tensors"][0]["name"] == name
    shown = text("ls", model) + text("layers", model) + text("ls", model, "--json")
    shown += failure("get", model, name + "x")
    assert not set(shown) & set("\x1b\x9b\x07")


def test_raw_output_is_binary(tmp_path):
    content = bytes(range(256)) * 20_000
    assert run("get", write_vectors(tmp_path / "m", {"t": content}), "t", "--raw").stdout == content


def test_a_failed_write_is_an_io_error():
    # macOS has no /dev/full, and there a file that is open for reading fails the write.
    with open("/dev/full", "wb") if sys.platform == "linux" else open(__file__, "rb") as full:
        done = subprocess.run([*PROGRAM, "ls", EXAMPLE], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 4 and b"cannot write" in done.stderr


@pytest.mark.skipif(not IS_WINDOWS, reason="only Wine is sure to lack libcurl")
def test_a_missing_libcurl_is_explained():
    assert "libcurl-x64.dll" in failure("ls", "http://127.0.0.1:9/m.safetensors")
