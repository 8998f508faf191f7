"""Folders for MLX and with compressed-tensors, judged by the libraries that load them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from peers.families import FAMILIES, distance, model_of, save_family
from peers.projectors import PROJECTORS
from peers.test_dense_settings import LINEAR, STRETCHED, vary
from peers.tiny import edit_json
from safetensors import safe_open
from support import PROGRAM, ROOT, failure, query, run, said

TOKENS = np.random.default_rng(0).integers(4, 600, (1, 40))
DECODERS = [
    name
    for name, row in FAMILIES.items()
    if not row.embeds and (not row.head or "ImageText" in row.head.__name__)
]
WIDE = {"hidden_size": 128, "intermediate_size": 384}

# As published, where the row has a value that mlx-lm ignores.
AS_PUBLISHED = {
    "glm_moe_dsa": {"indexer_types": ["full"] * 3},
    "gpt_neox": {"intermediate_size": 256},
    "granitemoehybrid": {"mamba_n_groups": 1},
    "granitemoehybrid+dense": {"mamba_n_groups": 1},
    "llama4_text": {"rms_norm_eps": 1e-6},
}
# eval does not run what is written of these for MLX, so transformers runs their sources.
UNRUN = {
    "falcon_h1": {},
    "falcon_h1+small": {},
    "gemma3n_text": {},
    "gpt2": {"n_inner": None},
    "qwen3_next": {"num_experts_per_tok": FAMILIES["qwen3_next"].settings["num_experts"]},
}
WRAPPERS = ["gemma3", "qwen3_5", "qwen3_5_moe"]


def save_wrapper(name, folder):
    folder.mkdir(parents=True)
    PROJECTORS[name].save(name, folder)
    return folder


def forward(folder):
    command = [ROOT / "build/tests/c/forward", folder, ",".join(map(str, TOKENS[0]))]
    done = subprocess.run(command, capture_output=True)
    assert not done.returncode, done.stderr
    return np.frombuffer(done.stdout, np.float32).reshape(TOKENS.size, -1)


def judge(target, folders, tmp_path, reference=forward):
    """What is wrong with each folder that its runtime does not run as eval does."""
    np.save(tmp_path / "tokens.npy", TOKENS)
    settings = {"PYTHONPATH": str(Path(sys.prefix) / "packers"), "TORCHDYNAMO_DISABLE": "1"}
    script = Path(__file__).with_name("runtimes.py")
    command = [sys.executable, "-P", script, target, tmp_path / "tokens.npy", *folders]
    subprocess.run(command, env=os.environ | settings, check=True)
    faults = {}
    for folder in folders:
        # compressed-tensors decodes NVFP4 to nothing wider than BF16.
        tolerance = 0.03 if "nvfp4" in folder.name or reference != forward else 2e-3
        if Path(f"{folder}.txt").exists():
            faults[folder.name] = Path(f"{folder}.txt").read_text()[-300:]
        elif (far := distance(np.load(f"{folder}.npy")[0], reference(folder))) > tolerance:
            faults[folder.name] = far
    return faults


def convert_or_refuse(source, output, target, quant):
    command = [
        *PROGRAM,
        "convert",
        source,
        "-o",
        f"{output}/",
        "--target",
        target,
        "--quant",
        quant,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        assert "cannot write for" in done.stderr or "mlx-lm would run" in done.stderr, done.stderr
    return not done.returncode


def wide_model(name, folder, dtype):
    save_family(name, folder)
    model_of(name, FAMILIES[name].settings | WIDE).to(dtype).save_pretrained(folder)
    return folder


def each_quant(target, quants, tmp_path):
    """For two models in 16 bits, which the runtime's logits must be near, and nearer with more."""
    for name, dtype in [("llama", torch.bfloat16), ("mixtral", torch.float16)]:
        source = wide_model(name, tmp_path / f"wide-{name}", dtype)
        output = tmp_path / f"{name}-{{quant}}"
        options = ["--target", target, "--quant", ",".join(quants), "--allow=other-answers"]
        run("convert", source, "-o", output, *options)
        folders = [tmp_path / f"{name}-{quant}" for quant in quants]
        distances = [distance(forward(folder), forward(source)) for folder in folders]
        assert distances[-1] < min(distances[0] / 2, 0.2), distances
        assert not list(tmp_path.glob("*/.weightmap*"))
        yield from folders


def test_mlx_lm_gives_evals_logits(tmp_path):
    folders = list(each_quant("mlx", [f"int{bits}" for bits in [2, 3, 4, 5, 6, 8]], tmp_path))
    sources = [save_family(name, tmp_path / "saved" / name) for name in DECODERS]
    for name in filter(lambda name: FAMILIES[name].publish, DECODERS):
        sources.append(save_family(name, tmp_path / "saved" / f"{name}-published"))
        FAMILIES[name].publish(sources[-1])
    for name, scaling in [("llama", LINEAR), ("qwen2", STRETCHED)]:
        sources.append(tmp_path / "saved" / f"{name}-scaled")
        vary(name, {"rope_scaling": scaling}, sources[-1])
    for name, changes in AS_PUBLISHED.items():
        sources.append(tmp_path / "saved" / f"{name}-usual")
        vary(name, changes, sources[-1])
    sources += [save_wrapper(name, tmp_path / "saved" / f"{name}-usual") for name in WRAPPERS]
    for source in sources:
        if source.name.removesuffix("-published") in UNRUN:
            continue
        if convert_or_refuse(source, tmp_path / source.name, "mlx", "int4"):
            folders.append(tmp_path / source.name)
        else:
            assert not source.name.endswith("-usual")
    assert judge("mlx", folders, tmp_path) == {}
    assert len(folders) > 125


def test_mlx_lm_gives_the_sources_logits_where_eval_cannot_tell(tmp_path):
    logits = {}
    for name, changes in UNRUN.items():
        model = vary(name, changes, tmp_path / "saved" / name)
        with torch.no_grad():
            # Two levels, which int8 has almost exactly.
            for weight in filter(lambda each: each.ndim > 1, model.parameters()):
                weight.copy_(weight.sign() * weight.std())
            logits[tmp_path / name] = model(torch.tensor(TOKENS)).logits[0].numpy()
        model.save_pretrained(tmp_path / "saved" / name)
        assert convert_or_refuse(tmp_path / "saved" / name, tmp_path / name, "mlx", "int8")
    assert judge("mlx", list(logits), tmp_path, logits.get) == {}
    assert "MLX rearranges" in failure("eval", tmp_path / "qwen3_next")


def test_transformers_gives_evals_logits(tmp_path):
    target = "compressed-tensors"
    folders = list(each_quant(target, ["w4a16", "nvfp4", "fp8"], tmp_path))
    for name in DECODERS:
        source = save_family(name, tmp_path / "saved" / name)
        if convert_or_refuse(source, tmp_path / name, target, "w4a16"):
            folders.append(tmp_path / name)
    for name in [*WRAPPERS, "llama4"]:
        source = save_wrapper(name, tmp_path / "saved" / f"{name}-whole")
        assert convert_or_refuse(source, tmp_path / source.name, target, "w4a16")
        folders.append(tmp_path / source.name)
    faults = judge(target, folders, tmp_path)
    assert faults.pop("mixtral-nvfp4") > 0.5 and faults == {}
    options = ["-o", tmp_path / "refused", "--target", target, "--quant=nvfp4"]
    assert "global scales" in failure("convert", tmp_path / "wide-mixtral", *options)
    assert len(folders) > 60


def test_matrices_that_vllm_fuses_have_one_global_scale(tmp_path):
    model = model_of("llama", FAMILIES["llama"].settings)
    model.model.layers[0].self_attn.k_proj.weight.data *= 20
    model.save_pretrained(save_family("llama", tmp_path / "model"))
    options = ["--target=compressed-tensors", "--quant=nvfp4"]
    run("convert", tmp_path / "model", "-o", tmp_path / "out", *options)
    with safe_open(tmp_path / "out/model.safetensors", "pt") as file:
        first, second = (
            {
                file.get_tensor(
                    f"model.layers.{layer}.self_attn.{each}_proj.weight_global_scale"
                ).item()
                for each in "qkv"
            }
            for layer in [0, 1]
        )
    assert len(first) == len(second) == 1 and min(first) < min(second)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("mistral", {"sliding_window": 9}, "sliding window"),
        ("qwen3_moe", {"rope_scaling": LINEAR}, "rope_scaling"),
    ],
)
def test_a_setting_that_mlx_lm_ignores_is_refused(name, changes, cause, tmp_path):
    vary(name, changes, tmp_path / "model")
    command = [
        "convert",
        tmp_path / "model",
        "-o",
        tmp_path / "out",
        "--target=mlx",
        "--quant=int4",
    ]
    assert cause in failure(*command)
    assert cause in said(query(*command, "--allow=other-answers"), "other-answers")
    assert judge("mlx", [tmp_path / "out"], tmp_path)["out"] > 0.01


def test_a_stored_head_that_is_tied(tmp_path):
    source = save_family("llama", tmp_path / "model")
    assert not json.loads((source / "config.json").read_bytes())["tie_word_embeddings"]
    edit_json(source / "config.json", tie_word_embeddings=True)
    command = ["convert", source, "-o", tmp_path / "out", "--target=mlx", "--quant=int4"]
    assert "ties the head" in failure(*command)
    run(*command, "--drop=lm_head.weight")
    assert judge("mlx", [tmp_path / "out"], tmp_path) == {}
