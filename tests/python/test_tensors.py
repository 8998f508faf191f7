"""Lazy tensors: indexing, casts, and arrays that are safe to keep and to write to."""

import gc
import hashlib
import pickle

import ml_dtypes
import numpy as np
import pytest
import weightmap
import weightmap.numpy
from corpus_cases import CASES, CORPUS
from lora import factors, noise, product, write_adapter
from safetensors.numpy import save_file

CUBE = np.arange(6 * 7 * 8, dtype="f4").reshape(6, 7, 8)


@pytest.fixture
def file(tmp_path):
    save_file({"cube": CUBE, "large": np.arange(1 << 20, dtype="i4")}, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.mark.filterwarnings("ignore::weightmap.ModelWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_corpus(name):
    case = CASES[name]
    words = case.get("args", [])
    options = {"root": words[1]} if "--root" in words else {word[2:]: True for word in words}
    if "error" in case:
        with pytest.raises(weightmap.FormatError, match=f"(?i){case['error']}"):
            weightmap.open(CORPUS / name / case["open"], **options)
        return
    model = weightmap.open(CORPUS / name / case["open"], **options)
    assert {k: list(t.shape) for k, t in model.items()} == {
        k: v["shape"] for k, v in case["tensors"].items()
    }
    for key, want in case["tensors"].items():
        if "raw" in want:
            assert hashlib.sha256(model[key].tobytes()).hexdigest()[:32] == want["raw"]
        if "f32" in want:
            values = model[key].numpy()
            assert values.dtype == model[key].dtype and values.flags.aligned
            assert (
                hashlib.sha256((values.astype("f4") + np.float32(0)).tobytes()).hexdigest()[:32]
                == want["f32"]
            )


def random_key(rng):
    def subscript(extent):
        bound = lambda: rng.choice([None, *range(-extent - 2, extent + 3)])  # noqa: E731
        return [
            slice(bound(), bound(), rng.choice([None, 2, -1, -3])),
            slice(None),
            int(rng.integers(-extent, extent)),
            rng.integers(-extent, extent, 3).tolist(),
            rng.integers(0, extent, (2, 1)),
            np.arange(extent) % 3 == 0,
        ][rng.integers(6)]

    key = [subscript(extent) for extent in CUBE.shape]
    start = rng.integers(4)
    key[start : rng.integers(start, 4)] = [...]
    key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def test_indexing_is_numpys(file):
    cube, rng, refused = weightmap.open(file)["cube"], np.random.default_rng(0), 0
    for key in [[], CUBE[..., 0] > 99, (..., CUBE[0] > 9), *(random_key(rng) for _ in range(1500))]:
        try:
            want = CUBE[key]
        except IndexError:
            refused += 1
            with pytest.raises(IndexError):
                cube[key]
        else:
            np.testing.assert_array_equal(cube[key].numpy(), want, str(key), strict=True)
    assert refused < 100


@pytest.mark.parametrize(
    "key", [6, (0, 0, 0, 0), [0, 6], 1.5, "a", True, np.ones(5, bool), (..., ...)]
)
def test_a_bad_subscript_is_an_index_error(file, key):
    with pytest.raises(IndexError):
        weightmap.open(file)["cube"][key]


def test_a_quantised_tensor_is_cut_anywhere():
    tensor = next(
        t
        for t in weightmap.open(CORPUS / "gguf/every-block-type").values()
        if t.dtype_name == "Q4_K"
    )
    assert tensor[:1].dtype_name == "Q4_K" and tensor.dtype == np.float32
    np.testing.assert_array_equal(tensor[1, 3:77:5], tensor.numpy()[1, 3:77:5])
    np.testing.assert_array_equal(tensor[:, [200, 3]], tensor.numpy()[:, [200, 3]])


def test_casts(file):
    cube, large = weightmap.open(file).values()
    for dtype in ["bf16", "bfloat16", ml_dtypes.bfloat16]:
        np.testing.assert_array_equal(
            cube.astype(dtype).numpy(), CUBE.astype(ml_dtypes.bfloat16), strict=True
        )
    with pytest.raises(weightmap.UnsupportedError, match="large"):
        large.astype(np.float16).numpy()
    assert float(large.astype(np.float16, saturate=True)[-1]) == 65504
    with pytest.raises(ValueError, match="no dtype"):
        cube.astype("f33")


def test_arrays_outlive_the_model_and_never_change_it(file):
    before = file.read_bytes()
    with weightmap.open(file) as model:
        tensor = model["cube"]
        view, copy, exported = tensor.numpy(), tensor.numpy(copy=True), np.from_dlpack(tensor)
        assert np.shares_memory(view, tensor.numpy())
    with pytest.raises(ValueError, match="closed"):
        model["cube"]
    with pytest.raises(ValueError):
        view.flags.writeable = True
    copy[:] = exported[:] = -1
    np.testing.assert_array_equal(tensor, CUBE)
    del model, tensor
    gc.collect()
    np.testing.assert_array_equal(view, CUBE)
    assert file.read_bytes() == before and (exported == -1).all()


@pytest.mark.parametrize("in_memory", [False, True])
def test_views_are_pickled_as_recipes(file, in_memory):
    large = weightmap.open(file.read_bytes() if in_memory else file)["large"]
    for view, want in [
        (large[::-2].astype("f64")[:9], np.arange(2**20 - 1, 2**20 - 19, -2)),
        (large[[5, 1]], [5, 1]),
        (large[None, :3].T, [[0], [1], [2]]),
    ]:
        pickled = pickle.dumps(view)
        assert in_memory or len(pickled) < 2000
        np.testing.assert_array_equal(pickle.loads(pickled), want)


def test_one_call_reads_many(file):
    model = weightmap.open(file)
    got = weightmap.read({0: model["cube"][:, 2], "b": model["large"].astype("f32")})
    np.testing.assert_array_equal(got[0], CUBE[:, 2], strict=True)
    assert got["b"][-1] == 2**20 - 1 and got["b"].flags.writeable


@pytest.mark.parametrize(
    ("take", "refusal"), [(np.from_dlpack, BufferError), (np.asarray, ValueError)]
)
def test_a_copy_that_is_forbidden_is_not_made(tmp_path, take, refusal):
    values = np.arange(12, dtype="f4").reshape(3, 4)
    np.save(tmp_path / "t.npy", values)
    (tensor,) = weightmap.open(tmp_path / "t.npy").values()
    (unmapped,) = weightmap.open(tmp_path / "t.npy", mmap=False).values()
    np.testing.assert_array_equal(take(tensor[1:], copy=False), values[1:])
    assert take(tensor[:0], copy=False).shape == (0, 4)
    for other in (tensor[:, ::2], tensor.astype("f16"), unmapped):
        with pytest.raises(refusal, match="without a copy"):
            take(other, copy=False)
        np.testing.assert_array_equal(take(other), other.numpy())


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn"])
def test_numpy_does_not_add_up_in_a_narrow_float(tmp_path, kind):
    stored = np.random.default_rng(0).uniform(0, 1, 100_000).astype(getattr(ml_dtypes, kind))
    weightmap.numpy.save_file({"t": stored}, tmp_path / "m.safetensors")
    tensor = weightmap.open(tmp_path / "m.safetensors")["t"]
    assert np.std(tensor) == pytest.approx(stored.astype("f8").std(), rel=1e-5)
    assert np.asarray(tensor).dtype == np.array(tensor[:2]).dtype == np.float32
    for array in [tensor.numpy(), np.asarray(tensor, stored.dtype), np.asarray(tensor, copy=False)]:
        assert array.dtype == tensor.dtype == stored.dtype and (array == stored).all()


def test_a_merged_tensor_is_rounded_once_to_the_type_that_is_asked(tmp_path):
    stored = noise(32, 32).astype(ml_dtypes.bfloat16)
    weightmap.numpy.save_file({"w.weight": stored}, tmp_path / "m.safetensors")
    adapter = write_adapter(tmp_path / "adapter", factors("w"), lora_alpha=2e-5)
    tensor = weightmap.open(tmp_path / "m.safetensors", lora=adapter)["w.weight"]
    want = stored.astype("f4") + 1e-5 * product()
    np.testing.assert_allclose(tensor.astype("float32").numpy(), want, 1e-6)
    assert (tensor.numpy() == want.astype(stored.dtype)).all()


def test_arithmetic_is_a_recipe_in_f32(tmp_path):
    x, y = noise(40, 64), noise(64, 40).astype("f2")
    save_file({"x": x, "y": y, "short": x[:3]}, tmp_path / "m")
    model = weightmap.open(tmp_path / "m")
    a, b, y = model["x"], model["y"].T, y.T.astype("f4")
    cases = [(a - b, x - y), (sum([a, b, a]), x + y + x), (0.5 * a, x / 2), (-b / 4, y / -4)]
    for lazy, want in [*cases, ((a + np.float32(2) * b)[3:9, ::5].T, (x + 2 * y)[3:9, ::5].T)]:
        assert isinstance(lazy, weightmap.Tensor) and lazy.dtype_name == "F32"
        np.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)).numpy(), want, 0, 1e-6)
    assert not (x - a).any() and not (a - x).any()
    with pytest.raises(weightmap.ArgumentError, match="short"):
        a + model["short"]
    with pytest.raises(TypeError):
        a * b


def test_a_merge_is_a_model(tmp_path):
    for name, size in [("a", 1), ("b", 5)]:
        save_file({"w": CUBE * size}, tmp_path / name)
    merged = weightmap.merge(tmp_path / "a", weightmap.open(tmp_path / "b"), weights=[3, 1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(merged))["w"][2:], CUBE[2:] * 2)
    merged.convert(tmp_path / "out.safetensors")
    assert weightmap.open(tmp_path / "out.safetensors").hash() == merged.hash()
    merged.report(tmp_path / "p.html", other=weightmap.open(tmp_path / "a"))
    assert "Heat map" in (tmp_path / "p.html").read_text("utf-8")
    with pytest.raises(weightmap.UnsupportedError, match="no card"):
        merged.release(tmp_path / "release")
    with pytest.raises(weightmap.ArgumentError, match='method="task" needs'):
        weightmap.merge(tmp_path / "a", method="task")
