"""Classifiers, dense modules and LogitScore. In tests/peers, their own libraries are the judges."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, floats, names, query, run

RNG = np.random.default_rng(0)
IDENTITY = "torch.nn.modules.linear.Identity"


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def read(path):
    return json.loads(path.read_bytes())


def recast(folder, shapes, **settings):
    """The tiny Llama as another family, which has these tensors too."""
    shutil.copytree(ROOT / "tests/models/llama", folder)
    tensors = load_file(folder / "model.safetensors")
    shapes = shapes | {f"model.layers.0.self_attn.{x}_norm.weight": 8 for x in "qk"}
    tensors |= {name: RNG.random(shape, "f4") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    plain = {"rope_scaling": None, "head_dim": 8, "architectures": None}
    write(folder / "config.json", read(folder / "config.json") | plain | settings)
    return folder


def list_modules(folder, modules):
    """Each is a folder, named after its class, and its settings."""
    listed = []
    for path, settings in modules.items():
        write(folder / path / "config.json", settings)
        listed.append({"path": path, "type": f"sentence_transformers.models.{path[2:]}"})
    write(folder / "modules.json", listed)


def convert(folder):
    file = folder.with_name("m.gguf")
    run("convert", folder, "-o", file, "--quant=f32")
    return file, query("meta", file)["metadata"]


def back(file):
    run("convert", file, "-o", file.with_name("back"), "--target=transformers")
    return file.with_name("back")


def refusal(folder):
    return failure("convert", folder, "-o", folder.with_name("m.gguf"))


def classifier(folder, rows, **settings):
    settings |= {"model_type": "qwen3", "architectures": ["Qwen3ForSequenceClassification"]}
    return recast(folder, {"score.weight": (rows, 32)}, **settings)


def test_labels_go_there_and_back(tmp_path):
    file, keys = convert(classifier(tmp_path / "m", 3, id2label={"2": "c", "0": "a", "1": 7}))
    assert keys["qwen3.classifier.output_labels"] == ["a", "LABEL_1", "c"]
    assert keys["qwen3.pooling_type"] == 4
    config = read(back(file) / "config.json")
    assert config["id2label"] == {"0": "a", "1": "LABEL_1", "2": "c"}
    assert config["architectures"] == ["Qwen3ForSequenceClassification"]
    assert "score.weight" in names(tmp_path / "back")


@pytest.mark.parametrize(("count", "words"), [(2, "has the shape"), (5000, "5000 labels")])
def test_labels_that_do_not_fit(count, words, tmp_path):
    assert words in refusal(classifier(tmp_path / "m", 3, num_labels=count))


def test_a_lone_score_is_paired_with_zero(tmp_path):
    file, _ = convert(classifier(tmp_path / "m", 1, num_labels=1))
    want = [*floats(tmp_path / "m", "score.weight"), *[0] * 32]
    assert floats(file, "cls.output.weight").tolist() == want


def test_the_rows_of_two_tokens_become_a_classifier(tmp_path):
    folder = recast(tmp_path / "m", {"lm_head.weight": (32, 32)}, model_type="qwen3")
    for wrong in [{}, {"true_token_id": 32}, {"true_token_id": 9, "false_token_id": -1}]:
        list_modules(folder, {"1_LogitScore": wrong})
        assert "no usable true_token_id" in refusal(folder)
    list_modules(folder, {"1_LogitScore": {"true_token_id": 9, "false_token_id": 4}})
    file, _ = convert(folder)
    want = floats(folder, "lm_head.weight").reshape(32, 32)[[9, 4]]
    assert np.array_equal(floats(file, "cls.output.weight"), want.ravel())
    assert "output.weight" not in names(file)


@pytest.fixture
def embedder(tmp_path):
    norms = {f"model.layers.0.{x}_feedforward_layernorm.weight": 32 for x in ["pre", "post"]}
    folder = recast(
        tmp_path / "m", norms, model_type="gemma3_text", use_bidirectional_attention=True
    )
    write(folder / "config.json", read(folder / "config.json") | {"sliding_window_pattern": 1})
    dense = {"bias": False, "activation_function": IDENTITY}
    list_modules(folder, {"1_Pooling": {}, "a_Dense": dense, "b_Dense": dense})
    for path, shape in {"a_Dense": (48, 32), "b_Dense": (32, 48)}.items():
        save_file({"linear.weight": RNG.random(shape, "f4")}, folder / path / "model.safetensors")
    return folder


def test_dense_modules_go_there_and_back(embedder):
    file, keys = convert(embedder)
    assert keys["gemma-embedding.dense_2_feat_out"] == keys["gemma-embedding.dense_3_feat_in"] == 48
    returned = back(file)
    assert "is_causal" not in read(returned / "config.json")
    assert not [name for name in names(returned) if "Dense" in name]
    for module, path in zip(
        read(returned / "modules.json")[2:], ["a_Dense", "b_Dense"], strict=True
    ):
        assert query("diff", returned / module["path"], embedder / path)["equal"]
    job = ["convert", file, "-o", embedder / "other", "--target=transformers"]
    assert "no pooling for them" in failure(*job, "--unset=gemma-embedding.pooling_type")


def test_a_dense_module_without_its_weight(embedder):
    (embedder / "b_Dense/model.safetensors").unlink()
    assert "b_Dense beside" in refusal(embedder)


def test_qwen3_takes_one_dense_module(tmp_path):
    folder = recast(tmp_path / "m", {}, model_type="qwen3")
    dense = {"bias": False, "activation_function": IDENTITY}
    list_modules(folder, {"1_Pooling": {}, "a_Dense": dense, "b_Dense": dense})
    save_file({"linear.weight": RNG.random((48, 32), "f4")}, folder / "a_Dense/model.safetensors")
    assert "has only one" in refusal(folder)
    list_modules(folder, {"1_Pooling": {}, "a_Dense": dense})
    file, keys = convert(folder)
    assert keys["qwen3.embedding_length_out"] == 48
    assert query("diff", back(file) / "2_Dense", folder / "a_Dense")["equal"]
