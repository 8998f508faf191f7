"""ONNX models from the corpus: damaged, in folders and converted. And formats that are refused."""

import shutil
import zipfile

import pytest
from corpus_cases import CORPUS
from support import codes, failure, names, query, raw, refusal, told, warnings, write_vectors


@pytest.fixture
def external(tmp_path):
    return shutil.copytree(CORPUS / "onnx/external", tmp_path / "in")


def edit(path, old, new):
    assert old in path.read_bytes() and len(old) == len(new)
    path.write_bytes(path.read_bytes().replace(old, new))


def field(number, content):
    assert len(content) < 1 << 14
    return bytes([number * 8 + 2, len(content) & 127 | 128, len(content) >> 7]) + content


def write_graph(path, graph):
    path.write_bytes(b"\x08\x08" + field(7, graph) + field(8, b"\x10\x11"))
    return path


def test_what_is_left_out_is_named():
    messages = told("not-listed", CORPUS / "onnx/nested") + told(
        "not-decoded", CORPUS / "onnx/nested"
    )
    assert all(word in messages for word in ["line.coefficients", "words", "training", "[3, 4]"])


def test_missing_and_short_external_data(external):
    data = external / "weights.data"
    data.write_bytes(data.read_bytes()[:-1])
    assert "weights.data is truncated" in failure("ls", external)
    assert names(external, "--partial") == ["a", "b"]
    data.unlink()
    assert "is missing: weights.data" in failure("ls", external)


@pytest.mark.parametrize("location", [b"../ights.dat", b"/weights.dat"])
def test_external_data_stays_inside_the_folder(external, location):
    edit(external / "model.onnx", b"weights.data", location)
    assert "no file inside the model's folder" in failure("ls", external)


def test_a_folder_is_opened_by_its_export_only_if_it_has_nothing_else(external, tmp_path):
    edit(external / "model.onnx", b"weights.data", b"external.bin")
    (external / "weights.data").rename(external / "external.bin")
    assert names(external) == ["a", "b", "c"] and not warnings(external)
    inner = external.rename(tmp_path / "onnx")
    assert names(tmp_path) == ["a", "b", "c"]
    write_vectors(inner / "external.bin", {"t": b"1"})
    assert names(inner) == ["t"]


def test_values_in_several_runs(tmp_path):
    tensor = b"\x08\x02\x10\x01" + field(8, b"w") + b"\x25abcd\x25efgh"
    assert raw(write_graph(tmp_path / "m", field(5, tensor)), "w") == b"abcdefgh"


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (b"\x08\x02\x10\x01" + field(9, b"1234"), "does not give"),
        (b"\x08\x02\x10\x07" + field(7, b"\1\2\3"), "does not give"),
        (b"\x10\x01" + field(9, b"1234") + field(4, b"1234"), "damaged"),
        (b"\x10\x01" + field(3, b""), "segments"),
    ],
    ids=["short", "long", "twice", "segments"],
)
def test_a_tensor_that_contradicts_itself(tmp_path, tensor, message):
    assert message in failure("ls", write_graph(tmp_path / "m", field(5, tensor)))


def test_graphs_nest_only_so_deep(tmp_path):
    graph = b""
    for _ in range(200):
        graph = field(1, field(5, field(6, graph)))
    assert "nesting" in failure("ls", write_graph(tmp_path / "m", graph))


def test_an_export_is_never_taken_for_the_model(external, tmp_path):
    assert "--container-only" in failure("convert", external, "-o", tmp_path / "m.gguf")
    result = query("convert", external, "-o", tmp_path / "out")
    assert codes(result, "warning")[0] == "foreign-names"
    assert raw(tmp_path / "out", "b") == raw(external, "b")
    (external / "config.json").write_text('{"model_type": "bert"}')
    refusal("names-mismatch", "convert", external, "-o", tmp_path / "loaded")


@pytest.mark.parametrize(
    ("name", "content", "library"),
    [
        ("flax_model.msgpack", b"\x81\xa6params\x80" + bytes(9), "Flax"),
        ("tf_model.h5", b"\x89HDF\r\n\x1a\n" + b"\1" * 9, "Keras"),
        ("_METADATA", b"{}", "Orbax"),
        ("m.keras", "model.weights.h5", "Keras"),
        ("m.pt2", "m/archive_format", "torch.export"),
    ],
    ids=["msgpack", "h5", "orbax", "keras", "pt2"],
)
def test_refusals_by_name(tmp_path, name, content, library):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(content, "")
    assert library in failure("ls", tmp_path)
