"""The Hub's protocol, against a stand-in."""

import os
import subprocess

import pytest
from corpus_cases import CASES, CORPUS, check_case
from servers import Files, Reply
from support import (
    IS_WINDOWS,
    PROGRAM,
    codes,
    failure,
    names,
    query,
    raw,
    run,
    warnings,
    write_shards,
    write_vectors,
)

REPO = "hf://owner/name"
BIG = bytes(range(256)) * 40_000


@pytest.fixture
def model(hub):
    write_vectors(hub.folder / "model.safetensors", {"t": BIG})
    return hub


def counted(hub):
    """Requests, apart from redirects and the listing."""
    return [
        s for s in hub.log + hub.cdn.log if s.reply.status // 100 != 3 and "/tree/" not in s.path
    ]


@pytest.mark.parametrize("name", CASES)
def test_corpus(hub, name):
    hub.folder = hub.cdn.folder = CORPUS / name
    hub.page_size = 2
    check_case(name, REPO)


@pytest.mark.parametrize(
    ("address", "want"),
    [
        ("hf://owner/name", "first"),
        ("hf://models/owner/name@main/sub dir/", "inner"),
        ("hf://owner/name@refs/pr/3/model.safetensors", "second"),
        ("hf://owner/name@new%2Fbranch", "second"),
        (f"hf://owner/name@{'b' * 40}", "second"),
        ("{hub}/owner/name", "first"),
        ("{hub}/owner/name/tree/refs%2Fpr%2F3", "second"),
        ("{hub}/owner/name/blob/refs/pr/3/model.safetensors", "second"),
        ("{hub}/owner/name/resolve/main/sub%20dir/model.safetensors?download=true", "inner"),
        # HF_ENDPOINT stands in for the Hub in its own links too.
        ("https://huggingface.co/owner/name/blob/main/model.safetensors", "first"),
    ],
)
def test_addresses(hub, address, want):
    files = {
        "1/model.safetensors": "first",
        "1/sub dir/model.safetensors": "inner",
        "2/model.safetensors": "second",
    }
    write_shards(hub.folder, {file: {name: b"x"} for file, name in files.items()}, None)
    hub.commits = {hub.FIRST: "1", hub.SECOND: "2"}
    hub.revisions |= {"refs/pr/3": hub.SECOND, "new/branch": hub.SECOND}
    # Even a mistake could then not leave this machine.
    os.environ["https_proxy"] = hub.url
    listing = query("ls", address.format(hub=hub.url))["tensors"]
    assert [t["name"] for t in listing] == [want]
    assert names(listing[0]["file"]) == [want]
    assert names(REPO, "--revision", "new/branch") == ["second"]


def test_request_counts(model):
    names(f"{REPO}/model.safetensors")
    assert len(counted(model)) == 1
    (model.folder / "model.safetensors").unlink()
    write_shards(
        model.folder, {f"model-{i:05}-of-00040.safetensors": {f"t{i}": b"x"} for i in range(1, 41)}
    )
    assert len(names(REPO)) == 40 and len(counted(model)) <= 1 + 40 + 8


@pytest.mark.parametrize("path", ["", "/model.safetensors"])
def test_the_commit_is_pinned_and_an_expired_address_renewed(hub, path):
    write_shards(
        hub.folder,
        {"1/model.safetensors": {"t": BIG}, "2/model.safetensors": {"t": BIG[::-1]}},
        None,
    )
    hub.commits = {hub.FIRST: "1", hub.SECOND: "2"}
    hub.fault = lambda number, reply: hub.revisions.update(main=hub.SECOND)
    hub.cdn.fault = lambda number, reply: setattr(hub.cdn, "signature", 1 + (number >= 1))
    assert raw(REPO + path, "t", "--threads=1") == BIG
    assert [seen.reply.status for seen in hub.cdn.log].count(403) == 1


def test_an_address_is_renewed_only_once(model):
    model.cdn.fault = lambda number, reply: setattr(
        reply, "status", 403 if number else reply.status
    )
    assert "HTTP 403" in failure("get", REPO, "t", "--raw", "--threads=1", status=4)
    assert len(model.cdn.log) == 3


@pytest.mark.parametrize("path", ["", "/model.safetensors"])
def test_addresses_that_are_bound_to_a_range(model, path):
    model.binds_ranges = True
    assert raw(REPO + path, "t", "--threads=8") == BIG
    resolves = [s for s in model.log if s.path.endswith("/model.safetensors")]
    assert ["range" in seen.headers for seen in resolves] == [True, False]
    assert len(model.cdn.log) > 2 and all(seen.reply.status == 206 for seen in model.cdn.log)


def test_a_cdn_that_takes_only_bound_addresses(model):
    model.binds_ranges = True
    answer = model.cdn.answer
    model.cdn.answer = lambda path, headers: (
        answer(path, headers) if "range=" in path else Reply(403)
    )
    assert raw(REPO, "t") == BIG


def test_resolving_again_can_fail(model):
    model.fault = lambda number, reply: Reply(503) if len(model.cdn.log) and number < 4 else None
    assert raw(REPO, "t", "--threads=1") == BIG
    assert [seen.reply.status for seen in model.log[-2:]] == [503, 302]


def log_in(home, token):
    (home / ".cache/huggingface").mkdir(parents=True, exist_ok=True)
    (home / ".cache/huggingface/token").write_text(token)
    # Wine sets USERPROFILE itself.
    if IS_WINDOWS:
        os.environ["XDG_CACHE_HOME"] = str(home / ".cache")


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(model, home, place):
    model.access = "private"
    if place == "variable":
        os.environ["HF_TOKEN"] = model.TOKEN
    else:
        log_in(home, f"{model.TOKEN}\r\n")
    done = run("convert", REPO, "-o", home / "out", "--json")
    assert raw(home / "out", "t") == BIG
    assert all(seen.headers["authorization"] == f"Bearer {model.TOKEN}" for seen in model.log)
    assert model.cdn.log and not any("authorization" in seen.headers for seen in model.cdn.log)
    assert (
        model.TOKEN.encode()
        not in done.stdout + done.stderr + (home / "out/model.safetensors").read_bytes()
    )
    assert "private" in failure("ls", REPO, "--anonymous", status=4)


def test_a_stale_token(model):
    os.environ["HF_TOKEN"] = "hf_stale"
    assert "HF_TOKEN" in warnings(REPO) and codes(query("ls", REPO)) == ["credentials"]
    model.access = "private"
    message = failure("ls", REPO, status=4)
    assert "token was refused" in message and "hf_stale" not in message


def test_an_expired_login(model, home):
    log_in(home, "hf_oauth_expired")
    said = [warnings(REPO)]
    model.access = "private"
    said.append(failure("ls", REPO, status=4))
    log_in(home, model.TOKEN)
    model.cdn.fault = lambda number, reply: setattr(model, "TOKEN", "hf_renewed")
    said.append(failure("get", REPO, "t", "--raw", status=4))
    for message in said:
        assert "huggingface/token" in message and "expired: run 'hf auth login" in message


def test_a_listing_stays_on_the_mirror(hub):
    write_shards(
        hub.folder, {f"m-0000{i}-of-00003.safetensors": {f"t{i}": b"x"} for i in (1, 2, 3)}
    )
    with Files(hub.folder) as upstream:
        hub.page_size, hub.links_to = 1, upstream.url
        assert names(REPO) == ["t1", "t2", "t3"]
    assert not upstream.log


@pytest.mark.parametrize("kind", ["buckets", "kernels"])
def test_what_is_no_repository_of_weights(hub, kind):
    assert f"not its {kind}" in failure("ls", f"hf://{kind}/owner/name/model.safetensors")
    assert not hub.log


def rate_limit(seconds):
    return Reply(429, {"RateLimit": f'"resolvers";r=0;t={seconds}'})


def test_a_whole_window_is_waited_for_and_the_user_is_told_at_once(model):
    model.fault = lambda number, reply: rate_limit(300)
    with subprocess.Popen([*PROGRAM, "ls", REPO], stderr=subprocess.PIPE) as process:
        try:
            assert b"waiting 301 s" in process.stderr.readline()
            assert process.poll() is None and len(model.log) == 1
        finally:
            process.kill()


def test_threads_that_pause_together_say_so_once(model):
    model.cdn.fault = lambda number, reply: rate_limit(1) if number in (1, 2) else None
    done = run("get", REPO, "t", "--raw", "--threads=8")
    assert done.stdout == BIG and done.stderr.count(b"waiting 2 s") == 1


def test_too_long_a_pause_is_an_error_that_gives_it(model):
    model.fault = lambda number, reply: rate_limit(86400)
    assert "Try again in 86401 s" in failure("ls", REPO, status=4)


def test_each_refusal_has_its_own_message(model):
    assert "no revision v9" in failure("ls", f"{REPO}@v9", status=4)
    assert "not in the repository" in failure("ls", f"{REPO}/absent.gguf", status=4)
    assert "hf://owner/name[@revision]" in failure("ls", "hf://name", status=2)
    model.access = "gated"
    assert "is gated" in failure("ls", REPO, status=4)
    model.access = "private"
    assert "is private" in failure("ls", REPO, status=4)
    os.environ["HF_TOKEN"] = model.TOKEN
    assert "does not exist" in failure("ls", "hf://owner/other", status=4)


def test_picking_a_quantisation(hub, home):
    source = write_vectors(home / "in.safetensors", {"a": b"1", "b": b"2"})
    for name, option in {
        "m-Q4_K_M": "--only=a",
        "m-IQ4_K_M": "--only=b",
        "mmproj-Q4_K_M": "--only=b",
        "mtp-m-Q4_K_M": "--only=b",
        "Q8_0/m.Q8_0": "--max-shard-size=1",
    }.items():
        run("convert", source, "-o", hub.folder / f"{name}.gguf", "--container-only", option)
    assert "Q8_0/m.Q8_0-00001-of-00002.gguf, m-IQ4_K_M.gguf, m-Q4_K_M.gguf" in failure("ls", REPO)
    assert names(f"{REPO}:Q4_K_M") == ["a"] and names(f"{REPO}@main:q8_0") == ["a", "b"]
    assert "no GGUF for 'Q2_K'" in failure("ls", f"{REPO}:Q2_K")


def test_offline_without_a_cache(model):
    os.environ["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE" in failure("ls", REPO, status=4) and not model.log
