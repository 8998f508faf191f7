"""Codes and levels, on the command line and in the manual."""

import re

import pytest
from corpus_cases import CORPUS
from support import ROOT, codes, failure, query, refusal, run, write_vectors

LLAMA = ROOT / "tests/models/llama"
TABLE = (ROOT / "src/core/base/codes.inc").read_text()
ROWS = re.findall(r'CODE\((\w+), "([a-z0-9-]+)", (\w+), ([^)]+)\)', TABLE)
MISNAMED = ["convert", LLAMA, "-o", "out", "--rename=up_proj=w3"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_manual_has_each_code_with_its_level():
    words = {"IS_FAULT": "strict", "STOPS_OUTPUT": "stops output", "MAY_ALLOW": "allow"}
    want = [
        (name, ", ".join([level.lower(), *(words[flag] for flag in words if flag in flags)]))
        for _, name, level, flags in ROWS
    ]
    page = (ROOT / "docs/reference/diagnostics.md").read_text()
    assert len(want) == TABLE.count("\nCODE(")
    assert re.findall(r"(?m)^\| `([a-z0-9-]+)` \| ([a-z, ]+) \|", page) == want


def test_each_code_is_given_somewhere():
    sources = "".join(path.read_text() for path in ROOT.glob("src/**/*.[ch]"))
    given = set(re.findall(r"\bWM_CODE_(\w+)", sources))
    assert [constant for constant, *_ in ROWS if constant not in given] == []


def test_a_note_is_no_warning():
    command = ["convert", LLAMA, "-o", "m.gguf", "--container-only", "--drop=nothing", "-f"]
    result = query(*command)
    warning, note = result["diagnostics"]
    assert (warning["level"], note["level"]) == ("warning", "note")
    assert result["warnings"] == [warning["message"]]
    assert run(*command).stderr.decode().splitlines() == [
        f"weightmap: warning: {warning['message']} [idle-option]",
        f"weightmap: note: {note['message']} [container-only]",
    ]


@pytest.mark.parametrize(
    "command", ["info", "ls", "layers", "meta", "stats", "hash", "plan --node=a=1GB", "refs -o r"]
)
def test_each_command_has_the_models_diagnostics(command):
    name, *options = command.split()
    assert codes(query(name, CORPUS / "safetensors/gap", *options))[0] == "stray-bytes"


def test_a_refusal_writes_nothing_and_says_how_to_override_it(tmp_path):
    message = failure(*MISNAMED)
    assert refusal("names-mismatch", *MISNAMED) in message and not list(tmp_path.iterdir())
    [option] = re.findall(r"--allow \S+", message)
    assert codes(query(*MISNAMED, *option.split()), "warning") == ["names-mismatch"]


def test_only_the_codes_that_are_named_are_allowed():
    refusal("names-mismatch", *MISNAMED, "--allow=outside-link", "--allow=wrong-base")
    run(*MISNAMED, "--allow=outside-link,names-mismatch")


@pytest.mark.parametrize("code", ["", "all", "left-out", "unmapped-tensor"])
def test_what_cannot_be_allowed_is_a_mistake(code):
    assert f"'{code}'" in failure(*MISNAMED, f"--allow={code}", status=2)


def test_strict_keeps_the_code():
    refusal("stray-bytes", "ls", CORPUS / "safetensors/gap", "--strict")


def test_long_names_leave_the_remedy_whole(tmp_path):
    folder = tmp_path.joinpath(*["a long name " * 8 + "x"] * 7)
    folder.mkdir(parents=True)
    write_vectors(folder / "model.safetensors", {"t": b"1"})
    (folder / "config.json").write_bytes((LLAMA / "config.json").read_bytes())
    message = refusal("names-mismatch", "convert", folder, "-o", "out")
    assert " ... " in message and "--rename" in message and len(message) < 1020
