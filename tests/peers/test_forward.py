"""The forward pass of each family, on a small random model, against transformers."""

import subprocess

import numpy as np
import pytest
import torch
from peers.families import FAMILIES, RUNNABLE, TOKENS, distance, save_family
from peers.test_architectures import LLAMA3
from peers.test_dense_settings import DYNAMIC, FOLLOWED, LINEAR, STRETCHED, vary
from support import ROOT, failure, query, run, said

TOLERANCE = 1e-4
# Longer than any window here, and than a group of panels; and a second that ends inside a panel.
SEQUENCES = [TOKENS + TOKENS[::-1], TOKENS[5:26]]
SCALINGS = [
    *(("llama", {"rope_scaling": each}) for each in [LLAMA3, LINEAR, STRETCHED]),
    ("llama", {"rope_scaling": STRETCHED | {"beta_fast": 4.0, "beta_slow": 2.0}}),
    ("llama", {"rope_scaling": DYNAMIC, "max_position_embeddings": 32}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    ("mistral", {"sliding_window": 9}),
    ("phi3", {"sliding_window": 9}),
]


def forward(source):
    texts = [",".join(map(str, each)) for each in SEQUENCES]
    done = subprocess.run([ROOT / "build/tests/c/forward", source, *texts], capture_output=True)
    assert not done.returncode, done.stderr
    return np.frombuffer(done.stdout, np.float32).reshape(sum(map(len, SEQUENCES)), -1)


def outputs_of(model):
    """The logits, or an encoder's hidden states. Dynamic RoPE remembers the longest sequence."""
    outputs = []
    for tokens in SEQUENCES[::-1]:
        ids = torch.tensor([tokens])
        more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
        with torch.no_grad():
            outputs.insert(0, model(ids, use_cache=False, **more)[0][0])
    return torch.cat(outputs).float().numpy()


@pytest.mark.parametrize("name", [name for name, row in FAMILIES.items() if row.unrunnable])
def test_a_peculiar_block_is_refused_by_name(name, tmp_path):
    block, folder = FAMILIES[name].unrunnable, save_family(name, tmp_path / "model")
    command = ["convert", folder, "-o", tmp_path / "m.gguf", "--quant=q4_k_m"]
    assert block in failure("eval", folder) and block in failure(*command, "--calibrate")
    assert block in said(query(*command), "no-estimate")


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_source_and_its_gguf_give_transformers_outputs(name, tmp_path):
    family, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    model = family.auto.from_pretrained(folder, attn_implementation="eager")
    want = outputs_of(model.base_model if family.head and family.embeds else model)
    assert distance(forward(folder), want) < TOLERANCE
    run("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    assert distance(forward(tmp_path / "m.gguf"), want) < TOLERANCE
    if family.publish:
        family.publish(folder)
        assert distance(forward(folder), want) < TOLERANCE


@pytest.mark.parametrize(("name", "changes"), [*SCALINGS, *FOLLOWED])
def test_other_ropes_and_windows(name, changes, tmp_path):
    want = outputs_of(vary(name, changes, tmp_path / "model"))
    assert distance(forward(tmp_path / "model"), want) < TOLERANCE
