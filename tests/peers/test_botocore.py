"""botocore reads the settings, and finds the buckets, as our own tests expect. It sends nothing."""

import os

import botocore.session
import pytest
from aws_settings import KEYS, SETTINGS, set_up
from support import ROOT

ADDRESSES = [row.split() for row in (ROOT / "tests/s3_addresses.txt").read_text().splitlines()]
HERE, ELSEWHERE = "http://127.0.0.1:9", "http://127.0.0.1:7"


class Prepared(Exception):
    pass


def prepare_request(bucket):
    def stop(request, **details):
        raise Prepared(request)

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    client = botocore.session.Session().create_client("s3")
    client.meta.events.register("before-send", stop)
    with pytest.raises(Prepared) as caught:
        client.get_object(Bucket=bucket, Key="key")
    return caught.value.args[0]


@pytest.mark.parametrize("case", SETTINGS)
def test_settings(home, case):
    set_up(home, SETTINGS[case], HERE, ELSEWHERE)
    request = prepare_request("bucket")
    assert request.url == f"{HERE}/bucket/key"
    assert b"Credential=right/" in request.headers["Authorization"]
    assert "X-Amz-Security-Token" not in request.headers


@pytest.mark.parametrize(("region", "style", "variants", "endpoint", "bucket", "url"), ADDRESSES)
def test_addresses(home, region, style, variants, endpoint, bucket, url):
    config = f"[default]\n{KEYS}region = {region}\n"
    config += "".join(f"use_{v}_endpoint = true\n" for v in variants.split(",") if v != "-")
    config += "" if endpoint == "-" else f"endpoint_url = {endpoint}\n"
    config += "" if style == "auto" else f"s3 =\n  addressing_style = {style}\n"
    set_up(home, ({}, config, ""), HERE, ELSEWHERE)
    assert prepare_request(bucket).url == f"{url}/key"
