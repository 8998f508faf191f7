"""weightmap verify, stats, hash and diff."""

import hashlib
import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest
import xxhash
from corpus_cases import CASES, CORPUS
from safetensors.numpy import save_file
from support import (
    IS_WINDOWS,
    ROOT,
    failure,
    floats,
    query,
    raw,
    run,
    text,
    write_bytes_as,
    write_shards,
    write_vectors,
)
from wide_models import values_in, write_model

RNG = np.random.default_rng(0)
LARGE = RNG.normal(3, 0.01, (701, 1003)).astype("f4")


@pytest.fixture
def saved(tmp_path):
    def save(name="m", **tensors):
        save_file(tensors, tmp_path / name)
        return tmp_path / name

    return save


def assert_stats(row, values):
    values = values.astype("f8").ravel()
    finite = values[np.isfinite(values)]
    assert (row["zeros"], row["nans"], row["infinities"]) == (
        (values == 0).sum(),
        np.isnan(values).sum(),
        np.isinf(values).sum(),
    )
    if finite.size:
        assert (row["min"], row["max"]) == (finite.min(), finite.max())
        assert row["mean"] == pytest.approx(finite.mean(), rel=1e-11, abs=1e-13 * abs(finite).max())
        assert row["std"] == pytest.approx(finite.std(), rel=1e-9)
    else:
        assert [row[key] for key in ["min", "max", "mean", "std"]] == [None] * 4


def test_stats_are_numpys(saved):
    holes = LARGE.copy()
    holes[0, 0], holes[5, 7], holes[700, 1002], holes[9] = np.nan, np.inf, -np.inf, -0.0
    tensors = {
        "large": LARGE,
        "holes": holes,
        "bf16": (LARGE - 3).astype(ml_dtypes.bfloat16),
        "far": LARGE.astype("f8") + 1e5,
        "negative": -LARGE[:8],
        "huge": LARGE[:8] * 1e37,
        "i8": np.arange(-128, 128, dtype="i1"),
        "i32": np.arange(2**30, 2**30 + 64, dtype="i4"),
        "bool": LARGE > 3,
        "nan": np.full(8, np.nan, "f2"),
        "empty": np.zeros((0, 3), "f4"),
        "scalar": np.array(2, "f4"),
    }
    model = saved(**tensors, complex=np.array([1 + 2j, 5j], "c8"))
    rows = query("stats", model)["tensors"]
    for row in rows:
        assert_stats(row, tensors.get(row["name"], np.array([1, 2, 0, 5])))
    assert rows == query("stats", model, "--threads=1")["tensors"] and len(rows) == 13
    assert text("stats", model, "i8").splitlines()[1].split()[:4] == ["i8", "-128", "127", "-0.5"]
    assert "matches no tensor" in failure("stats", model, "i9", status=2)


@pytest.mark.parametrize(
    "case", ["gguf/every-block-type", "torch/views", "safetensors/sub-byte", "ggml/ggjt1"]
)
def test_stats_see_decoded_values(case):
    for row in query("stats", CORPUS / case)["tensors"]:
        assert_stats(row, floats(CORPUS / case, row["name"]))


def documented_hash(tensors):
    """`tensors` is {name: (dtype, shape, bytes, bytes in a block)}."""
    whole, each = 0, {}
    for name, (dtype, shape, data, block) in sorted(tensors.items()):
        value = xxhash.xxh64_intdigest(f"{dtype}[{','.join(map(str, shape))}]".encode())
        size = block << ((2**20 // block).bit_length() - 1)
        for at in range(0, len(data), size):
            value = xxhash.xxh64_intdigest(
                xxhash.xxh64_intdigest(data[at : at + size]).to_bytes(8, "little"), value
            )
        whole = xxhash.xxh64_intdigest(
            value.to_bytes(8, "little"), xxhash.xxh64_intdigest(name.encode(), whole)
        )
        each[name] = f"{value:016x}"
    return f"{whole:016x}", each


def hashes(*args):
    result = query("hash", *args)
    return result["hash"], {row["name"]: row["hash"] for row in result["tensors"]}


def test_the_hash_is_the_documented_one(tmp_path):
    tensors = {f"t{n}": ("U8", [n], RNG.bytes(n), 1) for n in range(70)}
    tensors |= {
        "é": ("F32", LARGE.shape, LARGE.tobytes(), 4),
        "six": ("F6_E2M3", [2_000_000], RNG.bytes(1_500_000), 3),
        "scalar": ("I16", [], b"ab", 2),
    }
    model = write_bytes_as(tmp_path / "m", {name: fields[:3] for name, fields in tensors.items()})
    assert hashes(model) == documented_hash(tensors)
    assert text("hash", ROOT / "examples/tiny-moe").splitlines()[-1].startswith("bdc9cce29df26926")


def test_the_hash_ignores_container_order_and_layout(saved, tmp_path):
    want = hashes(saved(a=LARGE, b=LARGE[:9].astype("f2")))
    np.savez_compressed(tmp_path / "m.npz", b=LARGE[:9].astype(">f2"), a=np.asfortranarray(LARGE))
    run("convert", tmp_path / "m", "-o", tmp_path / "m.gguf", "--container-only")
    run("convert", tmp_path / "m", "-o", tmp_path / "shards", "--max-shard-size=1MB")
    assert [hashes(tmp_path / name) for name in ["m.npz", "m.gguf", "shards"]] == [want] * 3
    assert query("stats", tmp_path / "m.npz") == query("stats", tmp_path / "m")
    assert query("diff", tmp_path / "m.npz", tmp_path / "m.gguf")["equal"]


def test_diff_measures_as_numpy_does(saved):
    tuned = (LARGE + RNG.normal(0, 1e-3, LARGE.shape)).astype("f2")
    same = {"h.0.same": LARGE[:2], "h.1.same": np.array([np.nan, np.inf, 0], "f4")}
    a = saved("a", **same, **{"h.0.w": LARGE, "gone": LARGE[0], "turned": LARGE[:2, :3].copy()})
    b = saved("b", **same, **{"h.0.w": tuned, "new": LARGE[0], "turned": LARGE[:3, :2].copy()})
    result = query("diff", a, b, status=1)
    assert [
        result[key] for key in ["equal", "only_in_a", "only_in_b", "reshaped", "unchanged_count"]
    ] == [False, ["gone"], ["new"], ["turned"], 2]
    changed, turned = result["changed"]
    x, y = LARGE.astype("f8").ravel(), tuned.astype("f8").ravel()
    assert changed["max_abs"] == abs(x - y).max() and turned["max_abs"] is None
    assert changed["rms"] == pytest.approx(np.sqrt(((x - y) ** 2).mean()), rel=1e-10)
    assert changed["cosine_distance"] == pytest.approx(
        1 - x @ y / np.sqrt((x @ x) * (y @ y)), rel=1e-5
    )
    assert result["layers"][0]["rms"] == pytest.approx(changed["rms"] * np.sqrt(701 / 703))
    assert query("diff", a, b, "h.*", "--tolerance", changed["max_abs"])["equal"]
    assert not query("diff", a, b, "h.*", "--tolerance", changed["max_abs"] * 0.999, status=1)[
        "equal"
    ]
    assert "F32 [2, 3] -> F32 [3, 2]" in text("diff", a, b, status=1)


@pytest.mark.parametrize(
    ("a", "b", "largest"),
    [
        (np.array([2**62 + 1]), np.array([2**62]), 1),
        (np.array([2**64 - 1], "u8"), np.array([2**64 - 4], "u8"), 3),
        (np.array([-(2**53) - 1]), np.array([-(2.0**53)]), 1),
        (np.array([1e-200]), np.array([0.0]), 1e-200),
        (np.ones(8, "f4"), np.array([np.nan] + [1] * 7, "f4"), "Infinity"),
        (np.full(8, np.inf, "f4"), np.full(8, -np.inf, "f4"), "Infinity"),
        (np.array([1 + 2j], "c8"), np.array([1 + 3j], "c8"), 1),
        (np.array([1], "c8"), np.array([1], "f4"), None),
    ],
)
def test_no_difference_slips_through(saved, a, b, largest):
    assert (
        query("diff", saved("a", t=a), saved("b", t=b), status=1)["changed"][0]["max_abs"]
        == largest
    )


def test_an_unknown_dtype_is_compared_by_its_bytes(tmp_path):
    a, b = (write_bytes_as(tmp_path / n, {"t": ("F3", [8], n.encode() * 3)}) for n in "ab")
    assert query("diff", a, a)["equal"] and query("diff", a, b, status=1)["changed"]
    assert query("stats", a)["diagnostics"][-1]["code"] == "not-checked"


def test_verify_names_bad_values(saved):
    model = saved(fine=LARGE, zero=np.zeros(9, "f2"), broken=np.array([1, np.nan, np.inf], "f4"))
    result = query("verify", model, status=1)
    assert [(f["kind"], f["tensor"]) for f in result["findings"] + result["notes"]] == [
        ("non_finite", "broken"),
        ("zero", "zero"),
    ]
    assert "note: zero is all zero" in text("verify", model, "fine", "zero")


@pytest.mark.parametrize(
    "name",
    [n for n, case in CASES.items() if case.get("warns")]
    + ["safetensors/missing-shard", "safetensors/truncated"],
)
def test_verify_finds_what_strict_refuses(name):
    result = query("verify", CORPUS / name / CASES[name]["open"], status=1)
    assert result["findings"][0]["kind"] == "format"


def test_verify_notes_a_false_total(tmp_path):
    index = write_shards(tmp_path, {"a.safetensors": {"a": b"12"}}) / "model.safetensors.index.json"
    assert not query("verify", tmp_path)["notes"]
    index.write_text(index.read_text().replace('"total_size": 2', '"total_size": 1'))
    assert query("verify", tmp_path)["notes"][0]["kind"] == "index"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_verify_checks_crcs(tmp_path, save):
    save(tmp_path / "m.npz", a=LARGE, b=LARGE)
    assert query("verify", tmp_path / "m.npz")["crc_count"] == 2
    content = bytearray((tmp_path / "m.npz").read_bytes())
    content[zipfile.ZipFile(tmp_path / "m.npz").getinfo("b.npy").header_offset + 100_000] ^= 1
    (tmp_path / "m.npz").write_bytes(content)
    assert "b.npy" in query("verify", tmp_path / "m.npz", status=1)["findings"][0]["message"]


@pytest.mark.parametrize("size", [1, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 3_000_000])
def test_verify_checks_the_digest_that_a_download_left(tmp_path, size):
    model = write_vectors(tmp_path / "m.safetensors", {"a": b"x" * size})
    note = tmp_path / ".cache/huggingface/download/m.safetensors.metadata"
    note.parent.mkdir(parents=True)
    note.write_text(f"{'a' * 40}\n{hashlib.sha256(model.read_bytes()).hexdigest()}\n1.5\n")
    assert query("verify", tmp_path)["sha256_count"] == 1
    write_vectors(model, {"a": b"y" * size})
    assert query("verify", tmp_path, status=1)["findings"][0]["kind"] == "checksum"


@pytest.mark.skipif(IS_WINDOWS, reason="links are not followed by name there")
def test_verify_checks_a_blob_against_its_name(tmp_path):
    (tmp_path / "blobs").mkdir()
    blob = shutil.move(write_vectors(tmp_path / "m", {"a": b"1"}), tmp_path / "blobs" / ("0" * 64))
    (tmp_path / "model.safetensors").symlink_to(blob)
    assert "SHA-256" in text("verify", tmp_path, status=1) and raw(tmp_path, "a") == b"1"


def test_a_diff_ranks_by_relative_change(saved):
    ones = np.ones(8, "f4")
    a = saved("a", **{f"t{i}": ones * 10**i for i in range(12)})
    b = saved("b", **{f"t{i}": ones * 10**i * (1 + (i * 5 % 12 + 1) / 100) for i in range(12)})
    ranked = [line.split()[1:3] for line in text("diff", a, b, status=1).splitlines()[1:4]]
    assert ranked == [["t7", "12.00%"], ["t2", "11.00%"], ["t9", "10.00%"]]
    assert text("diff", a, b, "--all", status=1).count("~") == 12


def test_a_diff_against_a_quantised_model_leads_with_the_worst(tmp_path):
    source, output = write_model(tmp_path / "m.gguf"), tmp_path / "q.gguf"
    run("convert", source, "-o", output, "--quant=q8_0", "--tensor-type=blk.1.ffn_up.weight=q2_k")
    lines = text("diff", source, output, status=1).splitlines()
    assert lines[1].split()[:2] == ["~", "blk.1.ffn_up.weight"] and "F16 -> Q2_K" in lines[1]
    assert "and 6 more" in lines[11] and any("feed-forward" in line for line in lines)
    assert text("diff", source, output, "--all", status=1).count("~") == 16
    a, b = values_in(source), values_in(output)
    names = [name for name in a if ".ffn_" in name and "norm" not in name]
    want = np.linalg.norm([a[n] - b[n] for n in names]) / np.linalg.norm([a[n] for n in names])
    roles = {row["name"]: row for row in query("diff", source, output, status=1)["roles"]}
    assert roles["feed-forward"]["relative_rms"] == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize("mix", ["f16", "q8_0"])
def test_a_diff_compares_the_shared_rows_of_a_resized_embedding(mix, tmp_path):
    small, large = (write_model(tmp_path / f"{n}.gguf", layers=1, tokens=n) for n in [40, 48])
    run("convert", large, "-o", tmp_path / "q.gguf", "--quant", mix)
    result = query("diff", small, tmp_path / "q.gguf", status=1)
    assert result["reshaped"] == ["output.weight", "token_embd.weight"]
    row = result["changed"][-1]
    gaps = values_in(tmp_path / "q.gguf")[row["name"]][:40] - values_in(small)[row["name"]]
    assert (row["shared_rows"], row["max_abs"]) == (40, pytest.approx(abs(gaps).max()))
    assert "[48, 256]" in text("diff", small, tmp_path / "q.gguf", status=1)
