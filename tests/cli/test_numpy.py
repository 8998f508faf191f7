""".npy and .npz files from NumPy."""

import zipfile

import numpy as np
import pytest
from support import failure, names, query, raw, told

CUBE = np.arange(-30, 30).reshape(3, 4, 5)
ARRAYS = {
    kind: CUBE.astype(kind) for kind in ["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8", "c16"]
}
ARRAYS |= {
    f"big_{kind}": (CUBE * 1.5j if kind[0] == "c" else CUBE).astype(f">{kind}")
    for kind in ["i2", "f8", "c8"]
}
ARRAYS |= {
    "fortran": np.asfortranarray(CUBE.astype(">f4")),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3)),
}


def little(array):
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    save(tmp_path / "m.npz", **ARRAYS)
    assert {t["name"]: tuple(t["shape"]) for t in query("ls", tmp_path)["tensors"]} == {
        k: v.shape for k, v in ARRAYS.items()
    }
    for name, array in ARRAYS.items():
        assert raw(tmp_path, name) == little(array), name
    assert raw(tmp_path, "fortran", "--slice", "1:,::-2,3") == little(
        ARRAYS["fortran"][1:, ::-2, 3]
    )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_is_named_after_its_file(tmp_path, version):
    with open(tmp_path / "cube.npy", "wb") as file:
        np.lib.format.write_array(file, CUBE, version)
    assert raw(tmp_path / "cube.npy", "cube") == CUBE.tobytes()


def test_a_large_compressed_array_on_many_threads(tmp_path):
    values = np.arange(6_000_000, dtype=np.int32).reshape(2000, 3000) % 1009
    np.savez_compressed(tmp_path / "m.npz", t=values)
    assert raw(tmp_path, "t", "--threads=4") == values.tobytes()
    assert raw(tmp_path, "t", "--slice", "::-400,5::700") == values[::-400, 5::700].tobytes()


def test_damaged_compressed_data(tmp_path):
    np.savez_compressed(
        tmp_path / "m.npz", t=np.random.default_rng(0).integers(0, 256, 200_000, np.uint8)
    )
    data = bytearray((tmp_path / "m.npz").read_bytes())
    data[150_000] ^= 1
    (tmp_path / "m.npz").write_bytes(data)
    assert "Download it again" in failure("get", tmp_path, "t", "--raw")


def test_other_dtypes_are_listed_and_never_unpickled(tmp_path):
    np.savez(
        tmp_path / "m.npz",
        o=np.array([{}]),
        s=np.array(["ab"]),
        r=np.zeros(2, [("shape", "f4")]),
        w=CUBE,
    )
    assert names(tmp_path) == ["o", "r", "s", "w"]
    assert "<U2" in told("unknown-dtype", tmp_path)


def test_a_zip_of_something_else(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("model.safetensors", b"")
    assert "Unpack it" in failure("ls", tmp_path)
