"""Finding the stacks, and folding the text form."""

import os
import pty
import subprocess

import pytest
from support import IS_WINDOWS, PROGRAM, ROOT, codes, query, text, write_vectors


def model_of(tmp_path, names):
    return write_vectors(tmp_path / "m.safetensors", {name: b"xy" for name in names})


def layer_names(*args):
    return [layer["name"] for layer in query("layers", *args)["layers"]]


@pytest.mark.parametrize(
    ("tensors", "layers"),
    [
        ("h.10.w h.2.w h.1.w h.1x.w wte.weight", "h.1 h.2 h.10"),
        ("blk.0.attn_q.weight output.weight", "blk.0"),
        ("decoder.block.0.layer.1.w encoder.block.0.layer.0.w", "encoder.block.0 decoder.block.0"),
        ("model.layers.0.experts.3.w mtp.layers.0.w", "model.layers.0 mtp.layers.0"),
        (
            "lm.layers.0.w vision_tower.layers.0.w projector.0.weight",
            "vision_tower.layers.0 lm.layers.0",
        ),
        ("0.model.encoder.layer.3.w", "0.model.encoder.layer.3"),
        ("layer1.0.conv1.weight layer2.0.conv1.weight fc.weight", "layer1.0 layer2.0"),
        (
            "mid_block.attentions.0.norm.w mid_block.attentions.0.transformer_blocks.0.w "
            "up_blocks.0.w down_blocks.0.attentions.0.w",
            "down_blocks.0 mid_block.attentions.0 up_blocks.0",
        ),
        ("stages.0.norm.w stages.0.blocks.0.w", "stages.0.blocks.0"),
        (
            "encoder.layers.0.w feature_extractor.conv_layers.0.w",
            "feature_extractor.conv_layers.0 encoder.layers.0",
        ),
        ("0.weight 2.weight", "0 2"),
        ("ema.0 ema.1", ""),
    ],
)
def test_stacks_are_found(tmp_path, tensors, layers):
    view = query("layers", model_of(tmp_path, tensors.split()))
    assert [layer["name"] for layer in view["layers"]] == layers.split()
    inside = [(layer, tensor) for layer in view["layers"] for tensor in layer["tensors"]]
    assert all(t["name"] == f"{layer['name']}.{t['short_name']}" for layer, t in inside)
    assert sorted([t["name"] for _, t in inside] + [t["name"] for t in view["other"]]) == sorted(
        tensors.split()
    )
    parts = [layer["total_bytes"] for layer in view["layers"]] + [
        t["size_bytes"] for t in view["other"]
    ]
    assert sum(parts) == view["total_bytes"]


def test_prefix_and_count_override(tmp_path):
    model = model_of(
        tmp_path, [f"{stack}.{i}.w" for stack in ["a.layers", "aa.layers"] for i in range(3)]
    )
    assert layer_names(model, "--prefix", "a.layers.", "--count=2") == ["a.layers.0", "a.layers.1"]
    assert len(query("layers", model, "--prefix=a.layers", "--count=2")["other"]) == 4
    assert codes(query("layers", model, "--prefix", "layers")) == ["idle-option"]


def test_90000_tensors_fit_on_a_screen(tmp_path):
    names = ["model.embed_tokens.weight", "lm_head.weight", "model.layers.0.mlp.weight"]
    names += [
        f"model.layers.{i}.experts.{e}.{w}"
        for i in range(1, 61)
        for e in range(250)
        for w in "abcdef"
    ]
    model = model_of(tmp_path, names)
    folded = text("layers", model)
    assert len(folded.splitlines()) < 24
    assert "model.layers.{1..60}" in folded and "experts.{0..249}.f" in folded
    assert folded.index("embed_tokens") < folded.index("model.layers.0") < folded.index("lm_head")
    assert len(text("layers", model, "--all").splitlines()) > 90_000


def test_folding_hides_no_difference(tmp_path):
    tensors = {f"h.{i}.experts.{e}.w": b"x" for i in range(6) for e in range(5)}
    tensors["h.3.experts.2.w"] = b"odd"
    tensors["h.3.experts.4.z"] = b"x"
    folded = text("layers", write_vectors(tmp_path / "m.safetensors", tensors))
    titles = [line.split()[0] for line in folded.splitlines()[1:] if line]
    assert titles == [
        *["h.{0..2,4..5}", "experts.{0..4}.w", "h.3", "experts.{0..1}.w"],
        *["experts.2.w", "experts.3.w", "experts.4.w", "experts.4.z"],
    ]


@pytest.mark.skipif(IS_WINDOWS, reason="Wine does not make a console of a pty")
def test_only_a_terminal_has_bars():
    example = ROOT / "examples" / "tiny-moe"
    ours, theirs = pty.openpty()
    with subprocess.Popen([*PROGRAM, "layers", example], stdout=theirs):
        shown = os.read(ours, 65536).decode(errors="ignore")
    os.close(ours)
    os.close(theirs)
    assert "█" in shown and "█" not in text("layers", example)
