"""A plan's order, against the order in which each model's own library calls its modules."""

import functools
import os
import subprocess
import sys

import diffusers
import pytest
import torch
import transformers
from peers import hub
from peers.test_device_maps import REAL
from support import ROOT, query


def first_uses(model, call):
    """By the name of each module that has a weight: when it was first called."""
    order = {}

    def note(name, *_):
        order.setdefault(name, len(order))

    for name, module in model.named_modules():
        if hasattr(module, "weight"):
            module.register_forward_pre_hook(functools.partial(note, name))
    with torch.no_grad():
        call(model)
    return order


def assert_nodes_run_in_turn(folder, order, least):
    size = query("info", folder)["total_bytes"]
    for count in [2, 3, 5, 8, 30]:
        plan = query("plan", folder, *(f"--node=n{i}={size}" for i in range(count)))
        turns = []
        for node in plan["nodes"]:
            modules = {name.rpartition(".")[0] for name in node["other_tensors"]}
            inside = tuple(f"{layer}." for layer in node["layers"])
            turns.append(
                {at for name, at in order.items() if name in modules or name.startswith(inside)}
            )
        # An embedding that is also the head is first used where it first appears.
        seen = set()
        for turn in filter(None, turns):
            assert not seen or not turn - seen or min(turn - seen) > max(seen), plan["nodes"]
            seen |= turn
        assert len(seen) >= least * len(order)


@pytest.mark.parametrize("name", [hub.T5, hub.WHISPER, hub.WAV2VEC2])
def test_transformers_models(name):
    folder = hub.fetch_weights(name)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, config.architectures[0]).from_pretrained(folder)
    assert_nodes_run_in_turn(folder, first_uses(model, lambda m: m(**REAL[name])), 0.95)


def test_a_norm_that_the_config_moves(tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.Wav2Vec2Config(**sizes, conv_dim=[8] * 7, do_stable_layer_norm=True)
    model = transformers.Wav2Vec2ForCTC(config).eval()
    model.save_pretrained(tmp_path)
    assert_nodes_run_in_turn(tmp_path, first_uses(model, lambda m: m(torch.ones(1, 900))), 0.95)


def test_a_unet(tmp_path):
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    )
    model.save_pretrained(tmp_path)
    order = first_uses(model, lambda m: m(torch.ones(1, 4, 8, 8), 1, torch.ones(1, 3, 32)))
    assert_nodes_run_in_turn(tmp_path, order, 1)


def test_parameters_are_transformers_and_buffers_are_apart():
    folder = hub.fetch(hub.GPT2)
    info = query("info", folder)
    assert (
        info["parameter_count"] == transformers.AutoModel.from_pretrained(folder).num_parameters()
    )
    assert info["buffer_count"] == 12 * 1024 * 1024


def test_two_processes_run_their_shares_as_a_pipeline(tmp_path):
    folder, prompt = hub.fetch(hub.SMOLLM), "The capital of France is"
    plan = query("split", folder, "--node=a=200MB", "--node=b=200MB", "-o", tmp_path)
    command = [sys.executable, ROOT / "examples/pipeline_shares.py", prompt, "logits.pt", "a", "b"]
    output = subprocess.check_output(
        command, text=True, cwd=tmp_path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    for node in plan["nodes"]:
        assert f"{node['name']} loaded {node['weight_bytes']} bytes" in output
    ids = transformers.AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    torch.testing.assert_close(
        torch.load(tmp_path / "logits.pt"), model(ids).logits, atol=1e-4, rtol=0
    )


def test_a_plan_for_a_conversion_keeps_the_names_of_both_stacks():
    plain, converted = (
        query("plan", hub.fetch(hub.T5), "--node=a=1GB", *more)["nodes"][0]["layers"]
        for more in [[], ["--quant=q8_0"]]
    )
    assert converted == plain and plain[0] == "encoder.block.0"
