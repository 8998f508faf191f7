"""Codes and `allow`, through each way in."""

import logging
import os
import pickle

import numpy as np
import pytest
import weightmap
import weightmap.numpy
from support import ROOT

RANKS = ROOT / "tests/models/distributed/hub"
CODE = "unknown-ranks"


def codes(diagnostics):
    return [each["code"] for each in diagnostics]


@pytest.mark.parametrize(
    "opener", [weightmap.open, lambda path, **more: weightmap.safe_open(path, "numpy", **more)]
)
def test_a_refusal_has_a_code_that_allows_it(opener):
    with pytest.raises(weightmap.UnsupportedError, match="allow") as caught:
        opener(RANKS)
    assert caught.value.code == pickle.loads(pickle.dumps(caught.value)).code == CODE
    assert "--allow" not in str(caught.value)
    with pytest.warns(weightmap.ModelWarning) as warned:
        opened = opener(RANKS, allow=CODE)
    assert codes(opened.diagnostics) == [CODE] and opened.diagnostics[0]["level"] == "warning"
    (warning,) = [each.message for each in warned]
    assert warning.code == pickle.loads(pickle.dumps(warning)).code == CODE


def test_load_file_takes_the_options_for_opening():
    with pytest.warns(weightmap.ModelWarning):
        assert weightmap.numpy.load_file(RANKS, allow=[CODE])["embed.weight"].shape == (13, 3)


def test_other_errors_have_no_code(tmp_path):
    with pytest.raises(weightmap.NotFoundError) as caught:
        weightmap.open(tmp_path / "absent")
    assert caught.value.code is None
    with pytest.raises(weightmap.ArgumentError, match="unknown-rank"):
        weightmap.open(RANKS, allow="unknown-rank")


def test_what_was_allowed_travels_with_a_pickle():
    with pytest.warns(weightmap.ModelWarning):
        model = weightmap.open(RANKS, allow=iter([CODE]))
    copy = pickle.loads(pickle.dumps(model))
    assert copy is not model and copy.diagnostics == model.diagnostics
    assert pickle.loads(pickle.dumps(model["gain"][1])).numpy().shape == (1, 3)
    assert [finding["kind"] for finding in copy.verify()["findings"]] == ["checkpoint"]


@pytest.mark.filterwarnings("error")
def test_a_note_is_logged_and_is_no_warning(caplog):
    with caplog.at_level(logging.INFO, "weightmap"):
        model = weightmap.open(RANKS.with_name("safe"))
    assert "optimizer-state" in codes(model.diagnostics) and "[optimizer-state]" in caplog.text
    assert model.warnings == []


def test_references_that_cannot_be_checked(tmp_path):
    file, references = tmp_path / "m.safetensors", tmp_path / "refs.json"
    weightmap.numpy.save_file({"t": np.zeros(2_000_000, "f4")}, file)
    weightmap.open(file).references(references)
    assert weightmap.verify_references(references, allow=[CODE])["ok"]
    os.utime(file, (1e9, 1e9))
    with pytest.warns(weightmap.ModelWarning) as warned:
        report = weightmap.verify_references(references)
    assert not report["ok"] and codes(report["diagnostics"]) == [warned[0].message.code]
