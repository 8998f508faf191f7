"""A text file is UTF-8, with or without a byte-order mark, or it is refused by name."""

import shutil

import pytest
from support import ROOT, query, refusal, run

TEMPLATE = "{{ 'café' }}\n{{ messages[0].content }}"
KEY = "tokenizer.chat_template"


@pytest.fixture(params=["beside the model", "--set-file"])
def convert(request, tmp_path):
    """Gives the command that takes some bytes as the chat template."""
    model = shutil.copytree(ROOT / "tests/models/llama", tmp_path / "model")
    is_beside = request.param == "beside the model"
    file = (model if is_beside else tmp_path) / "chat_template.jinja"

    def command(content):
        file.write_bytes(content)
        options = [] if is_beside else [f"--set-file={KEY}={file}"]
        return ["convert", model, "-o", tmp_path / "out.gguf", *options]

    return command


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_template_is_its_text_however_it_was_saved(convert, tmp_path, encoding, newline):
    run(*convert(TEMPLATE.replace("\n", newline).encode(encoding)))
    assert query("meta", tmp_path / "out.gguf")["metadata"][KEY] == TEMPLATE


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_refused(convert, tmp_path, encoding):
    assert "chat_template.jinja" in refusal("text-encoding", *convert(TEMPLATE.encode(encoding)))
    assert not (tmp_path / "out.gguf").exists()
