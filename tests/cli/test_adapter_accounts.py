"""An adapter is accounted for: its settings, the modules that it declares, and its base."""

import functools
import json
import shutil
import time

import numpy as np
import pytest
import yaml
from lora import (
    ADAPTER,
    EMBEDDING,
    GGUF,
    LLAMA,
    MODELS,
    QUERY,
    UP,
    WEIGHTS,
    assert_reads,
    edit_config,
    factors,
    noise,
    product,
    stack_factors,
    write_adapter,
)
from safetensors.numpy import save_file
from support import codes, failure, query, refusal, run, said
from wide_models import values_in, write_model

EXPERTS = "model.layers.0.mlp.experts"


@pytest.fixture
def adapter(tmp_path):
    return functools.partial(write_adapter, tmp_path / "adapter")


def test_an_unknown_setting_is_refused_unless_it_is_off(adapter):
    lora = ["--lora", adapter(factors(QUERY), use_novelty=True)]
    assert "use_novelty" in refusal("unknown-adapter-setting", "ls", LLAMA, *lora)
    assert query("ls", LLAMA, *lora, "--allow=unknown-adapter-setting")["warnings"]
    adapter(factors(QUERY), use_novelty=False, unsloth_training_method="qlora")
    assert not codes(query("ls", LLAMA, *lora))


@pytest.mark.parametrize("way", ["mica", "nora"])
def test_variants_that_merge_as_plain_lora(adapter, way):
    parts = factors(QUERY) | {f"{QUERY}.lora_velora_embed": noise(4)}
    folder = adapter(parts, init_lora_weights=way, velora_config={"num_groups": 8})
    assert_reads(
        LLAMA, f"{QUERY}.weight", WEIGHTS[f"{QUERY}.weight"] + 3 * product(), "--lora", folder
    )


def test_a_pattern_for_each_module_takes_linear_time(adapter, tmp_path):
    modules = [f"model.layers.{i}.mlp.experts.{j}.w" for i in range(40) for j in range(200)]
    save_file({f"{each}.weight": noise(2, 2) for each in modules}, tmp_path / "b.safetensors")
    pair = factors("", 2, 2)
    parts = {each + name: values for each in modules for name, values in pair.items()}
    folder = adapter(parts, r=9, rank_pattern=dict.fromkeys(modules, 2), target_modules=modules)
    began = time.monotonic()
    run("info", tmp_path / "b.safetensors", "--lora", folder, timeout=60)
    merging = time.monotonic() - began
    run("info", folder)
    assert merging < 2 + 100 * (time.monotonic() - began - merging)


@pytest.mark.parametrize(
    ("patterns", "alpha"),
    [
        ({"q.proj": 2, "q_proj": 4}, 2),
        ({r"q\.proj": 2, "^self_attn.q_proj": 3, "attn.q_proj": 5, "q_proj$": 4}, 4),
        ({"k_proj": 2, ".*_proj": 4, "q_proj": 8}, 4),
        ({"^" + QUERY: 8, ".*_proj": 4}, 8),
        ({r"\bq_proj\b": 8}, 8),
    ],
)
def test_the_first_pattern_that_matches_counts(adapter, patterns, alpha):
    want = WEIGHTS[f"{QUERY}.weight"] + alpha / 2 * product()
    assert_reads(
        LLAMA, f"{QUERY}.weight", want, "--lora", adapter(factors(QUERY), alpha_pattern=patterns)
    )


# ---- What it declares ----

FIRST_UP = factors(UP, 256, 256)


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        ({"target_modules": ["up_proj"]}, "layers.1.mlp.up_proj"),
        ({"target_modules": "all-linear"}, "layers.1.mlp.up_proj"),
        ({"target_modules": r".*\.up_proj"}, "layers.1.mlp.up_proj"),
        ({"target_modules": r"(?!vision).*\.up_proj"}, "layers.1.mlp.up_proj"),
        ({"target_modules": ["up_proj", "v_proj"], "layers_to_transform": 0}, "0.self_attn.v_proj"),
        ({"target_modules": [UP, "lm_head"]}, "lm_head"),
        ({"target_modules": [UP], "modules_to_save": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": [UP], "trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"target_modules": [UP], "lora_bias": True}, "lora_bias"),
        ({"target_modules": [UP, "query", "c_attn"], "modules_to_save": ["score"]}, None),
        (
            {"target_modules": ["up_proj"], "layers_to_transform": [0], "layers_pattern": "layers"},
            None,
        ),
        ({"target_modules": ["up_proj"], "exclude_modules": r".*\.1\..*"}, None),
        ({"target_modules": r"model\.layers\.0\.mlp\.up_proj"}, None),
    ],
)
def test_every_declared_module_has_its_tensors(adapter, settings, missing, tmp_path):
    base, folder = write_model(tmp_path / "base.gguf", 2), adapter(FIRST_UP, **settings)
    for command in [
        ["ls", base, "--lora", folder],
        ["convert", folder, "--base", base, "-o", tmp_path / "a.gguf"],
    ]:
        if missing:
            assert missing in refusal("adapter-incomplete", *command)
            run(*command, "--allow=adapter-incomplete")
        else:
            assert not codes(query(*command))


def test_stacked_experts_in_too_few_layers(adapter, tmp_path):
    folder = adapter(
        stack_factors(EXPERTS, 256, 256)[0] | stack_factors(f"{EXPERTS}.base_layer", 512, 256)[0],
        target_parameters=["down_proj", "gate_up_proj"],
    )
    base = write_model(tmp_path / "base.gguf", 2, 3)
    assert "layers.1.mlp.experts" in refusal("adapter-incomplete", "ls", base, "--lora", folder)


def test_bare_parameters_are_only_the_experts(adapter, tmp_path):
    base = write_model(tmp_path / "base.gguf", 1, 3)
    parts, change = stack_factors(EXPERTS, 256, 256)
    parts |= stack_factors(f"{EXPERTS}.base_layer", 512, 256)[0]
    parts |= factors("model.layers.0.self_attn.o_proj", 256, 256) | factors(
        "model.layers.0.mlp.gate", 3, 256
    )
    lora = [
        "--lora",
        adapter(
            parts,
            target_modules=["o_proj"],
            target_parameters=["gate_up_proj", "down_proj", "gate.weight"],
        ),
    ]
    for name, each in {
        "ffn_down_exps": change,
        "attn_output": 3 * product(256, 256),
        "ffn_gate_inp": 3 * product(3, 256),
    }.items():
        assert_reads(
            base, f"blk.0.{name}.weight", values_in(base)[f"blk.0.{name}.weight"] + each, *lora
        )


def detail(layout):
    return {"unsloth_fused_expert_lora": {"parameters": {"down_proj": {"lora_B_layout": layout}}}}


STAMP = {"auto_mapping": {"unsloth_fixed": True}}


@pytest.mark.parametrize(
    ("marks", "model_type", "is_grouped"),
    [
        ({"lora_B_layout": "grouped_by_expert"}, "other", True),
        (detail("grouped_by_expert"), "other", True),
        ({"auto_mapping": detail("grouped_by_expert")}, "other", True),
        (STAMP, "ernie4_5_moe", True),
        (STAMP, "other", False),
        (STAMP | detail("rank_major"), "ernie4_5_moe", False),
    ],
)
def test_unsloths_order_of_columns(adapter, marks, model_type, is_grouped, tmp_path):
    parts, change = stack_factors("experts", 4, 5)
    if is_grouped:
        grouped = noise(4, 2, 3).transpose(0, 2, 1).copy()
        is_flat = marks is STAMP or "lora_B_layout" in marks
        parts["experts.lora_B.weight"] = grouped.reshape(4, 6) if is_flat else grouped
    save_file({"experts.down_proj": noise(3, 4, 5)}, tmp_path / "b.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    lora = ["--lora", adapter(parts, target_parameters=["experts.down_proj"], **marks)]
    assert_reads(tmp_path / "b.safetensors", "experts.down_proj", noise(3, 4, 5) + change, *lora)
    adapter(parts, target_parameters=["experts.down_proj"], **detail("mixed"))
    assert "mixed" in refusal("adapter-variant", "ls", tmp_path / "b.safetensors", *lora)


@pytest.mark.parametrize(
    ("parts", "settings"),
    [
        ({name: np.zeros(0, "f4") for name in factors(QUERY)}, {}),
        (factors(QUERY) | {f"{QUERY}.lora_B.weight": noise(64)}, {}),
        (factors(QUERY) | {f"{QUERY}.lora_magnitude_vector": noise(31)}, {"use_dora": True}),
        ({"model.norm.weight": np.zeros(0, "f4")}, {"modules_to_save": ["norm"]}),
        ({f"{EMBEDDING}.trainable_tokens_delta": noise(2, 32)}, {"trainable_token_indices": [1]}),
    ],
)
def test_the_base_is_not_blamed_for_a_damaged_adapter(adapter, parts, settings):
    message = failure("ls", LLAMA, "--lora", adapter(parts, **settings))
    assert "is damaged" in message and "trained on" not in message


# ---- Its base ----

CACHED = "models--{}/snapshots/0123abcd".format


@pytest.mark.parametrize(
    ("named", "place", "is_another"),
    [
        ("org/Tiny-1B-Instruct", CACHED("org--Tiny-1B"), True),
        ("org/Tiny-1B", CACHED("other--Small-1B"), True),
        ("org/Tiny-1B", "tiny-1b-it", True),
        ("/data/Tiny-1B-Chat", CACHED("org--Tiny-1B"), True),
        ("unsloth/Meta-Tiny-1B-Instruct-unsloth-bnb-4bit", CACHED("org--Tiny-1B-Instruct"), False),
        ("/cache/" + CACHED("org--tiny-1b-hf"), CACHED("org--Tiny-1B"), False),
        ("/data/run-7", CACHED("org--Tiny-1B"), False),
        ("org/Tiny-1B-Instruct", "download", False),
    ],
)
def test_a_base_that_is_known_to_be_another(adapter, named, place, is_another, tmp_path):
    base = shutil.copytree(LLAMA, tmp_path / place)
    run("convert", base, "-o", tmp_path / "base.gguf")
    lora = ["--lora", adapter(factors(QUERY), base_model_name_or_path=named)]
    if not is_another:
        assert not codes(query("ls", base, *lora)) + codes(
            query("ls", tmp_path / "base.gguf", *lora)
        )
        return
    assert named in refusal("wrong-base", "ls", base, *lora)
    refusal("wrong-base", "convert", lora[1], "--base", base, "-o", tmp_path / "a.gguf")
    assert codes(query("ls", base, *lora, "--allow=wrong-base")) == ["wrong-base"]
    if "Small" not in place:
        refusal("wrong-base", "ls", tmp_path / "base.gguf", *lora)


def test_a_config_that_was_saved_from_another_model_proves_nothing(adapter, tmp_path):
    base = edit_config(shutil.copytree(LLAMA, tmp_path / "download"), _name_or_path="org/parent")
    lora = ["--lora", adapter(factors(QUERY), base_model_name_or_path="me/child")]
    assert "org/parent" in said(query("ls", base, *lora), "conflicting-settings")


@pytest.mark.parametrize("subfolder", ["", "lora_adapter"])
def test_a_folder_with_weights_and_an_adapter_asks_which_is_meant(subfolder, tmp_path):
    both, out = shutil.copytree(LLAMA, tmp_path / "both"), tmp_path / "m.gguf"
    shutil.copytree(ADAPTER, both / subfolder, dirs_exist_ok=True)
    message = refusal("adapter-beside-weights", "convert", both, "-o", out)
    for lora in [message.split("--lora ")[1].split(". For")[0], both / subfolder]:
        run("convert", both, "--lora", lora, "-f", "-o", out)
        assert query("diff", GGUF, out, "--lora", ADAPTER, "--tolerance=1e-3")["equal"]
    run("convert", message.split("give ")[1].split(" as the")[0], "-f", "-o", out)
    assert query("diff", GGUF, out, "--tolerance=1e-3")["equal"]


@pytest.mark.parametrize("config", ["lora_train_meta.json", "adapter_config.json"])
def test_a_whole_peft_model_is_merged(config, tmp_path):
    whole, name = shutil.copytree(LLAMA, tmp_path / "whole"), f"{QUERY}.weight"
    tensors = {each.replace(name, f"{QUERY}.base_layer.weight"): v for each, v in WEIGHTS.items()}
    tensors["model.norm.original_module.weight"] = tensors.pop("model.norm.weight")
    tensors["model.norm.modules_to_save.default.weight"] = noise(32)
    tensors |= {each.replace(".weight", ".default.weight"): v for each, v in factors(QUERY).items()}
    save_file(
        {f"base_model.model.{each}": v for each, v in tensors.items()}, whole / "model.safetensors"
    )
    assert len(query("ls", whole)["tensors"]) == len(tensors)
    (whole / config).write_text('{"r": 2, "lora_alpha": 6, "peft_type": "LORA"}')
    run("convert", whole, "-o", tmp_path / "out")
    assert not (tmp_path / "out" / config).exists()
    assert {each["name"] for each in query("ls", tmp_path / "out")["tensors"]} == set(WEIGHTS)
    assert_reads(tmp_path / "out", name, WEIGHTS[name] + 3 * product())
    assert_reads(tmp_path / "out", "model.norm.weight", noise(32))


# ---- mlx-lm ----


def write_mlx(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    for name in ["0000100_adapters", "adapters"]:
        save_file({k: v.copy() for k, v in tensors.items()}, folder / f"{name}.safetensors")
    config = {"fine_tune_type": "lora", "num_layers": 1, "iters": 200, "model": "org/tiny"}
    config["lora_parameters"] = {"rank": 2, "scale": 20.0, "dropout": 0.1}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize("is_dora", [False, True])
def test_mlx_lms_matrices_and_embedding(is_dora, tmp_path):
    parts = {f"{QUERY}.lora_a": noise(2, 32).T, f"{QUERY}.lora_b": noise(32, 2).T}
    parts |= {f"{EMBEDDING}.lora_a": noise(32, 2), f"{EMBEDDING}.lora_b": noise(2, 32)}
    if is_dora:
        parts |= {f"{QUERY}.m": noise(32), f"{EMBEDDING}.m": noise(32)}
    folder = write_mlx(tmp_path / "mlx", parts, fine_tune_type="dora" if is_dora else "lora")
    assert not codes(query("convert", LLAMA, "--lora", folder, "-o", tmp_path / "out"))
    described = query("info", folder)["adapter"]
    assert (described["base"], described["rank"]) == ("org/tiny", 2)
    for module in [QUERY, EMBEDDING]:
        want = WEIGHTS[f"{module}.weight"] + 20 * product()
        if is_dora:
            want *= (noise(32) / np.linalg.norm(want, axis=1))[:, None]
        assert_reads(tmp_path / "out", f"{module}.weight", want)


def test_a_module_of_unsloths_mlx_adapter_has_its_own_scale():
    want = WEIGHTS[f"{QUERY}.weight"] + 4 * product().T
    assert_reads(LLAMA, f"{QUERY}.weight", want, "--lora", MODELS / "mlx-adapter")


def test_mlx_lms_experts_and_layers(tmp_path):
    module, name = "model.layers.1.block_sparse_moe.switch_mlp.up_proj", "blk.1.ffn_up_exps.weight"
    parts = {f"{module}.lora_a": noise(3, 2, 256), f"{module}.lora_b": noise(3, 256, 2)}
    base, lora = (
        write_model(tmp_path / "base.gguf", 2, 3),
        ["--lora", write_mlx(tmp_path / "mlx", parts)],
    )
    want = values_in(base)[name] + 20 * noise(3, 256, 2) @ noise(3, 2, 256)
    assert_reads(base, name, want, *lora)
    run("convert", lora[1] / "adapters.safetensors", "--base", base, "-o", tmp_path / "a.gguf")
    assert_reads(base, name, want, "--lora", tmp_path / "a.gguf")
    deeper = write_model(tmp_path / "deeper.gguf", 3, 3)
    assert "layers.2" in refusal("adapter-incomplete", "ls", deeper, *lora)
    write_mlx(lora[1], parts, fine_tune_type="full")
    assert "mlx_lm.fuse" in refusal("adapter-variant", "ls", base, *lora)


# ---- The merged model's card ----

BASE_CARD = {"license": "apache-2.0", "language": ["en"], "tags": ["official"], "author": "Org"}
BASE_CARD |= {"base_model": "org/grandparent", "datasets": ["org/web"]}


def write_card(folder, card):
    (folder / "README.md").write_text(f"---\n{yaml.dump(card)}---\n")
    return folder


def general_keys(path):
    keys = query("meta", path)["metadata"].items()
    return {key.removeprefix("general."): v for key, v in keys if key.startswith("general.")}


@pytest.mark.parametrize("way", ["direct", "from a GGUF", "through a folder", "back to a folder"])
def test_a_merged_model_has_its_own_name_and_its_base_as_parent(way, tmp_path):
    base = write_card(shutil.copytree(LLAMA, tmp_path / "tiny-1b"), BASE_CARD)
    folder = write_adapter(
        tmp_path / "pirate-talk", factors(QUERY), base_model_name_or_path="org/tiny-1b"
    )
    write_card(
        folder,
        {"tags": ["base_model:adapter:org/tiny-1b", "lora", 'say "é"'], "library_name": "peft"},
    )
    lora, out = ["--lora", folder], tmp_path / "m.gguf"
    if way in ["from a GGUF", "back to a folder"]:
        run("convert", base, "-o", base := tmp_path / "base.gguf")
    if "folder" in way:
        target = ["--target=transformers"] if base.is_file() else []
        run("convert", base, *lora, *target, "-o", tmp_path / "merged")
        base, lora = tmp_path / "merged", []
        assert (
            yaml.safe_load((base / "README.md").read_text("utf-8").split("---")[1])["license"]
            == "apache-2.0"
        )
    run("convert", base, *lora, "-o", out)
    keys = general_keys(out)
    assert (keys["name"], keys["license"], keys["languages"]) == (
        "Pirate Talk",
        "apache-2.0",
        ["en"],
    )
    assert keys["base_model.0.repo_url"] == "https://huggingface.co/org/tiny-1b"
    assert keys["tags"] == ['say "é"'] and not {"author", "dataset.count"} & set(keys)


def test_a_name_that_says_nothing_follows_the_bases(tmp_path):
    base = write_card(shutil.copytree(LLAMA, tmp_path / "tiny-1b"), BASE_CARD)
    folder = write_card(
        write_adapter(tmp_path / "checkpoint-500", factors(QUERY)), {"license": "mit"}
    )
    run("convert", base, "--lora", folder, "-o", tmp_path / "m.gguf")
    keys = general_keys(tmp_path / "m.gguf")
    assert (keys["name"], keys["license"]) == ("Tiny 1b Checkpoint 500", "apache-2.0,mit")
    assert keys["base_model.0.name"] == "Tiny 1b"


def test_a_merged_folder_gets_a_card_unless_someone_has_written_one(tmp_path):
    card = tmp_path / "out/README.md"
    for name in ["first", "second"]:
        convert = ["convert", LLAMA, "--lora", write_adapter(tmp_path / name, factors(QUERY))]
        run(*convert, "-f", "-o", card.parent)
        assert name.title() in card.read_text()
    card.write_text(edited := card.read_text() + "How it was trained.")
    run(*convert, "-f", "-o", card.parent)
    assert card.read_text() == edited
