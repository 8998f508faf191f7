"""Our S3 signatures against botocore's signer, sent through an old and a new libcurl."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from servers import Bucket, Reply
from support import ROOT, failure, names, raw, run, write_shards, write_vectors

KEY, SECRET, REGION = "test-key", "test/secret+1", "eu-west-3"
# The libcurls of Ubuntu 22.04 and of Debian 13.
VERSIONS = ["7.81.0", "8.14.1"]
BIG = bytes(range(256)) * 1000


class Checking(Bucket):
    """Signs each request again, from what arrived, as S3 does."""

    credentials = Credentials(KEY, SECRET)
    # What a proxy on the way does to the headers.
    rewritten = ()

    def answer(self, path, headers):
        headers = headers | dict(self.rewritten)
        signed = re.search("SignedHeaders=([^,]*)", headers["authorization"])[1].split(";")
        needed = {"host", *(name for name in headers if name.startswith("x-amz-"))}
        address = urlsplit(path)
        query = urlencode(parse_qsl(address.query, keep_blank_values=True), quote_via=quote)
        request = AWSRequest(
            "GET",
            f"{self.url}{quote(unquote(address.path))}?{query}",
            {name: headers[name] for name in needed.union(signed)},
        )
        request.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(self.credentials, "s3", REGION)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        signer._inject_signature_to_request(request, signer.signature(text, request))
        if (
            request.headers["Authorization"] != headers["authorization"]
            or headers.get("x-amz-security-token") != self.credentials.token
            or f"http://{headers['host']}" != self.url
        ):
            return self.error(403, "SignatureDoesNotMatch")
        return super().answer(path, headers)


@pytest.fixture(scope="module", params=VERSIONS)
def libcurl(request):
    folder = Path(sys.prefix).with_name(f"libcurl-{request.param}")
    subprocess.run([ROOT / "scripts/make-libcurl", folder, request.param], check=True)
    return folder


@pytest.fixture
def s3(libcurl, home, tmp_path):
    with Checking(tmp_path) as server:
        os.environ.update(
            LD_LIBRARY_PATH=str(libcurl / "lib"),
            AWS_ENDPOINT_URL=server.url,
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_REGION=REGION,
        )
        write_vectors(tmp_path / "m.safetensors", {"t": BIG})
        yield server


def test_that_libcurl_is_the_one_loaded(s3, libcurl):
    trace = run("ls", "s3://bucket/m.safetensors", env=os.environ | {"LD_DEBUG": "libs"}).stderr
    (loaded,) = re.findall(r"calling init: (.*/libcurl\.so.*)", trace.decode())
    assert Path(loaded).parent == libcurl / "lib"
    ask = "import ctypes as c, sys; f = c.CDLL(sys.argv[1]).curl_version; f.restype = c.c_char_p"
    version = subprocess.check_output([sys.executable, "-c", f"{ask}; print(f().decode())", loaded])
    assert version.decode().split()[0] == libcurl.name.replace("-", "/")


def test_a_wrong_secret_is_refused(s3):
    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "SignatureDoesNotMatch" in failure("ls", "s3://bucket/m.safetensors", status=4)


def test_a_session_token_and_a_secret_longer_than_a_block(s3):
    s3.credentials = Credentials(KEY, SECRET * 9, "IQoJ/b3+Jp==" * 100)
    os.environ["AWS_SECRET_ACCESS_KEY"] = s3.credentials.secret_key
    os.environ["AWS_SESSION_TOKEN"] = s3.credentials.token + "\n"
    os.environ["AWS_SECRET_ACCESS_KEY"] += "\n"
    assert raw("s3://bucket/m.safetensors", "t") == BIG


@pytest.mark.parametrize(
    "folder", ["a+b", "a b", "%2B", "k=v&x", "é模", "~*'(!),;@$", "q?#", "a/b"]
)
def test_odd_keys_in_paths_and_in_listings(s3, folder):
    shards = {f"{folder}/m+-0000{i}-of-00002.safetensors": {f"t{i}": b"x"} for i in (1, 2)}
    write_shards(s3.folder, shards, None)
    s3.page_size = 1
    assert names(f"s3://bucket/{folder}") == ["t1", "t2"]
    assert any("continuation-token" in seen.path for seen in s3.log)


def test_dot_segments(s3):
    assert names("s3://bucket/a/.././m.safetensors") == ["t"]


def test_a_proxy_may_rewrite_accept_encoding(s3):
    s3.rewritten = {"accept-encoding": "identity,gzip(gfe)"}
    assert raw("s3://bucket/m.safetensors", "t") == BIG


def test_a_redirect_with_a_query_out_of_order(s3):
    target = "/bucket/m.safetensors?z=%2B&a-b=2&a&a-b=1"
    s3.fault = lambda number, reply: None if number else Reply(307, {"Location": target})
    assert raw("s3://bucket/m.safetensors", "t") == BIG
    assert (s3.log[1].path, s3.log[1].reply.status) == (target, 206)
