"""The files beside the weights: which go into a folder, and which leave it."""

import shutil

import pytest
from support import IS_WINDOWS, ROOT, failure

LLAMA = ROOT / "tests" / "models" / "llama"
with_links = pytest.mark.skipif(IS_WINDOWS, reason="Wine hides symbolic links")


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "source")


@with_links
@pytest.mark.parametrize("output", ["out", "out.gguf"])
@pytest.mark.parametrize("name", ["tokenizer_config.json", "config.json", "chat_template.jinja"])
def test_a_broken_link_is_not_an_absent_file(source, tmp_path, name, output):
    (source / name).unlink(missing_ok=True)
    (source / name).symlink_to("gone")
    message = failure("convert", "source", "-o", output, status=4, cwd=tmp_path)
    assert f" source/{name} is a link to a file that is not there" in message
    assert not (tmp_path / output).exists()
