"""The histograms and heat maps in the data of a report, against NumPy."""

import numpy as np
import pytest
from pages import page_tensors
from safetensors.numpy import save_file
from support import ROOT, codes, failure, query, run, write_bytes_as


def pictures_in(path):
    return [tensor["picture"] for tensor in page_tensors(path)]


@pytest.fixture
def picture_of(tmp_path):
    def draw(*arrays):
        for i, array in enumerate(arrays):
            save_file({"t": array}, tmp_path / str(i))
        sources = [tmp_path / str(i) for i in range(len(arrays))]
        run("report", *sources, "--values", "-o", tmp_path / "p.html")
        return pictures_in(tmp_path / "p.html")[0]

    return draw


def digits(text):
    return np.array([ord(digit) - ord("?") for digit in text])


def rms(values):
    return np.sqrt(np.mean(np.float64(values) ** 2))


def bands(length):
    return np.arange(length) * min(16, length) // length


@pytest.mark.parametrize("seed", range(8))
def test_a_picture_is_of_all_the_values(picture_of, seed):
    rng = np.random.default_rng(seed)
    shape = [(701, 1003), (5, 37, 1300), (300_001,), (3, 7)][seed % 4]
    values = rng.standard_t(5, shape) * 10.0 ** rng.integers(-9, 9)
    # The range grows from piece to piece.
    values = (
        values * np.linspace(0.1, 3, values.size).reshape(shape) + seed // 4 * 99 * values.std()
    ).astype("f4")
    got = picture_of(values)
    assert [got["rms"], got["least"], got["most"]] == pytest.approx(
        [rms(values), values.min(), values.max()], 6e-3
    )

    bins = np.floor(np.ldexp(np.float64(values), -got["exponent"])).astype(int).ravel()
    counts = np.bincount(bins - got["first"])
    assert 32 <= len(counts) <= 64
    assert digits(got["bins"]).tolist() == np.ceil(np.sqrt(counts / counts.max()) * 63).tolist()

    matrix = values.reshape(-1, shape[-1])
    down, across = map(bands, matrix.shape)
    heats = np.array(
        [rms(matrix[down == i][:, across == j]) for i in set(down) for j in set(across)]
    )
    assert abs(digits(got["cells"]) - 63 * (heats - heats.min()) / np.ptp(heats)).max() < 1.01
    assert got["hottest"] == round(100 * heats.max() / rms(values))


@pytest.mark.parametrize(
    ("values", "bins", "not_finite"),
    [
        (np.zeros((4, 4), "f2"), 1, 0),
        (np.array(7, "i8"), 1, 0),
        (np.float32([np.nan, np.inf]), 0, 2),
        (np.float32([1, np.nan, 1]), 1, 1),
        (np.float64([-1.7e308, 1.7e308, 5e-324]), 3, 0),
        (np.complex64([[1 + 2j, 1 + 3j]]), 3, 0),
    ],
)
def test_odd_values(picture_of, values, bins, not_finite):
    got = picture_of(values)
    assert (np.count_nonzero(digits(got["bins"])), got["not_finite"]) == (bins, not_finite)


def test_two_models_give_their_difference_and_its_place(picture_of):
    a = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
    a[0, 0] = np.nan
    b = a.copy()
    b[8:12, 60:] += 2
    got = picture_of(a, b)
    assert np.flatnonzero(digits(got["cells"])).tolist() == [2 * 16 + 15]
    assert (got["rms"], got["least"], got["most"], got["not_finite"]) == (0.125, 0, 2, 0)
    assert got["own"] == pytest.approx(rms(np.nan_to_num(a)), 6e-3)


def test_a_model_is_compared_with_its_gguf_as_by_diff(tmp_path):
    source, file = ROOT / "examples" / "tiny-llama", tmp_path / "m.gguf"
    run("convert", source, "-o", file, "--quant=q8_0")
    run("report", source, file, "-o", tmp_path / "p.html")
    pictures = pictures_in(tmp_path / "p.html")
    want = sorted(row["rms"] for row in query("diff", source, file, status=1)["changed"])
    assert sorted(each["rms"] for each in pictures if each["rms"]) == pytest.approx(want, 6e-3)
    assert "file of the source" in failure("report", source, file, "-o", file, status=2)


def test_tensors_without_values_have_no_picture(tmp_path):
    tensors = {"empty": ("F32", [0, 3], b""), "odd": ("X9", [2], b"ab")}
    source = write_bytes_as(tmp_path / "m", tensors)
    assert "not-checked" in codes(query("report", source, "--values", "-o", tmp_path / "p.html"))
    assert pictures_in(tmp_path / "p.html") == [0, 0]
