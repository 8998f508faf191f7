"""A diffusers pipeline's folder as one model."""

import json
import shutil

import pytest
from corpus_cases import CORPUS
from support import (
    IS_WINDOWS,
    ROOT,
    codes,
    failure,
    names,
    query,
    raw,
    run,
    said,
    told,
    write_vectors,
)

MODELS = ROOT / "tests" / "models"
UNET = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def source(tmp_path):
    folder = shutil.copytree(MODELS / "pipeline", tmp_path / "in")
    shutil.copytree(MODELS / "llama", folder / "text_encoder")
    change_index(folder, text_encoder=["transformers", "LlamaModel"])
    return folder


def add(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")


def index_of(folder):
    return json.loads((folder / "model_index.json").read_text())


def change_index(folder, **changes):
    (folder / "model_index.json").write_text(json.dumps(index_of(folder) | changes))


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_components_are_prefixes_and_roots(source, tmp_path):
    encoder = names(source / "text_encoder")
    assert set(names(source)) == {"unet.w", *(f"text_encoder.{name}" for name in encoder)}
    assert names(source, "--root=text_encoder") == encoder
    assert "text_encoder" in failure("ls", source, "--root=scheduler")
    assert "--root" in failure("convert", source, "-o", tmp_path / "m.gguf")
    run("convert", source, "--root=text_encoder", "-o", tmp_path / "m.gguf")


def test_every_file_is_carried_over_or_reported(source, tmp_path):
    change_index(source, _class_name=["mine", "Mine"], unet=["net", "MultiNet"], x=["x", "Odd"])
    add(source, "mine.py", "unet/net.py", "unet_1/config.json", "x/odd_config.json")
    write_vectors(source / "unet_1/model.safetensors", {"w": b"3"})
    wanted = files_in(source)
    add(source, "README.md", "vae_1_0/config.json")
    write_vectors(source / "unet/diffusion_pytorch_model.fp16.safetensors", {"w": b"0"})
    result = query("convert", source, "-o", tmp_path / "out")
    assert codes(result) == ["other-weights", "file-not-copied"]
    assert said(result, "other-weights").startswith("unet: ") and "vae_1_0" in said(
        result, "file-not-copied"
    )
    assert files_in(tmp_path / "out") == wanted and index_of(tmp_path / "out") == index_of(source)
    assert raw(tmp_path / "out", "unet.w") + raw(tmp_path / "out", "unet_1.w") == b"123"


def test_an_older_pipeline_leaves_nothing_to_load(source, tmp_path):
    out = tmp_path / "out"
    run("convert", source, "-o", out, "--max-shard-size=9kB")
    add(out, "scheduler/tokenizer.json")
    run("convert", source, "-o", out, "--force", "--dtype=f16")
    assert files_in(out) == files_in(source)
    assert '"float16"' in (out / "text_encoder/config.json").read_text()


@pytest.mark.skipif(IS_WINDOWS, reason="Wine hides symbolic links")
def test_a_linked_component_is_not_written_through(source, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/unet").symlink_to(source / "unet")
    assert "Name another" in failure("convert", source, "-o", tmp_path / "out", "-f", status=2)


def test_a_pipeline_is_not_converted_in_place(source):
    assert "a file of the source" in failure("convert", source, "-o", source, "-f", status=2)


@pytest.mark.parametrize("content", [None, b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_missing_component(source, tmp_path, content):
    (source / UNET).unlink()
    if content:
        (source / UNET).write_bytes(content)
    assert "unet" in failure("ls", source)
    assert names(source, "--root=text_encoder")
    result = query("convert", source, "--partial", "-o", tmp_path / "out")
    assert "unet" in said(result, "partial-output")
    assert index_of(tmp_path / "out")["unet"] == [None, None]


def test_each_component_has_its_own_quantisation(source):
    shutil.rmtree(source / "text_encoder")
    alone = shutil.copytree(CORPUS / "quantised/gptq-4bit", source / "text_encoder")
    count = query("info", alone)["parameter_count"]
    assert query("info", source)["parameter_count"] == count + 2
    name = next(name for name in names(alone, "--dequantize") if name.endswith(".weight"))
    assert raw(source, f"text_encoder.{name}", "--dequantize") == raw(alone, name, "--dequantize")


def test_one_checkpoint_beside_the_index_stands_for_the_folder(source):
    write_vectors(source / "lora.safetensors", {"t": b"1"})
    assert "unet.w" in names(source) and "lora" in told("other-weights", source)
    (source / "unet").rename(source / "gone")
    assert names(source) == ["t"]
    (source / "gone").rename(source / "unet")
    (source / "lora.safetensors").rename(source / "v1.safetensors")
    assert names(source) == ["t"] and "model_index.json" in told("other-weights", source)
    assert "unet.w" in names(source / "model_index.json")
    write_vectors(source / "v2.safetensors", {"t": b"1"})
    assert "unet.w" in names(source)


def test_what_no_pipeline_can_be_made_of(source, tmp_path):
    convert = ["convert", source, "-o", tmp_path / "out"]
    assert "in no component" in failure(*convert, "--rename=unet.=", status=2)
    assert "--root" in failure(*convert, "--layers=0", status=2)
    shutil.rmtree(source / "unet")
    shutil.copytree(CORPUS / "onnx/external", source / "unet")
    assert "unet.a" in names(source) and "is onnx" in failure(*convert)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([], "names no component"),
        ({"../in": ["a", "B"]}, "plain name"),
        ({f"s{i}": ["a", "Scheduler"] for i in range(257)}, "only 256"),
        ({"weight_map": {"w": "gone.safetensors"}}, "gone.safetensors"),
    ],
    ids=["list", "outside", "many", "shards"],
)
def test_a_bad_index(tmp_path, index, message):
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    assert message in failure("ls", tmp_path)
