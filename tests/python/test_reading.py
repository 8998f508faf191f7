"""Reading into the caller's arrays, in batches, and past the page cache."""

import os
import pickle
import weakref

import numpy as np
import pytest
import weightmap
from safetensors.numpy import save_file

VALUES = {f"t{i}": np.arange(5**i * 2, dtype="f4").reshape(2, -1) for i in range(9)}


@pytest.fixture
def file(tmp_path):
    save_file(VALUES, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def test_out_is_filled_in_its_own_dtype(file):
    model = weightmap.open(file)
    fused = np.zeros((4, 25), "f8")
    out = {"a": fused[:2], "b": fused[2:]}
    got = weightmap.read({"a": model["t2"], "c": model["t1"], "b": model["t3"][:, :25]}, out=out)
    assert list(got) == ["a", "c", "b"] and got["a"] is out["a"]
    assert (fused == np.concatenate([VALUES["t2"], VALUES["t3"][:, :25]])).all()
    assert (got["c"] == VALUES["t1"]).all()


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ({"t1": np.zeros((5, 2), "f4")}, "has shape"),
        ({"t1": np.zeros((5, 2), "f4").T}, "contiguous"),
        ({"t1": np.zeros((2, 5), ">f4")}, "contiguous"),
        ({"t1": np.frombuffer(bytes(40), "f4").reshape(2, 5)}, "writable"),
        ({"t1": [0] * 10}, "array"),
        ({"other": np.zeros((2, 5), "f4")}, "not among"),
    ],
)
def test_an_out_that_does_not_fit(file, out, words):
    with pytest.raises(weightmap.ArgumentError, match=words):
        weightmap.read(weightmap.open(file), out=out)


def test_iterate_keeps_only_what_it_has_not_given(file):
    given = []
    for name, array in weightmap.iterate(weightmap.open(file), batch_size="1KB"):
        assert (array == VALUES[name]).all() and all(earlier() is None for _, earlier in given)
        given.append((name, weakref.ref(array)))
    assert [name for name, _ in given] == list(VALUES)
    assert list(weightmap.iterate({})) == []


def test_iterate_reads_one_batch_ahead(file):
    arrays = weightmap.iterate(weightmap.open(file), batch_size=1)
    assert next(arrays)[0] == "t0"
    os.truncate(file, 0)
    with pytest.raises(weightmap.Error, match="changed"):
        for name, _ in arrays:
            assert name == "t1"


@pytest.mark.filterwarnings("ignore:direct=True has no effect")
def test_direct_arrays_lie_as_the_file_has_them(file):
    model = weightmap.open(file, direct=True)
    tensor = pickle.loads(pickle.dumps(model["t8"][1:]))
    array = tensor.numpy()
    assert (array == VALUES["t8"][1:]).all() and array.flags.writeable
    assert array.ctypes.data % 4096 == tensor.offset % 4096 != 0
