"""A model's first layers as a shorter model: its config or its keys must say so."""

import json

import gguf
import numpy as np
import pytest
from packing import finish_gguf
from safetensors.numpy import load_file, save_file
from support import codes, failure, query, refusal, run, said, write_vectors

SLIDING, FULL = "sliding_attention", "full_attention"


def shorten_folder(folder, config, layers):
    write_vectors(folder / "model.safetensors", {f"layers.{i}.w": b"1" for i in range(4)})
    (folder / "config.json").write_text(json.dumps(config))
    result = query("convert", folder, "-o", folder / "out", "--layers", layers, "--keep-rest")
    return json.loads((folder / "out/config.json").read_bytes()), codes(result)


def shorten_gguf(folder, architecture, keys, layers, count=4, *options):
    writer = gguf.GGUFWriter(folder / "m.gguf", architecture)
    adders = {list: writer.add_array, int: writer.add_uint32, str: writer.add_string}
    for key, value in ({"block_count": count} | keys).items():
        adders[type(value)](f"{architecture}.{key}", value)
    for layer in range(count):
        writer.add_tensor(f"blk.{layer}.w", np.zeros(8, "f4"))
    finish_gguf(writer)
    out = folder / "out.gguf"
    options = ["--layers", layers, "--keep-rest", *options]
    result = query("convert", folder / "m.gguf", "-o", out, *options)
    fields = gguf.GGUFReader(out).fields
    found = {key: fields[f"{architecture}.{key}"].contents() for key in ["block_count", *keys]}
    return found, codes(result)


def test_every_list_of_a_config(tmp_path):
    alone = {"eos_token_id": [1, 2, 3, 4], "three": [1, 2, 3]}
    before = {"num_hidden_layers": 4, "no_rope_layers": [1, 0, 1, 0], "mlp_only_layers": [1, 3]}
    before |= {"intermediate_size": [8, 9, 10, 11], "hybrid_override_pattern": "M*M-"}
    after = {"num_hidden_layers": 2, "no_rope_layers": [1, 0], "mlp_only_layers": [1]}
    after |= {"intermediate_size": [8, 9], "hybrid_override_pattern": "M*"}
    config, warnings = shorten_folder(tmp_path, {"text_config": before | alone}, "0-1")
    assert (config, warnings) == ({"text_config": after | alone}, [])


@pytest.mark.parametrize("layers", ["0-1", "0-2"])
@pytest.mark.parametrize(
    "keys", [{"layer_types": [SLIDING, SLIDING, FULL, SLIDING]}, {"sliding_window_pattern": 3}]
)
def test_a_folder_of_sliding_layers_alone_is_sound(tmp_path, keys, layers):
    _, warnings = shorten_folder(tmp_path, {"num_hidden_layers": 4} | keys, layers)
    assert not warnings


@pytest.mark.parametrize("layers", ["0-4", "0-5"])
@pytest.mark.parametrize("pattern", [None, 6, [True] * 5 + [False, True]])
def test_a_gguf_of_sliding_layers_alone(tmp_path, pattern, layers):
    keys = {"attention.sliding_window_pattern": pattern} if pattern else {}
    keys["attention.sliding_window"] = 16
    _, told = shorten_gguf(tmp_path, "gemma3", keys, layers, 7)
    assert told == (["newer-runtime"] if layers == "0-4" else [])


@pytest.mark.parametrize("count", [4, 300])
def test_the_arrays_of_a_gguf(tmp_path, count):
    alone = {"rope.dimension_sections": [1, 2, 3, 4]}
    keys = alone | {"attention.head_count_kv": list(range(count)), "nextn_predict_layers": 1}
    keys["attention.shared_kv_layers"] = count - 1
    found, warnings = shorten_gguf(tmp_path, "x", keys, "0-1", count)
    shortened = {"block_count": 2, "attention.head_count_kv": [0, 1], "nextn_predict_layers": 0}
    assert (found, warnings) == (alone | shortened | {"attention.shared_kv_layers": 1}, [])


def test_a_config_that_counts_from_the_last_layer_or_numbers_them(tmp_path):
    sizes = {"1": {"head_dim": 8}, "3": {"head_dim": 8}}
    before = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "per_layer_config": sizes}
    before["vision_config"] = {"depth": 4, "deepstack_visual_indexes": [1, 3]}
    after = {"num_hidden_layers": 3, "num_kv_shared_layers": 1}
    after["per_layer_config"] = {"1": sizes["1"]}
    after["vision_config"] = {"depth": 3, "deepstack_visual_indexes": [1]}
    assert shorten_folder(tmp_path, before, "0-2") == (after, [])


def test_a_config_that_has_only_a_list_of_layers(tmp_path):
    config, _ = shorten_folder(tmp_path, {"layers_block_type": ["mamba", "mlp"] * 2}, "0-1")
    assert config == {"layers_block_type": ["mamba", "mlp"]}


def test_tensors_with_a_stretch_for_each_layer(tmp_path):
    table = np.arange(24, dtype="f4").reshape(3, 8)
    shared = {"embed_tokens_per_layer.weight": table}
    shared["per_layer_model_projection.weight"] = table.T.copy()
    save_file(shared | {f"layers.{i}.w": table for i in range(4)}, tmp_path / "model.safetensors")
    job = ["convert", tmp_path, "-o", tmp_path / "out", "--layers=0-1", "--keep-rest", "--force"]
    assert "embed_tokens_per_layer" in said(query(*job), "partial-output")

    config = {"model_type": "gemma4_text", "num_hidden_layers": 4}
    (tmp_path / "config.json").write_text(json.dumps(config | {"layer_types": [SLIDING, FULL] * 2}))
    run(*job)
    found = load_file(tmp_path / "out/model.safetensors")
    assert np.array_equal(found["embed_tokens_per_layer.weight"], table[:, :4])
    assert np.array_equal(found["per_layer_model_projection.weight"], table.T[:4])
    job[4] = "--layers=0-2"
    assert "Give --layers 0-3" in failure(*job, status=2)


@pytest.mark.parametrize("value", ["four", [4]])
def test_a_count_that_is_no_number(tmp_path, value):
    found, _ = shorten_gguf(tmp_path, "x", {"block_count": value}, "0", 4, "--allow=will-not-load")
    assert found == {"block_count": value}
    out = tmp_path / "mended.gguf"
    job = ["convert", tmp_path / "m.gguf", "-o", out, "--layers=0"]
    assert "x.block_count" in refusal("will-not-load", *job)
    query(*job, "--set=x.block_count=1")
    assert query("meta", out)["metadata"]["x.block_count"] == 1
