"""Bytes that no tensor accounts for are a warning, in every format."""

import re
import shutil
import zipfile

import pytest
from corpus_cases import CASES, CORPUS
from support import failure, names, told, warnings

SINGLE_FILES = [
    "gguf/alignment",
    "numpy/npz",
    "safetensors/every-dtype",
    "torch/before-zip",
    "torch/rezipped",
    "torch/torchscript",
    "torch/views",
]
VIEWS = CORPUS / "torch/views/m.pt"


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_bytes_at_the_end(tmp_path, name):
    original = CORPUS / name / CASES[name]["open"]
    longer = tmp_path / original.name
    longer.write_bytes(original.read_bytes() + b"\xff" * 512)
    assert names(original) == names(longer) and warnings(original) == ""
    assert re.search(r" 5\d\d bytes", told("stray-bytes", longer))
    assert "--strict" in failure("ls", longer, "--strict")


def repack(target, change=lambda name, content: content, gap=b""):
    with zipfile.ZipFile(VIEWS) as source, zipfile.ZipFile(target, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, change(name, source.read(name)))
            if name.endswith("data.pkl"):
                archive.start_dir += archive.fp.write(gap)
    return target


def test_bytes_between_members(tmp_path):
    assert "1000 bytes" in told("stray-bytes", repack(tmp_path / "m.pt", gap=bytes(1000)))


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("data.pkl", "9 bytes after the end of its pickle"),
        ("data/0", "9 bytes after the ends of its"),
    ],
)
def test_bytes_at_the_end_of_a_member(tmp_path, member, words):
    file = repack(tmp_path / "m.pt", lambda name, data: data + bytes(9 * name.endswith(member)))
    assert words in told("stray-bytes", file)


@pytest.mark.parametrize("source", [VIEWS, *(CORPUS / "numpy").glob("*/*.npz")])
def test_a_member_that_nothing_names(tmp_path, source):
    file = shutil.copy(source, tmp_path)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("__MACOSX/._m", "harmless")
        archive.writestr("more.bin", "weights")
    assert "more.bin" in told("not-listed", file)


def test_archives_that_were_joined(tmp_path):
    file = tmp_path / "__0_0.distcp"
    for record in [VIEWS.read_bytes(), repack(tmp_path / "m.pt").read_bytes()]:
        file.write_bytes(record)
        assert file.name in told("no-values", file)
        file.write_bytes(record * 2)
        assert "several zip archives" in failure("ls", file)
    (tmp_path / "m.pt").unlink()
    assert "without its .metadata" in failure("ls", tmp_path)
