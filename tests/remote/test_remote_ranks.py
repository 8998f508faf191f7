"""Distributed checkpoints on S3, and on a server without listings."""

import shutil

import pytest
from support import ROOT, codes, failure, query, refusal, run

SAVED = ROOT / "tests/models/distributed"


def assert_joins(location, case):
    allow = ["--allow=unknown-ranks"] if case == "hub" else []
    remote, local = (query("hash", source, *allow) for source in [location, SAVED / case])
    assert remote["tensors"] == local["tensors"]


@pytest.mark.parametrize("case", ["dcp-toy", "alone", "safe", "hub", "ranks-toy", "zero-3"])
def test_in_a_bucket(bucket, tmp_path, case):
    shutil.copytree(SAVED / case, tmp_path / "run")
    assert_joins("s3://bucket/run", case)


@pytest.mark.parametrize(
    ("case", "file"),
    [("dcp-toy", ""), ("zero-2", ""), ("ranks-toy", "model_world_size_4_rank_1.pt")],
)
def test_without_listings(web, tmp_path, case, file):
    shutil.copytree(SAVED / case, tmp_path / "run")
    assert_joins(f"{web.url}/run/{file}", case)


def test_a_missing_rank_in_a_bucket(bucket, tmp_path):
    shutil.copytree(SAVED / "dcp-toy", tmp_path / "run")
    (tmp_path / "run/__3_0.distcp").unlink()
    assert "missing rank 3 (__3_0.distcp)" in failure("ls", "s3://bucket/run/")


def test_listing_costs_one_request_for_each_rank(bucket, tmp_path):
    shutil.copytree(SAVED / "dcp-toy", tmp_path / "run")
    query("ls", "s3://bucket/run/")
    assert sum(".distcp" in seen.path for seen in bucket.log) == 4


def test_weights_beside_a_checkpoint(bucket, tmp_path):
    folder = shutil.copytree(SAVED / "zero-3", tmp_path / "run")
    run("convert", SAVED / "dcp-toy.pt", "-o", folder / "model.safetensors")
    assert "global_step1" in refusal("newer-checkpoint", "ls", "s3://bucket/run")
    # What a Trainer has saved costs no requests for its checkpoint, nor for another form.
    (folder / "trainer_state.json").write_text('{"global_step": 1}')
    shutil.copy(SAVED / "dcp-toy.pt", folder / "pytorch_model.bin")
    bucket.log.clear()
    assert codes(query("ls", "s3://bucket/run")) == ["same-weights"]
    assert not [seen for seen in bucket.log if seen.path.endswith((".pt", ".bin"))]
