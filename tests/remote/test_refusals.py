"""Servers that withhold a file, that forbid listings, or that give no version."""

import shutil

import pytest
from corpus_cases import CORPUS
from servers import Reply
from support import (
    ROOT,
    codes,
    failure,
    names,
    query,
    raw,
    run,
    said,
    warnings,
    write_shards,
    write_vectors,
)

SIDECAR = "tokenizer_config.json"


@pytest.fixture(params=["web", "bucket"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def llama(tmp_path):
    return shutil.copytree(ROOT / "tests/models/llama", tmp_path / "llama")


@pytest.mark.parametrize("output", ["m.gguf", "folder"])
@pytest.mark.parametrize("status", [403, 500])
def test_a_withheld_sidecar_stops_only_the_job_that_needs_it(server, llama, home, status, output):
    server.withheld = {f"llama/{SIDECAR}": status}
    server.listable = False
    source = [f"{server.address}/llama/model.safetensors", "--attempts=1"]
    assert SIDECAR in failure("convert", *source, "-o", home / output, status=4)
    assert not (home / output).exists() and not warnings(*source)


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_file_that_the_hub_lists_is_never_absent(hub, llama, home, status):
    hub.withheld = {f"llama/{SIDECAR}": status}
    source = ["hf://owner/name/llama", "--attempts=1"]
    assert SIDECAR in failure("convert", *source, "-o", home / "m.gguf", status=4)


def test_a_listing_tells_what_is_absent_from_what_is_withheld(bucket, llama, home):
    bucket.hides_absence = True
    assert not query("convert", "s3://bucket/llama", "-o", home / "m.gguf")["warnings"]
    bucket.withheld = {f"llama/{SIDECAR}": 403}
    assert SIDECAR in failure("convert", "s3://bucket/llama", "-o", home / "n.gguf", status=4)


def test_where_nothing_tells_them_apart_the_job_says_so(server, llama, home):
    server.hides_absence, server.listable = True, False
    source = f"{server.address}/llama/model.safetensors"
    result = query("convert", source, "-o", home / "m.gguf")
    assert codes(result, "warning") == ["unverified-server"]
    assert SIDECAR not in said(result, "unverified-server")
    run("convert", llama, "-o", home / "local.gguf")
    assert raw(home / "m.gguf", "token_embd.weight") == raw(
        home / "local.gguf", "token_embd.weight"
    )
    server.withheld = {f"llama/{SIDECAR}": 403}
    warning = query("convert", source, "-o", home / "n.gguf")["warnings"][-1]
    assert warning.count(SIDECAR) == 1


@pytest.mark.parametrize("hides_absence", [False, True])
@pytest.mark.parametrize("folder", ["model", "Qwen2.5-0.5B", "a b"])
def test_a_folder_without_its_slash_and_without_a_listing(server, folder, hides_absence):
    shards = {f"model-0000{i}-of-00002.safetensors": {f"t{i}": b"x"} for i in (1, 2)}
    (server.folder / folder).mkdir()
    write_shards(server.folder / folder, shards)
    server.hides_absence, server.listable = hides_absence, False
    assert names(f"{server.address}/{folder}") == ["t1", "t2"]
    assert len(server.log) <= 2 + 8 and not warnings(f"{server.address}/{folder}")


@pytest.mark.parametrize("path", ["model", "model/", "m.gguf"])
def test_a_refusal_of_everything_is_reported_as_one(server, path):
    server.hides_absence, server.listable = True, False
    message = failure("ls", f"{server.address}/{path}", status=4)
    assert "HTTP 403" in message or "AccessDenied" in message


def test_a_folder_that_redirects_to_its_slash(web, llama):
    web.listable = False
    web.fault = lambda number, reply: None if number else Reply(301, {"Location": "/llama/"})
    assert names(f"{web.url}/llama") == names(llama)


@pytest.mark.parametrize(
    ("size", "headers", "warns"),
    [
        (200_000, {}, True),
        (200_000, {"Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}, False),
        (200_000, {"ETag": '"1"'}, False),
        (2_000, {}, False),
    ],
)
def test_a_server_that_gives_no_version(server, size, headers, warns):
    write_shards(
        server.folder, {f"m-0000{i}-of-00002.safetensors": {f"t{i}": bytes(size)} for i in (1, 2)}
    )
    server.fault = lambda number, reply: (
        reply.headers.pop("ETag", 0) and reply.headers.update(headers)
    )
    listing = query("ls", f"{server.address}/model.safetensors.index.json", "--strict")
    assert codes(listing) == ["unverified-server"] * warns


def test_a_date_tells_a_change_where_the_etag_has_gone(web):
    write_vectors(web.folder / "m.safetensors", {"t": bytes(200_000)})

    def change(number, reply):
        reply.headers["Last-Modified"] = f"Wed, 01 Jan 2025 00:00:0{number} GMT"
        if number:
            del reply.headers["ETag"]

    web.fault = change
    assert "changed on" in failure("get", f"{web.url}/m.safetensors", "t", "--raw", status=4)


def test_a_doubt_that_arises_while_dequantising_is_told(server):
    shutil.copytree(CORPUS / "quantised/gptq-4bit", server.folder / "gptq")
    server.hides_absence, server.listable = True, False
    server.withheld = {"gptq/quantize_config.json": 403}
    found = query("ls", f"{server.address}/gptq/model.safetensors", "--dequantize")
    assert "unverified-server" in codes(found)
