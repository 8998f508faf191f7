"""An address's password and signature are never printed, wherever and however it is given."""

import os

import pytest
from support import ROOT, failure, names, query, run, write_vectors

MODEL = ROOT / "tests/models/llama"
SPELLINGS = {
    "plain": lambda url: url,
    "space": lambda url: f" {url}",
    "capitals": lambda url: url.replace("http", "HTTP"),
    "one slash": lambda url: url.replace("//", "/"),
    "quoted": lambda url: f"'{url}'",
    "odd password": lambda url: url.replace("me:", "me:SECRET/?#"),
    "other scheme": lambda url: url.replace("http", "ftp"),
}


def secret_url(server, path):
    return server.url.replace("//", "//me:SECRET@") + f"/{path}?signature=SECRET"


@pytest.fixture(params=SPELLINGS)
def url(request, web):
    return SPELLINGS[request.param](secret_url(web, "m.gguf"))


def test_as_a_source(url):
    status = 3 if "ftp" in url else 2 if "#" in url else 4
    assert "SECRET" not in failure("ls", url, status=status)


def test_in_the_place_of_a_command_an_option_or_a_name(url):
    assert "SECRET" not in failure("get", MODEL, url)
    assert "SECRET" not in failure(url, status=2) + failure("ls", f"--url={url}", status=2)


def test_as_the_folder_of_a_tokenizer(url, tmp_path):
    message = failure("convert", MODEL, "-o", tmp_path / "m.gguf", "--vocab-dir", url, status=2)
    assert "local" in message and "SECRET" not in message


@pytest.mark.parametrize(
    "command",
    [
        ["convert", MODEL, "-o"],
        ["convert", MODEL, "--dry-run", "--json", "-o"],
        ["refs", MODEL, "-o"],
        ["get", MODEL, "model.norm.weight", "-o"],
        ["split", MODEL, "--node=a=1GB", "-o"],
        ["plan", MODEL, "--node=a=1GB", "--device-map"],
        ["report", MODEL, "-o"],
    ],
)
def test_as_an_output(url, home, command):
    message = failure(*command, url, cwd=home, status=2)
    assert "local" in message and "SECRET" not in message
    assert not list(home.iterdir())


def test_as_the_base_of_references(url, tmp_path):
    done = run("refs", MODEL, "-o", tmp_path / "refs.json", "--base-url", url, "--json")
    assert b"SECRET" not in done.stdout + done.stderr


@pytest.mark.parametrize("spelling", ["space", "capitals"])
def test_a_loosely_typed_address_is_read(web, spelling):
    write_vectors(web.folder / "m.safetensors", {"t": b"x"})
    listing = query("ls", SPELLINGS[spelling](secret_url(web, "m.safetensors")))
    assert [t["file"] for t in listing["tensors"]] == [f"{web.url}/m.safetensors"]


def test_in_the_hubs_endpoint(hub, home):
    write_vectors(hub.folder / "model.safetensors", {"t": b"x"})
    os.environ["HF_ENDPOINT"] = hub.url.replace("//", "//me:SECRET@")
    # A mirror's own password is no token.
    hub.refusal = lambda *request: None
    assert names("hf://owner/name") == ["t"]
    run("refs", "hf://owner/name", "-o", home / "refs.json")
    assert f"{hub.url}/owner/name/resolve" in (home / "refs.json").read_text()
    hub.fault = lambda number, reply: setattr(reply, "body", b"<html>")
    assert "SECRET" not in failure("ls", "hf://owner/name", status=4)
