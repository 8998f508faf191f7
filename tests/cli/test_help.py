"""Help, suggestions, colour and pipes."""

import os
import pty
import re
import shlex
import subprocess

import pytest
from support import IS_WINDOWS, PROGRAM, ROOT, failure, text, write_vectors

EXAMPLE = ROOT / "examples" / "tiny-moe"
COMMANDS = "info ls layers meta get convert refs plan split verify stats hash diff report".split()  # noqa: SIM905
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="it takes a POSIX terminal or shell")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_with_its_own_options(command):
    usage, examples = text(command, "--help").split("Examples:")
    assert f"\n  {command} " in text("--help") and f"weightmap {command} " in examples
    assert set(re.findall(r"--[a-z-]+", examples)) <= set(re.findall(r"--[a-z-]+", usage))


def test_a_slip_gets_a_suggestion():
    assert "'layers'?" in failure("lyaers", EXAMPLE, status=2)
    assert "'--context'?" in failure("plan", EXAMPLE, "--contxt=3", status=2)
    assert "'model.norm.weight'?" in failure("get", EXAMPLE, "model.nrom.weight")
    assert "'lm_head.weight'?" in failure("get", EXAMPLE, "lm_head")
    assert "mean" not in failure("frobnicate", status=2) + failure("get", EXAMPLE, "something")


@posix_only
def test_bash_completes():
    def offers(*words):
        setup = f"COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}"
        script = f'{text("completions", "bash")}{setup}; _weightmap; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script], text=True).split()

    assert offers("weightmap", "s") == ["split", "stats"]
    assert offers("weightmap", "plan", "--no") == ["--node", "--no-mmap"]
    assert offers("weightmap", "plan", "s") == []


@posix_only
@pytest.mark.parametrize(
    ("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_is_only_for_terminals_that_want_it(variables, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    subprocess.run([*PROGRAM, "verify", EXAMPLE], stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    assert "\x1b" not in text("verify", EXAMPLE, env=environment)


def test_names_reach_no_terminal_through_the_checks(tmp_path):
    a, b = (
        write_vectors(tmp_path / n, {"h\x1b[2J.0.w.\x07": bytes([v]), n + "\x9b": b"\0"})
        for v, n in enumerate("ab")
    )
    shown = text("diff", a, b, status=1) + text("plan", a, "--node=\x1b=1GB")
    shown += "".join(text(command, a) for command in ["stats", "hash", "verify"])
    assert "\\x1b" in shown and not set(shown) & set("\x1b\x9b\x07")


@posix_only
@pytest.mark.parametrize("restore_signals", [True, False])
def test_a_closed_pipe_ends_it_quietly(restore_signals):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PROGRAM, "plan", EXAMPLE, "--node=a=1"]
    done = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, restore_signals=restore_signals
    )
    assert (done.returncode, done.stderr) == (-13 if restore_signals else 1, b"")


def test_each_flag_in_a_message_has_a_name_in_c_and_python():
    table = ROOT / "src/core/base/wording.c"
    known = set(re.findall(r'{"(--[a-z-]+)"', table.read_text("utf-8")))
    ours = set(re.findall(r"--[a-z-]+", text("manual").replace("\\-", "-")))
    named = set()
    for source in set(ROOT.glob("src/*/*/*.c")) - {table}:
        for literal in re.findall(r'"(?:[^"\\\n]|\\.)*"', source.read_text("utf-8")):
            named.update(re.findall(r"--[a-z-]+", literal))
    assert "--partial" in named & ours and known <= ours
    assert named & ours <= known, f"add a row to {table}"
