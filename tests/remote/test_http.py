"""Plain HTTP: the same answers as from disk, few requests, and every kind of fault."""

import os
import signal
import subprocess
import threading
import time
import zipfile

import gguf
import numpy as np
import pytest
from corpus_cases import CASES, CORPUS, NEED_A_LISTING, check_case
from packing import finish_gguf
from safetensors.numpy import save_file
from servers import Files, Reply
from support import (
    IS_WINDOWS,
    PROGRAM,
    failure,
    names,
    query,
    raw,
    run,
    write_header,
    write_shards,
    write_vectors,
)

MATRIX = np.arange(2000 * 1000, dtype=np.float32).reshape(2000, 1000)


@pytest.fixture
def matrix(web):
    save_file({"t": MATRIX}, web.folder / "m.safetensors")
    return f"{web.url}/m.safetensors"


@pytest.mark.parametrize("name", sorted(set(CASES) - NEED_A_LISTING))
def test_corpus(web, name):
    web.folder = CORPUS
    check_case(name, f"{web.url}/{name}")


@pytest.mark.parametrize(
    ("size", "requests"), [(100_000, 1), (102_392, 1), (102_393, 2), (3_000_000, 2)]
)
def test_listing_a_file(web, size, requests):
    header = b'{"t":{"dtype":"U8","shape":[500000],"data_offsets":[0,500000]}}'
    write_header(web.folder / "m.safetensors", header.ljust(size), bytes(500_000))
    assert query("info", f"{web.url}/m.safetensors")["tensor_count"] == 1
    assert [seen.path for seen in web.log] == ["/m.safetensors"] * requests + ["/config.json"]


@pytest.mark.parametrize(
    "entry", ["", "model.safetensors.index.json", "model-00007-of-00050.safetensors"]
)
def test_listing_shards(web, entry):
    write_shards(
        web.folder, {f"model-{i:05}-of-00050.safetensors": {f"t{i}": b"x"} for i in range(1, 51)}
    )
    assert len(names(f"{web.url}/{entry}", "--threads=4")) == 50
    assert len(web.log) <= 50 + 8
    assert len({seen.port for seen in web.log}) <= 4


def test_listing_a_large_gguf(web):
    writer = gguf.GGUFWriter(web.folder / "m.gguf", "llama")
    writer.add_token_list([f"token number {i}" for i in range(200_000)])
    writer.add_token_types([1] * 200_000)
    writer.add_token_merges([f"merge number {i}" for i in range(280_000)])
    writer.add_tensor("blk.0.w", np.zeros(20_000_000, np.float32))
    finish_gguf(writer)
    assert query("info", f"{web.url}/m.gguf")["layer_count"] == 1
    assert len(web.log) <= 8 and web.sent() < 40e6


def test_listing_a_pt_resolves_no_member(web):
    with (
        zipfile.ZipFile(CORPUS / "torch/every-dtype/m.pt") as old,
        zipfile.ZipFile(web.folder / "m.pt", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
            new.writestr(name + ".filler", bytes(200_000))
    assert len(query("layers", f"{web.url}/m.pt")["other"]) == 18
    assert len(web.log) <= 8


@pytest.mark.parametrize("options", [[], ["--dtype=bf16"]])
def test_extracting_layers(web, tmp_path_factory, options):
    tensors = {f"h.{i}.big": MATRIX + i for i in range(4)}
    tensors |= {f"h.{i}.experts.{e}": MATRIX[e] for i in range(4) for e in range(200)}
    save_file(tensors, web.folder / "m.safetensors")
    ours, local = (tmp_path_factory.mktemp("out") / "m.safetensors" for _ in range(2))
    run("convert", f"{web.url}/m.safetensors", "-o", ours, "--layers=1-2", *options)
    run("convert", web.folder, "-o", local, "--layers=1-2", *options)
    assert ours.read_bytes() == local.read_bytes()
    assert web.sent() <= 1.05 * sum(v.nbytes for v in tensors.values()) / 2 + 102_400
    assert len(web.log) < 12


def test_slices(web, matrix):
    assert raw(matrix, "t", "--slice=:,10:20") == MATRIX[:, 10:20].tobytes()
    assert len(web.log) <= 4
    web.log.clear()
    assert raw(matrix, "t", "--slice=1000:1002") == MATRIX[1000:1002].tobytes()
    assert web.sent() == 102_400 + 8000


def test_ranges_run_in_parallel(web, matrix):
    web.delay = 0.2
    assert raw(matrix, "t") == MATRIX.tobytes()
    assert len({seen.port for seen in web.log}) > 1


FAULTS = {
    "reset": lambda reply: Reply(0, reset=True),
    "stall": lambda reply: Reply(0, reset=True, stall=4),
    "cut": lambda reply: Reply(206, reply.headers, reply.body, cut_at=1000),
    "no body": lambda reply: Reply(206, reply.headers, reply.body, cut_at=0),
    **{
        str(status): lambda reply, status=status: Reply(status, body=b"busy")
        for status in (408, 429, 500, 503)
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_passing_faults_are_retried(web, matrix, fault):
    web.fault = lambda number, reply: FAULTS[fault](reply) if number in (0, 2) else None
    assert raw(matrix, "t", "--timeout=1") == MATRIX.tobytes()
    assert len(web.log) >= 5


def test_a_transfer_resumes_where_it_broke(web, matrix):
    web.fault = lambda number, reply: Reply(206, reply.headers, reply.body, cut_at=300_000)
    assert raw(matrix, "t", "--attempts=1") == MATRIX.tobytes()
    assert web.sent() == (web.folder / "m.safetensors").stat().st_size


def test_the_first_request_resumes_too(web, matrix):
    web.fault = lambda number, reply: Reply(206, reply.headers, reply.body, cut_at=30_000)
    assert raw(matrix, "t", "--slice=:20", "--attempts=1") == MATRIX[:20].tobytes()
    assert web.sent() == 102_400


def test_a_resumed_first_request_is_not_mixed(web, matrix):
    web.fault = lambda number, reply: Reply(
        206, reply.headers | {"ETag": f'"{number}"'}, reply.body, cut_at=None if number else 30
    )
    assert "changed on the server" in failure("ls", matrix, status=4)


def test_a_lasting_fault_ends_after_backing_off(web, matrix):
    times = []
    web.fault = lambda number, reply: (
        times.append(time.monotonic()) or Reply(503, {"Retry-After": number})
    )
    assert "HTTP 503" in failure("ls", matrix, "--attempts=3", status=4)
    assert len(times) == 3 and times[1] - times[0] >= 0.25 and times[2] - times[1] >= 1


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"ETag": '"other"'}, "changed on the server"),
        ({"Content-Range": "bytes 400080-404079/99999999"}, "changed on the server"),
        ({"Content-Range": "bytes 0-3999/*"}, "does not honour byte ranges"),
        ({"Content-Encoding": "gzip"}, "compressed"),
    ],
)
def test_other_bytes_are_never_taken(web, matrix, headers, words):
    web.fault = lambda number, reply: reply.headers.update(headers if number else {})
    assert words in failure("get", matrix, "t", "--raw", "--slice=100", status=4)


def test_a_whole_body_is_never_taken_for_the_range(web, matrix):
    web.fault = lambda number, reply: web.file("m.safetensors", {})
    assert raw(matrix, "t", "--slice=1500") == MATRIX[1500].tobytes()
    os.truncate(web.folder / "m.safetensors", 40_000_000)
    assert "does not honour byte ranges" in failure(
        "get", matrix, "t", "--raw", "--slice=1500", status=4
    )


def test_secrets_stay_at_their_origin_and_out_of_messages(web):
    write_vectors(web.folder / "m.safetensors", {"t": b"x"})
    with Files(web.folder) as other:
        web.fault = lambda number, reply: Reply(
            302, {"Location": f"{other.url}/m.safetensors?key=secret"}
        )
        url = web.url.replace("//", "//me:secret@") + "/m.safetensors?sig=secret%2F"
        assert "secret" not in str(query("ls", url)) + failure("get", url, "absent")
        other.fault = lambda number, reply: Reply(403)
        assert "secret" not in failure("ls", url, status=4)
    assert all(
        seen.path.endswith("?sig=secret%2F") and "authorization" in seen.headers for seen in web.log
    )
    assert not any("authorization" in seen.headers for seen in other.log)


@pytest.mark.parametrize(
    ("target", "words"), [("/m.safetensors", "without end"), ("file:///absent", "foreign protocol")]
)
def test_bad_redirects(web, matrix, target, words):
    web.fault = lambda number, reply: Reply(302, {"Location": target})
    assert words in failure("ls", matrix, status=4)


def test_a_proxy_is_used(web, matrix):
    with Files(web.folder) as proxy:
        os.environ["http_proxy"] = proxy.url
        assert names(matrix) == ["t"]
    assert [seen.path for seen in proxy.log] == [matrix] and not web.log


def test_what_is_not_there(web):
    assert "HTTP 404" in failure("ls", f"{web.url}/absent.gguf", status=4)
    assert "usual name" in failure("ls", f"{web.url}/folder/", status=4)
    assert "gs://" in failure("ls", "gs://bucket/m.gguf")


@pytest.mark.parametrize("fault", [Reply(200, stall=20), Reply(503, {"Retry-After": 20})])
def test_ctrl_c_ends_a_wait_for_the_server(web, tmp_path, fault):
    write_vectors(tmp_path / "m.safetensors", {"a": bytes(20 << 20)})
    waiting = threading.Event()
    web.fault = lambda number, reply: number and (waiting.set() or fault)
    command = [*PROGRAM, "convert", f"{web.url}/m.safetensors", "-o", tmp_path / "out.safetensors"]
    with subprocess.Popen(command) as process:
        assert waiting.wait(15)
        process.send_signal(signal.SIGINT)
        # Wine gives the low byte of STATUS_CONTROL_C_EXIT.
        assert process.wait(15) == (0x3A if IS_WINDOWS else -signal.SIGINT)
    assert [path.name for path in tmp_path.iterdir()] == ["m.safetensors"]
