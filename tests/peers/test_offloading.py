"""Plans for llama.cpp, against what it reports when given their arguments.

Mesa's software Vulkan driver, listed twice, stands for two GPUs.
"""

import contextlib
import math
import os
import re
import shutil
import socket
import subprocess
import time

import pytest
import torch
import transformers
from peers.families import FAMILIES, saved_tokenizer
from peers.hub import SMOLLM, fetch
from peers.llama_cpp import B9222, NEWEST, tool
from support import query, run, write_header

MIB = 1 << 20
# The widths of published models, with fewer layers, tokens and experts.
USUAL = {"num_hidden_layers": 12, "vocab_size": 32000, "max_position_embeddings": 32768}
SHAPES = {
    "llama": {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8},
    "gemma3_text": {"hidden_size": 1152, "intermediate_size": 6912, "num_attention_heads": 4}
    | {"num_key_value_heads": 1, "sliding_window": 512},
    "qwen3_moe": {"num_experts": 12, "head_dim": 128, "norm_topk_prob": True},
    "qwen3_5_text": {"hidden_size": 2048, "intermediate_size": 6144, "num_attention_heads": 8}
    | {"num_key_value_heads": 2, "linear_num_value_heads": 16},
}


@pytest.fixture(scope="module", params=SHAPES)
def model(request, tmp_path_factory):
    """A GGUF of zeros."""
    tokenizer, ids = saved_tokenizer(FAMILIES[request.param].tokenizers[0])
    folder = shutil.copytree(tokenizer, tmp_path_factory.mktemp("offloading") / request.param)
    config = transformers.AutoConfig.for_model(request.param, **USUAL | SHAPES[request.param] | ids)
    with torch.device("meta"):
        weights = transformers.AutoModelForCausalLM.from_config(config).named_parameters()
    config.save_pretrained(folder)
    header, end = {}, 0
    for name, weight in weights:
        start, end = end, end + 2 * math.prod(weight.shape)
        header[name] = {"dtype": "BF16", "shape": [*weight.shape], "data_offsets": [start, end]}
    file = write_header(folder / "model.safetensors", header, b"")
    os.truncate(file, file.stat().st_size + end)
    run("convert", folder, "-o", folder / "m.gguf", "--quant=q4_0")
    yield folder / "m.gguf"
    shutil.rmtree(folder)


def plan_for(model, *args):
    return query("plan", model, *args)["llama_cpp"]


@pytest.mark.parametrize("context", [3000, 32768])
def test_on_the_cpu(model, context):
    plan = plan_for(model, "--node=cpu=8GiB", "--context", context)
    quiet = ["-n", 0, "-p", "a", "--no-warmup", "-no-cnv", "-fit", "off", "-v"]
    log = tool("completion", "-m", model, *plan["arguments"].split(), *quiet).stderr.decode()
    buffers = re.findall(r"(\w+) buffer size = +([\d.]+) MiB", log)
    caches = sum(float(size) for kind, size in buffers if kind in ("KV", "RS"))
    assert plan["devices"][0]["kv_bytes"] / MIB == pytest.approx(caches, abs=0.02)
    total = sum(float(size) for _, size in buffers)
    assert plan["total_bytes"] / MIB == pytest.approx(total, rel=0.05)


@pytest.mark.parametrize(
    ("shares", "more"),
    [
        ([3], ["--context=32k"]),
        ([1, 1], ["--context=5000", "--kv-dtype=q8_0"]),
        ([0.9, 1], ["--fill"]),
        ([0.7], []),
        ([0.45, 0.45], ["--context=2k"]),
    ],
)
def test_on_gpus(model, monkeypatch, shares, more):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", ",".join("0" * len(shares)))
    if shares[1:]:
        # llama.cpp uses a real card only once, however often it is listed.
        monkeypatch.setenv("VK_LOADER_DRIVERS_SELECT", "lvp*")
    whole = plan_for(model, "--node=gpu=8GiB")["devices"][0]["total_bytes"]
    nodes = [f"--node=gpu{i}={int(whole * share)}" for i, share in enumerate(shares)]
    plan = plan_for(model, *nodes, "--node=cpu=8GiB", *more)
    # Only this build has Vulkan.
    options = [*plan["arguments"].split(), "--fit-print", "on"]
    report = tool("fit-params", "-m", model, *options, build=B9222)
    rows = [[*map(int, line.split()[1:])] for line in report.stdout.decode().splitlines()]
    for ours, (weights, cache, compute) in zip(plan["devices"], rows, strict=True):
        # It prints whole MiB.
        assert ours["weight_bytes"] / MIB == pytest.approx(weights + 0.5, abs=0.6)
        assert ours["kv_bytes"] / MIB == pytest.approx(cache + 0.5, abs=0.51)
        assert (weights + cache + compute) * MIB < 1.05 * ours["capacity_bytes"]
    assert plan["total_bytes"] / MIB == pytest.approx(sum(map(sum, rows)), rel=0.05)
    is_short = sum(shares) < 1
    assert ("--n-cpu-moe" in plan["arguments"]) == (is_short and "moe" in model.parent.name)
    assert ("-ngl 13" in plan["arguments"]) == (not is_short or "moe" in model.parent.name)


@contextlib.contextmanager
def rpc_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    command = [
        NEWEST.programs / "ggml-rpc-server",
        "--host",
        host,
        "--port",
        str(port),
        "--threads",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex((host, port)):
                        break
                time.sleep(0.05)
            yield f"{host}:{port}"
        finally:
            server.kill()


def test_on_two_rpc_servers(tmp_path):
    file = tmp_path / "m.gguf"
    run("convert", fetch(SMOLLM), "-o", file, "--quant=q8_0")
    chat = [
        "-m",
        file,
        "-p",
        "The capital of France is",
        "-n",
        6,
        "--temp",
        0,
        "-no-cnv",
        "-fit",
        "off",
    ]
    with rpc_server() as first, rpc_server() as second:
        plan = query(
            "plan", file, f"--node={first}=130MiB", f"--node={second}=260MiB", "--context=2k"
        )
        done = tool("completion", *chat, *plan["llama_cpp"]["arguments"].split(), "-v")
    assert b"Paris" in done.stdout
    log = done.stderr.decode()
    placed = dict(re.findall(r"layer +(\d+) assigned to device RPC(\d)", log))
    for number, node in enumerate(plan["nodes"]):
        layers = [f"blk.{layer}" for layer in range(30) if placed[str(layer)] == str(number)]
        assert node["layers"] == layers and layers
        sizes = dict(re.findall(rf"\[{node['name']}\] +(\w+) buffer size = +([\d.]+)", log))
        assert node["weight_bytes"] / MIB == pytest.approx(float(sizes["model"]), abs=0.02)
        assert node["kv_bytes"] / MIB == pytest.approx(float(sizes["KV"]), abs=0.02)
        assert sum(map(float, sizes.values())) * MIB < node["capacity_bytes"]
