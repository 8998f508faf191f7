"""The profiles and endpoints of AWS's tools. tests/peers holds the same cases against botocore."""

import os

import pytest
from aws_settings import KEYS, RIGHT, SETTINGS, set_up
from servers import Bucket, Files, Reply
from support import codes, failure, names, query, said, write_vectors

MODEL = "s3://bucket/m.safetensors"


@pytest.fixture
def trap(home, tmp_path):
    """A proxy that gets every request for another address than 127.0.0.1, and passes none on."""
    with Files(tmp_path) as server:
        os.environ.update(http_proxy=server.url, https_proxy=server.url, no_proxy="127.0.0.1")
        yield server


@pytest.fixture
def s3(trap, tmp_path):
    write_vectors(tmp_path / "m.safetensors", {"t": b"x"})
    with Bucket(tmp_path) as server:
        yield server


@pytest.mark.parametrize("case", SETTINGS)
def test_the_right_key_goes_to_the_right_endpoint(s3, trap, home, case):
    set_up(home, SETTINGS[case], s3.url, trap.url)
    assert names(MODEL) == ["t"] and not trap.log
    (seen,) = s3.log
    assert "Credential=right/" in seen.headers["authorization"]
    assert "x-amz-security-token" not in seen.headers


def test_a_comment_after_a_value(s3, trap, home):
    set_up(home, ({}, f"[default]\n{RIGHT}region = eu-west-3  # Paris\n", ""), s3.url, trap.url)
    assert names(MODEL) == ["t"] and "/eu-west-3/" in s3.log[0].headers["authorization"]


def test_a_bucket_under_its_own_host(trap, home):
    config = f"[default]\n{RIGHT}s3 =\n  addressing_style = virtual\n"
    set_up(home, ({}, config, ""), "http://localhost:9", trap.url)
    failure("ls", MODEL, status=4)
    assert trap.log[0].path == "http://bucket.localhost:9/m.safetensors"


def test_sections_that_are_not_there(s3, trap, home):
    set_up(home, ({}, f"[default]\n{RIGHT}services = lab\n", ""), s3.url, trap.url)
    assert "[services lab]" in failure("ls", MODEL, status=2)
    os.environ["AWS_DEFAULT_PROFILE"] = "work"
    assert "AWS_DEFAULT_PROFILE" in failure("ls", MODEL, status=2) and not s3.log


@pytest.mark.parametrize("source", ["credential_process", "role_arn", "sso_session"])
def test_a_source_of_credentials_that_is_not_used(s3, trap, home, source):
    set_up(home, ({}, f"[default]\nendpoint_url = HERE\n{source} = x\n", ""), s3.url, trap.url)
    assert source in said(query("ls", MODEL), "credentials")
    assert not codes(query("ls", MODEL, "--anonymous"))
    if source == "credential_process":
        (home / ".aws/credentials").write_text(f"[default]\n{KEYS}")
        assert not codes(query("ls", MODEL))
        (home / ".aws/credentials").unlink()
    s3.fault = lambda number, reply: Reply(403, {}, b"<Code>AccessDenied</Code>")
    assert source in failure("ls", MODEL, status=4)
