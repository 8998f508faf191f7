"""transformers loads each model under our device map, and gives the same outputs."""

import json

import pytest
import torch
import transformers
from peers import hub
from peers.families import FAMILIES, TOKENS, save_family
from peers.tiny import SIZES, random_model
from support import query, run, write_vectors

# Layers on the disk are run on the first node.
FIRST = 0 if torch.cuda.is_available() else "cpu"
ROOMY = [f"--node={FIRST}=1GB", "--node=disk=1GB"]
TEXT = {"input_ids": torch.tensor([TOKENS])}
ANSWER = {"decoder_input_ids": torch.tensor([TOKENS[:5]])}
NOISE = torch.randn(240_000, generator=torch.Generator().manual_seed(0))
REAL = {
    hub.GPT2: TEXT,
    hub.T5: TEXT | ANSWER,
    hub.WHISPER: {"input_features": NOISE.view(1, 80, 3000)} | ANSWER,
    hub.WAV2VEC2: {"input_values": NOISE[None, :8000]},
    hub.CASED_BERT: TEXT,
}


def assert_runs_as_mapped(folder, scratch, inputs, nodes):
    run("plan", folder, *nodes, "--device-map", scratch / "map.json")
    device_map = json.loads((scratch / "map.json").read_bytes())
    assert set(device_map.values()) == {FIRST, "disk"}
    kind = getattr(
        transformers, json.loads((folder / "config.json").read_bytes())["architectures"][0]
    )
    mapped = kind.from_pretrained(folder, device_map=device_map, offload_folder=scratch / "offload")
    # One that the map leaves out stays on the CPU, where only a run on a GPU would miss it.
    modules = tuple(f"{module}." for module in device_map)
    for name, buffer in mapped.named_buffers():
        assert f"{name}.".startswith(modules) or buffer.ndim == 0
    whole = kind.from_pretrained(folder).to(FIRST)
    inputs = transformers.BatchFeature(inputs).to(FIRST)
    with torch.no_grad():
        torch.testing.assert_close(mapped(**inputs)[0], whole(**inputs)[0])


@pytest.mark.parametrize("mode", ["balanced", "filled"])
@pytest.mark.parametrize("name", REAL)
def test_real_models(tmp_path, name, mode):
    folder = hub.fetch_weights(name)
    size = query("info", folder)["total_bytes"]
    share, fill = (size, []) if mode == "balanced" else (size * 0.8, ["--fill"])
    nodes = [f"--node={FIRST}={share}", f"--node=disk={size}", *fill]
    assert_runs_as_mapped(folder, tmp_path, REAL[name], nodes)


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if "+" not in name or "flan" in name or "mistral3" in name]
)
def test_each_family(tmp_path, name):
    inputs = TEXT | (ANSWER if name.startswith("t5") else {}) | {"use_cache": False}
    folder = save_family(name, tmp_path / "model")
    assert_runs_as_mapped(folder, tmp_path, inputs, ROOMY)


def test_a_tower_that_runs_first_and_is_outside_the_root(tmp_path):
    folder = save_family("qwen2_5_vl", tmp_path / "model")
    FAMILIES["qwen2_5_vl"].publish(folder)
    assert_runs_as_mapped(folder, tmp_path, TEXT, ROOMY)


@pytest.mark.parametrize("kind", ["gemma3", "bart"])
def test_modules_that_are_renamed_or_not_stored(tmp_path, kind):
    tower = {key: SIZES[key] for key in ["hidden_size", "intermediate_size", "num_attention_heads"]}
    if kind == "gemma3":
        auto = transformers.AutoModelForImageTextToText
        settings = {"text_config": SIZES, "vision_config": tower | {"num_hidden_layers": 2}}
    else:
        auto = transformers.AutoModelForSeq2SeqLM
        settings = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "vocab_size": 608}
    random_model(kind, auto, **settings).save_pretrained(tmp_path)
    assert_runs_as_mapped(tmp_path, tmp_path, TEXT, ROOMY)


@pytest.mark.parametrize("kind", ["apertus", "falcon", "opt"])
def test_an_unknown_family_has_a_rotary_embedding_if_its_config_says_so(tmp_path, kind):
    settings = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
    random_model(kind, **settings, vocab_size=608).save_pretrained(tmp_path)
    assert_runs_as_mapped(tmp_path, tmp_path, TEXT, ROOMY)
    assert ("rotary_emb" in (tmp_path / "map.json").read_text()) == (kind != "opt")


@pytest.mark.parametrize("kind", ["gemma4", "llama4"])
def test_the_rotary_embedding_of_a_tower_that_no_family_test_has(tmp_path, kind):
    """From the names alone, since transformers' default sizes are too large to run."""
    config = transformers.AutoConfig.for_model(kind, vision_config={"num_hidden_layers": 2})
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(tmp_path)
    write_vectors(tmp_path / "model.safetensors", dict.fromkeys(model.state_dict(), bytes(4)))
    device_map = query("plan", tmp_path, *ROOMY)["device_map"]
    rotary = {name for name, module in model.named_modules() if "Rotary" in type(module).__name__}
    assert len(rotary) == 2 and rotary <= set(device_map)
