"""Pickles that torch would not write: old, odd and oversized ones."""

import pickle
import struct
import zipfile

import pytest
from support import codes, failure, names, query, raw

DATA = struct.pack("<4f", 1, 2, 3, 4)


def tensor(shape=b"K\4", strides=b"K\1", offset=b"K\0"):
    """With Python 2's strings."""
    storage = b"(U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\4tQ"
    return (
        b"ctorch._utils\n_rebuild_tensor\n("
        + storage
        + offset
        + b"("
        + shape
        + b"t("
        + strides
        + b"ttR"
    )


@pytest.fixture
def save(tmp_path):
    def write(body, data=DATA, **members):
        with zipfile.ZipFile(tmp_path / "m.pt", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in (
                {"data.pkl": b"\x80\2" + body + b".", "data/0": data} | members
            ).items():
                archive.writestr(f"m/{name}", content)
        return tmp_path / "m.pt"

    return write


def test_a_python_2_ordered_dict(save):
    assert raw(save(b"ccollections\nOrderedDict\n]](U\1w" + tensor() + b"ea\x85R"), "w") == DATA


def test_big_endian_storages(save):
    assert raw(save(tensor(), struct.pack(">4f", 1, 2, 3, 4), byteorder=b"big"), "m") == DATA


def test_nothing_is_run(save, tmp_path):
    marker = tmp_path / "marker"
    file = save(b"}(U\1acos\nmkdir\n(V" + bytes(marker) + b"\ntRU\1w" + tensor() + b"u")
    assert query("info", file)["foreign_globals"] == ["os.mkdir"]
    assert names(file) == ["w"] and not marker.exists()


@pytest.mark.parametrize("protocol", range(6))
def test_scalars_in_every_protocol(save, protocol):
    scalars = {
        "epoch": 3,
        "big": -(2**40),
        "lr": 1e-3,
        "on": True,
        "name": "é层\n😀\\",
        "betas": [0.9, 2],
    }
    others = {"set": frozenset(), "huge": 2**100, "bytes": b"\xff", "none": None}
    assert query("meta", save(pickle.dumps(scalars | others, protocol)[:-1]))["metadata"] == scalars


def test_a_storage_that_no_tensor_reaches(save):
    assert "stray-bytes" in codes(
        query("ls", save(b"(U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\4tQ"))
    )


@pytest.mark.parametrize(
    "body",
    [
        tensor(b"K\5"),
        tensor(offset=b"K\1"),
        tensor(strides=b"J\xff\xff\xff\xff"),
        tensor(strides=b""),
    ],
)
def test_a_view_outside_its_storage(save, body):
    assert "outside any storage" in failure("ls", save(body))


def test_a_short_storage(save):
    assert "truncated" in failure("ls", save(tensor(), DATA[:-1]))


@pytest.mark.parametrize(
    "body", [b"", b"0", b"t", b"Na", b"h\5", b"}Ns", b"\xff", b"R", b"(Nd", b"X\xff\xff\xff\x7f"]
)
def test_damaged_pickles(save, body):
    assert "m.pt" in failure("ls", save(body))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (b"N" + b"\x85" * 100_000, "nesting"),
        (b"N0" * 2_100_000 + b"N", "pickle-steps"),
        (b"N" + b"2\x86" * 60, "pickle-steps"),
        (b"Nr\xff\xff\xff\xff", "pickle-steps"),
        (tensor(b"J\0\0\0\x40" * 2, b"K\0K\0"), "expansion"),
        (tensor(b"K\1" * 100, b"K\1" * 100), "rank"),
        (b"(X\0\0\1\0" + b"a" * 65536 + b"2" * 60 + b"t" + b"2\x86" * 6, "header-bytes"),
    ],
    ids=["deep", "long", "shared", "memo", "broadcast", "rank", "shared text"],
)
def test_limits(save, body, limit):
    assert f"--limit {limit}=" in failure("ls", save(body))
