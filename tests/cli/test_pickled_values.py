"""Each value in a pickle becomes a tensor or metadata, or is reported."""

import pickle
import zipfile

import numpy as np
import pytest
from corpus_cases import CORPUS
from support import failure, names, query, raw, said

CUBE = np.arange(-12, 12).reshape(2, 3, 4)
ARRAYS = {kind: CUBE.astype(kind) for kind in ["?", "u1", "f2", "i8", "c8", ">f4"]}
ARRAYS |= {
    "fortran": CUBE.T,
    "axes": CUBE.transpose(1, 2, 0),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3)),
}


@pytest.fixture
def save(tmp_path):
    def write(content, protocol=2, change=lambda data: data):
        with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
            archive.writestr("m/data.pkl", change(pickle.dumps(content, protocol)))
        return tmp_path / "m.pt"

    return write


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_are_tensors(save, protocol):
    file = save(ARRAYS, protocol)
    listing = query("ls", file)
    assert {t["name"]: tuple(t["shape"]) for t in listing["tensors"]} == {
        name: array.shape for name, array in ARRAYS.items()
    }
    assert listing["warnings"] == []
    assert not any(t["offset"] for t in listing["tensors"])
    for name, array in ARRAYS.items():
        assert raw(file, name) == array.astype(array.dtype.newbyteorder("<")).tobytes(), name


def test_an_array_with_two_names_is_counted_once(save):
    file = save({"a": CUBE, "b": CUBE, "c": CUBE.copy()})
    assert [t.get("tied_to") for t in query("ls", file)["tensors"]] == [None, "a", None]


def test_an_array_of_objects_is_a_container(save):
    assert names(save({"o": np.array([{"w": CUBE}, None])})) == ["o.0.w"]


def test_numpy_scalars_are_metadata(save):
    scalars = {kind: np.dtype(kind).type(3) for kind in ["?", "u1", "u8", "f2", "f4", "f8"]}
    scalars["i2"] = np.int16(-3)
    assert query("meta", save(scalars))["metadata"] == {k: v.item() for k, v in scalars.items()}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "value",
    [b"\xff", 2**100, [0.5] * 65, np.array(["ab"]), np.zeros(2, "f4,i4"), np.complex64(1j)],
    ids=["bytes", "huge", "long list", "text array", "records", "complex"],
)
def test_what_is_left_out_is_named(save, value, protocol):
    file = save({"w": CUBE, "x": {"y": value}}, protocol)
    assert names(file) == ["w"] and " x.y," in said(query("ls", file, "--strict"), "not-listed")


def test_an_array_with_too_few_bytes_is_not_read(save):
    file = save({"w": np.zeros(7)}, change=lambda data: data.replace(b"K\7\x85", b"K\x08\x85"))
    assert names(file) == [] and " w," in said(query("ls", file), "not-listed")


def test_an_array_has_no_place_to_refer_to(save, tmp_path):
    assert "pickled" in failure("refs", save({"w": CUBE}), "-o", tmp_path / "r.json")


def test_tensors_of_several_parts_are_named():
    message = said(query("ls", CORPUS / "torch/composites"), "not-decoded")
    assert "coo, csr" in message and "whole, rows" in message
    assert "w (DTensor [8, 4])" in said(query("ls", CORPUS / "torch/dtensor"), "no-values")
