"""The largest models, as sparse files with their published names, shapes and dtypes."""

import itertools
import json
import math
import os
import shutil
import string
import subprocess
import sys

import pytest
from support import PROGRAM, ROOT, query, write_header

WIDTHS = {"F8_E4M3": 1, "BF16": 2, "F32": 4}
# A process starts with the peak of the one that it was forked from, so a small one goes between.
PEAK_KIB = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def fp8(name, rows, columns):
    yield f"{name}.weight", "F8_E4M3", [rows, columns]
    yield f"{name}.weight_scale_inv", "F32", [-(-rows // 128), -(-columns // 128)]


def bf16(prefix, shapes):
    return ((prefix + name, "BF16", shape) for name, shape in shapes.items())


def deepseek_mlp(name, width):
    yield from fp8(f"{name}.gate_proj", width, 7168)
    yield from fp8(f"{name}.up_proj", width, 7168)
    yield from fp8(f"{name}.down_proj", 7168, width)


def deepseek_tensors():
    table = [129280, 7168]
    yield from bf16("", {"model.embed_tokens.weight": table, "lm_head.weight": table})
    yield "model.norm.weight", "BF16", [7168]
    for layer in range(62):
        at = f"model.layers.{layer}."
        norms = {"input": 7168, "post_attention": 7168, "self_attn.q_a": 1536}
        for name, size in (norms | {"self_attn.kv_a": 512}).items():
            yield f"{at}{name}_layernorm.weight", "BF16", [size]
        yield from fp8(at + "self_attn.q_a_proj", 1536, 7168)
        yield from fp8(at + "self_attn.q_b_proj", 24576, 1536)
        yield from fp8(at + "self_attn.kv_a_proj_with_mqa", 576, 7168)
        yield from fp8(at + "self_attn.kv_b_proj", 32768, 512)
        yield from fp8(at + "self_attn.o_proj", 7168, 16384)
        if layer < 3:
            yield from deepseek_mlp(at + "mlp", 18432)
            continue
        yield at + "mlp.gate.weight", "BF16", [256, 7168]
        yield at + "mlp.gate.e_score_correction_bias", "F32", [256]
        for name in ["shared_experts", *(f"experts.{i}" for i in range(256))]:
            yield from deepseek_mlp(f"{at}mlp.{name}", 2048)
    drafter = {"embed_tokens.weight": table, "shared_head.head.weight": table}
    yield from bf16("model.layers.61.", drafter | {"eh_proj.weight": [7168, 14336]})


# The sizes are transformers' defaults.
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "max_position_embeddings": 163840,
    "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096}
    | {"mscale": 1.0, "mscale_all_dim": 1.0},
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    | {"activation_scheme": "dynamic"},
}


def qwen_tensors():
    root, table = "model.language_model.", [248320, 4096]
    yield "lm_head.weight", "BF16", table
    yield from bf16(root, {"embed_tokens.weight": table, "norm.weight": [4096]})
    attention = {"q_proj": [16384, 4096], "k_proj": [512, 4096], "v_proj": [512, 4096]}
    attention |= {"o_proj": [4096, 8192], "q_norm": [256], "k_norm": [256]}
    delta_net = {"in_proj_qkv": [12288, 4096], "in_proj_z": [8192, 4096], "in_proj_a": [64, 4096]}
    delta_net |= {"in_proj_b": [64, 4096], "conv1d": [12288, 1, 4], "norm": [128]}
    delta_net |= {"out_proj": [4096, 8192]}
    for layer in range(60):
        at = f"{root}layers.{layer}."
        weights = {"input_layernorm": [4096], "post_attention_layernorm": [4096]}
        weights |= {"mlp.gate": [512, 4096], "mlp.shared_expert_gate": [1, 4096]}
        weights |= {f"mlp.shared_expert.{name}_proj": [1024, 4096] for name in ["gate", "up"]}
        weights |= {"mlp.shared_expert.down_proj": [4096, 1024]}
        if layer % 4 == 3:
            weights |= {f"self_attn.{name}": shape for name, shape in attention.items()}
        else:
            weights |= {f"linear_attn.{name}": shape for name, shape in delta_net.items()}
            yield from bf16(at + "linear_attn.", {"A_log": [64], "dt_bias": [64]})
        yield from bf16(at, {f"{name}.weight": shape for name, shape in weights.items()})
        experts = {"gate_up_proj": [512, 2048, 4096], "down_proj": [512, 4096, 1024]}
        yield from bf16(at + "mlp.experts.", experts)
    yield "mtp.fc.weight", "BF16", [4096, 8192]
    yield "model.visual.pos_embed.weight", "BF16", [2304, 1152]


QWEN = {
    "model_type": "qwen3_5_moe",
    "text_config": {"model_type": "qwen3_5_moe_text", "num_hidden_layers": 60, "hidden_size": 4096}
    | {"num_attention_heads": 32, "linear_num_value_heads": 64, "num_experts": 512}
    | {"num_experts_per_tok": 10, "moe_intermediate_size": 1024}
    | {"shared_expert_intermediate_size": 1024},
}
# The config, the tensors, the shards, the tokens, the billions of parameters without the drafter
# and the tower, and the layers up to the first with experts.
MODELS = {
    "deepseek-v3": (DEEPSEEK, deepseek_tensors, 163, 128_000, 671, "0-3"),
    "qwen3.5-397b": (QWEN, qwen_tensors, 94, 248_000, 396, "0-0"),
}


def write_tokenizer(folder, count):
    """A small one, grown by made-up words."""
    shutil.copy(ROOT / "tests/models/llama/tokenizer_config.json", folder)
    tokenizer = json.loads((ROOT / "tests/models/llama/tokenizer.json").read_bytes())
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    spellings = (itertools.product(string.ascii_lowercase, repeat=size) for size in [2, 3, 4])
    for word in map("".join, itertools.chain(*spellings)):
        if word not in vocab and len(vocab) < count:
            vocab[word] = len(vocab)
            merges.append([word[:-1], word[-1]])
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2))


def write_model(folder, name):
    config, describe, shard_count, token_count, *_ = MODELS[name]
    tensors, weight_map = list(describe()), {}
    folder.mkdir()
    for shard in range(shard_count):
        path = folder / f"model-{shard + 1:05}-of-{shard_count:05}.safetensors"
        first, last = (len(tensors) * edge // shard_count for edge in [shard, shard + 1])
        header, size = {}, 0
        for tensor, dtype, shape in tensors[first:last]:
            end = size + math.prod(shape) * WIDTHS[dtype]
            header[tensor] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
            weight_map[tensor], size = path.name, end
        os.truncate(write_header(path, header), path.stat().st_size + size)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder, token_count)


@pytest.fixture(params=MODELS)
def model(request, tmp_path):
    """Nothing is left behind, since tools that copy or count files may not see the holes."""
    write_model(tmp_path / request.param, request.param)
    yield tmp_path / request.param
    shutil.rmtree(tmp_path)


def test_a_dry_run_describes_the_whole_model(model):
    *_, billions, _ = MODELS[model.name]
    output = model.with_name("m.gguf")
    report = query("convert", model, "-o", output, "--quant=bf16", "--dry-run")
    assert report["total_bytes"] / 2e9 == pytest.approx(billions, abs=1)
    # The tokenizer is a stand-in, and not the family's own.
    said = [warning for warning in report["warnings"] if "tokenizer.json" not in warning]
    assert all("left out" in warning for warning in said), said
    assert not output.exists()


def test_a_layer_of_experts_converts_in_little_memory(model):
    *_, layers = MODELS[model.name]
    output = model.with_name("m.gguf")
    command = [*PROGRAM, "convert", model, "-o", output, "--quant=q4_0", "--layers", layers]
    # One layer of a hybrid is enough to measure, though not to run.
    command.append("--allow=will-not-load")
    # The estimate is slower, so it runs only the smaller model.
    imatrix, most_mib = ("none", 256) if model.name == "deepseek-v3" else ("estimate", 320)
    command.append(f"--imatrix={imatrix}")
    done = subprocess.run([sys.executable, "-c", PEAK_KIB, *command], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout) < most_mib << 10
    stacks = [row for row in query("ls", output)["tensors"] if "_exps" in row["name"]]
    assert [math.prod(row["shape"]) >= 1 << 31 for row in stacks] == [True] * 3
