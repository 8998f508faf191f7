"""Merges, judged by mergekit and run by transformers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from peers import hub
from peers.families import save_family
from peers.tiny import SIZES, random_model, save
from support import query, run, said

WEIGHTS = [0.3, 0.9]


def tuned_copies(folder, kind, **settings):
    model = random_model(kind, **SIZES, **settings)
    for name in ["base", "a", "b"]:
        yield str(save(model, folder / name, max_shard_size="200KB" if name == "a" else "1GB"))
        for weight in model.parameters():
            weight.data += torch.randn_like(weight) * 0.05


def methods(base, a, b):
    """Our options, and mergekit's config."""
    weighted = [
        {"model": m, "parameters": {"weight": w}} for m, w in zip([a, b], WEIGHTS, strict=True)
    ]
    yield ["--method=mean"], {"merge_method": "linear", "models": weighted}
    task = {"merge_method": "task_arithmetic", "base_model": base, "models": weighted}
    yield ["--method=task", "--base", base], task
    slerp = {"merge_method": "slerp", "base_model": a, "models": [{"model": a}, {"model": b}]}
    yield ["--method=slerp"], slerp | {"parameters": {"t": WEIGHTS[1] / sum(WEIGHTS)}}


# One test, so that mergekit is imported once.
def test_each_method_gives_mergekits_values(tmp_path):
    jobs = {}
    for kind, settings in [("llama", {}), ("qwen2", {"tie_word_embeddings": True})]:
        base, a, b = tuned_copies(tmp_path / kind, kind, **settings)
        for options, config in methods(base, a, b):
            output = f"{tmp_path / kind / config['merge_method']}"
            run(
                "merge",
                a,
                b,
                *options,
                f"--weights={WEIGHTS[0]},{WEIGHTS[1]}",
                "-o",
                f"{output}-ours",
            )
            jobs[output] = config | {"dtype": "float32"}
    subprocess.run(
        [sys.executable, Path(__file__).with_name("merging.py")],
        input=json.dumps(jobs).encode(),
        env=os.environ | {"PYTHONPATH": str(Path(sys.prefix) / "packers")},
        check=True,
    )
    tokens = torch.arange(20)[None]
    for output in jobs:
        pair = [output, f"{output}-ours"]
        assert query("diff", *pair, "*.layers.*", "*embed*", "*.norm.*", "--tolerance=2e-6")[
            "equal"
        ]
        theirs, ours = (transformers.AutoModelForCausalLM.from_pretrained(each) for each in pair)
        torch.testing.assert_close(ours(tokens).logits, theirs(tokens).logits, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "phi3", "qwen3_moe", "gemma3_text"])
def test_a_model_and_its_gguf_are_merged_in_either_form(tmp_path, name):
    source, file = save_family(name, tmp_path / "source"), tmp_path / "m.gguf"
    run("convert", source, "-o", file, "--dtype=f32")
    run("merge", source, file, "-o", tmp_path / "folder")
    assert query("diff", source, tmp_path / "folder", "--tolerance=1e-6")["equal"]
    run("merge", file, source, "-o", tmp_path / "again.gguf")
    assert query("diff", file, tmp_path / "again.gguf")["equal"]


def test_a_fine_tune_need_not_store_the_masks_of_its_base(tmp_path):
    base, tuned = hub.fetch(hub.GPT2), tmp_path / "tuned"
    model = transformers.AutoModel.from_pretrained(base)
    model.h[0].mlp.c_fc.weight.data *= 2
    model.save_pretrained(tuned)
    result = query("merge", tuned, "--method=task", "--base", base, "-o", tmp_path / "out")
    assert "attn.bias" in said(result, "left-out") and "kept" in said(result, "left-out")
    merged = transformers.AutoModel.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(merged.state_dict(), model.state_dict(), rtol=0, atol=0)
    result = query("merge", tuned, base, "-o", tmp_path / "mean", "--dry-run")
    assert "left out" in said(result, "left-out")
