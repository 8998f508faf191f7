"""LoRA adapters, against PEFT and llama.cpp."""

import copy
import dataclasses
import json
import re
import subprocess

import bitsandbytes
import numpy as np
import peft
import pytest
import torch
import transformers
import weightmap
from peers.adapters import base_of, layers_matrices, load, stir, train
from peers.families import FAMILIES, TOKENS, TOLERANCE, distance, outputs_of, save_family
from peers.libllama import examine
from peers.tiny import edit_json
from safetensors.torch import load_file, save_file
from support import PROGRAM, failure, query, refusal, run, said

QV = ["q_proj", "v_proj"]
ENDS = ["embed_tokens", "lm_head"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
PATTERNS = {
    "rank_pattern": {"v_proj": 2, r"layers\.[12]\.mlp\.(up|down)_proj": 8},
    "alpha_pattern": {r"^model.layers.0.*": 20, "q_proj": 1},
}
# The family, whether its ends are tied, and PEFT's settings.
KINDS = {
    "plain": ("llama", False, {"target_modules": "all-linear"}),
    "rslora": ("llama", False, {"target_modules": QV, "use_rslora": True}),
    "patterns": ("llama", False, {"target_modules": "all-linear", **PATTERNS}),
    "fan_in_fan_out": ("gpt2", True, {"target_modules": "all-linear", "fan_in_fan_out": True}),
    "ends": ("llama", False, {"target_modules": [*QV, *ENDS]}),
    "tied embedding": ("llama", True, {"target_modules": ENDS[:1]}),
    "tied head": ("llama", True, {"target_modules": ENDS[1:]}),
    "kept tied": ("llama", True, {"target_modules": ENDS[:1], "ensure_weight_tying": True}),
    "saved": ("llama", False, {"target_modules": QV, "modules_to_save": [*ENDS, "norm"]}),
    "saved and tied": ("llama", True, {"target_modules": QV, "modules_to_save": ENDS}),
    "saved and kept tied": (
        "llama",
        True,
        {"target_modules": QV, "modules_to_save": ENDS[:1], "ensure_weight_tying": True},
    ),
    "tokens": ("llama", True, {"target_modules": QV, "trainable_token_indices": TOKENS[5:0:-1]}),
    "biases": ("qwen2", False, {"target_modules": QV, "bias": "all", "lora_bias": True}),
    "dora": ("llama", False, {"target_modules": [*QV, "down_proj", *ENDS], "use_dora": True}),
    "dora on gpt2": ("gpt2", True, {"target_modules": "all-linear", "use_dora": True}),
    "stacks": ("qwen3_moe", False, {"target_modules": QV, "target_parameters": STACKS}),
    "one stack": ("mixtral", False, {"target_modules": [], "target_parameters": STACKS[1:]}),
    "router": ("qwen3_moe", False, {"target_modules": [], "target_parameters": ["gate.weight"]}),
}
UNMERGED = "plain rslora patterns fan_in_fan_out ends stacks".split()  # noqa: SIM905


def gguf_of(folder, name, *options):
    file = folder.with_name(f"{name}.gguf")
    run("convert", folder, "-o", file, "--quant=f32", *options)
    return file


def logits_of(file, **options):
    return examine(file, tokens=TOKENS, **options).outputs


@pytest.mark.parametrize("kind", KINDS)
def test_a_merged_model_answers_as_peft_does(kind, tmp_path):
    name, is_tied, settings = KINDS[kind]
    base, adapter = base_of(name, is_tied, tmp_path / "base"), tmp_path / "adapter"
    want = outputs_of(train(load(base), adapter, **settings))
    assert distance(outputs_of(load(base)), want) > 10 * TOLERANCE
    run("convert", base, "--lora", adapter, "-o", tmp_path / "merged")
    assert distance(outputs_of(load(tmp_path / "merged")), want) < 1e-4
    plain = gguf_of(base, "base")
    assert distance(logits_of(gguf_of(plain, "merged", "--lora", adapter)), want) < TOLERANCE
    if kind in UNMERGED:
        alone = gguf_of(adapter, "adapter", "--base", base)
        assert distance(logits_of(plain, adapter=alone), want) < TOLERANCE
        assert distance(logits_of(gguf_of(base, "again", "--lora", alone)), want) < TOLERANCE
    elif kind not in ["one stack", "router"]:
        refusal("adapter-variant", "convert", adapter, "--base", base, "-o", tmp_path / "a.gguf")


# By family or architecture, what has adapters that llama.cpp ignores or misapplies.
REFUSED = {"gemma4": "experts.down_proj", "nemotron_h_moe": "latent", "glm4v": r"\.[qk]_proj"}
REFUSED |= {"gemma3n": "modality_router", "glm5-next": "self_attn"}
REFUSED |= {"deepseek4": "o_a_proj"}
REFUSED |= dict.fromkeys(["deepseek2", "deepseek32", "glm-dsa", "mistral4"], r"\.(q|kv)_|indexer")


@pytest.mark.parametrize("name", [name for name in FAMILIES if "+classifier" not in name])
def test_every_family_takes_an_adapter_on_every_matrix(name, tmp_path):
    family, base, adapter = FAMILIES[name], save_family(name, tmp_path / "base"), tmp_path / "lora"
    model = family.auto.from_pretrained(base, attn_implementation="eager")
    settings = layers_matrices(model)
    want = outputs_of(train(copy.deepcopy(model), adapter, **settings))
    plain, merged = gguf_of(base, "base"), gguf_of(base, "merged", "--lora", adapter)
    assert distance(logits_of(merged, embeds=family.embeds), want) < TOLERANCE
    assert query("diff", plain, merged, "--lora", adapter, "--tolerance=1e-5")["equal"]
    architecture = query("meta", plain)["metadata"]["general.architecture"]
    refused = REFUSED.get(name, REFUSED.get(architecture, "^$"))
    allowed = {
        key: names and [each for each in names if not re.search(refused, each)]
        for key, names in settings.items()
    }
    if allowed != settings:
        assert "Merge it" in failure("convert", adapter, "--base", plain, "-o", tmp_path / "a.gguf")
        want = outputs_of(train(model, adapter, **allowed))
    alone = gguf_of(adapter, "adapter", "--base", plain)
    assert distance(logits_of(plain, embeds=family.embeds, adapter=alone), want) < TOLERANCE


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_sum_has_the_bases_dtype_and_is_rounded_once(dtype, tmp_path):
    base = base_of("llama", False, tmp_path / "base")
    load(base).to(dtype).save_pretrained(base)
    tuned = train(load(base).float(), tmp_path / "adapter", target_modules="all-linear")
    want = tuned.merge_and_unload().to(dtype).state_dict()
    got = weightmap.read(weightmap.open(base, lora=tmp_path / "adapter"), "torch")
    assert got.keys() == want.keys() and {each.dtype for each in got.values()} == {dtype}
    # The order of a sum in F32 can tip a few over.
    differing = sum((got[name] != want[name]).sum() for name in got)
    assert differing < 1e-3 * sum(map(torch.numel, got.values()))


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("saved", [[], ENDS])
def test_a_resized_vocabulary_brings_its_tokenizer(is_tied, saved, tmp_path):
    base, adapter = base_of("llama", is_tied, tmp_path / "base"), tmp_path / "adapter"
    model, tokenizer = load(base), transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"eos_token": "<|done|>"})
    tokenizer.add_tokens([f"<new{i}>" for i in range(70)])
    tokenizer.chat_template = "{{ messages[0].content }}<|done|>"
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    options = {"target_modules": QV, "modules_to_save": saved}
    want = outputs_of(train(model, adapter, {"save_embedding_layers": True}, **options))
    tokenizer.save_pretrained(adapter)
    text = "a<new69><|done|>"
    run("convert", base, "--lora", adapter, "-o", tmp_path / "merged")
    assert distance(outputs_of(load(tmp_path / "merged")), want) < 1e-4
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")(text) == tokenizer(text)
    for number, source in enumerate([base, gguf_of(base, "base")]):
        found = examine(gguf_of(source, number, "--lora", adapter), [text], TOKENS)
        assert distance(found.outputs, want) < TOLERANCE
        assert found.framed[text] == tokenizer(text).input_ids
        assert tokenizer.eos_token_id in found.stops
        assert found.templates["default"] == tokenizer.chat_template


def test_adapters_add_up_each_at_its_scale(tmp_path):
    base = base_of("llama", False, tmp_path / "base")
    train(load(base), tmp_path / "a", target_modules=QV)
    train(load(base), tmp_path / "b", target_modules="all-linear", r=3)
    tuned = peft.PeftModel.from_pretrained(load(base), tmp_path / "a", "a")
    tuned.load_adapter(tmp_path / "b", "b")
    tuned.base_model.set_adapter(["a", "b"])
    for module in tuned.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("b", -0.5)
    options = ["--lora", tmp_path / "a", "--lora", tmp_path / "b", "--lora-scale=-0.5"]
    run("convert", base, *options, "-o", tmp_path / "merged")
    assert distance(outputs_of(load(tmp_path / "merged")), outputs_of(tuned)) < 1e-4


def test_a_base_in_bitsandbytes_takes_its_adapter(tmp_path):
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base_of("llama", False, tmp_path / "wide"), quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(tmp_path / "base")
    train(copy.deepcopy(model), tmp_path / "adapter", target_modules="all-linear")
    wide = load(tmp_path / "wide")
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            values = bitsandbytes.functional.dequantize_4bit(module.weight, module.quant_state)
            wide.get_submodule(name).weight.data = values
    want = outputs_of(peft.PeftModel.from_pretrained(wide, tmp_path / "adapter"))
    run("convert", tmp_path / "base", "--lora", tmp_path / "adapter", "-o", tmp_path / "merged")
    assert distance(outputs_of(load(tmp_path / "merged")), want) < 1e-4


def test_filters_and_a_pickled_adapter(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, (2, 3)), torch.nn.Conv1d(5, 4, 3))
    torch.save(model.state_dict(), tmp_path / "base.pt")
    saving = {"safe_serialization": False}
    tuned = train(model, tmp_path / "adapter", saving, target_modules=["0", "1"], use_dora=True)
    got = weightmap.open(tmp_path / "base.pt", lora=tmp_path / "adapter")
    for name, want in tuned.merge_and_unload().state_dict().items():
        np.testing.assert_allclose(got[name].numpy(), want, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "auto", "task"),
    [
        ("llama", transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
        ("qwen3", transformers.AutoModelForTokenClassification, "TOKEN_CLS"),
        ("gpt2", transformers.AutoModelForSequenceClassification, None),
        ("bert", transformers.AutoModelForSequenceClassification, "SEQ_CLS"),
    ],
)
def test_a_tasks_head_comes_with_its_class(name, auto, task, tmp_path):
    base, merged = save_family(name, tmp_path / "base"), tmp_path / "merged"
    model = auto.from_pretrained(base, num_labels=3, attn_implementation="eager")
    saved = None if task else ["score"]
    want = outputs_of(train(model, tmp_path / "adapter", task_type=task, modules_to_save=saved))
    result = query("convert", base, "--lora", tmp_path / "adapter", "-o", merged)
    [class_name] = json.loads((merged / "config.json").read_text())["architectures"]
    assert class_name == type(model).__name__ and not result["warnings"]
    assert distance(outputs_of(load(merged, getattr(transformers, class_name))), want) < 1e-4


def test_factors_on_tensors_that_the_model_does_not_use(tmp_path):
    """Older releases of transformers had keys in the layers of Gemma 4 that use earlier ones."""
    name = next(name for name in FAMILIES if FAMILIES[name].settings.get("num_kv_shared_layers"))
    base, adapter = save_family(name, tmp_path / "base"), tmp_path / "adapter"
    want = outputs_of(train(load(base), adapter, target_modules=["q_proj", "k_proj"]))
    tensors = load_file(adapter / "adapter_model.safetensors")
    tensors |= {
        key.replace("q_proj", "k_proj"): values.clone()
        for key, values in tensors.items()
        if key.replace("q_proj", "k_proj") not in tensors
    }
    save_file(tensors, adapter / "adapter_model.safetensors")
    assert "k_proj" in said(query("ls", base, "--lora", adapter), "left-out")
    plain = gguf_of(base, "base")
    assert distance(logits_of(gguf_of(plain, "merged", "--lora", adapter)), want) < TOLERANCE
    alone = gguf_of(adapter, "alone", "--base", base)
    assert distance(logits_of(plain, adapter=alone), want) < TOLERANCE


OTHER_METHODS = {
    "IA3": peft.IA3Config(),
    "LOHA": peft.LoHaConfig(target_modules=QV),
    "PREFIX_TUNING": peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    "alora_invocation_tokens": peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5]),
    "layer_replication": peft.LoraConfig(layer_replication=[(0, 2), (1, 3)]),
    "pissa": peft.LoraConfig(init_lora_weights="pissa"),
}


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_other_methods_are_refused_by_name(method, tmp_path):
    base = base_of("llama", False, tmp_path / "base")
    tuned = peft.get_peft_model(load(base), OTHER_METHODS[method])
    stir(tuned)
    tuned.save_pretrained(tmp_path / "adapter")
    assert method in refusal(
        "adapter-variant", "convert", base, "--lora", tmp_path / "adapter", "-o", tmp_path / "m"
    )
    assert not (tmp_path / "m").exists()


def is_unknown(setting, base, adapter):
    config = adapter / "adapter_config.json"
    before = config.read_text()
    edit_json(config, **{setting: 1})
    done = subprocess.run([*PROGRAM, "ls", base, "--lora", adapter], capture_output=True, text=True)
    config.write_text(before)
    return "[unknown-adapter-setting]" in done.stderr


def test_pefts_settings_are_all_known(tmp_path):
    base, adapter = base_of("llama", False, tmp_path / "base"), tmp_path / "adapter"
    train(load(base), adapter, target_modules=QV)
    assert not query("ls", base, "--lora", adapter)["warnings"]
    named = json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    assert query("info", adapter)["adapter"]["base"] == named == str(base)
    unknown = [
        each.name
        for each in dataclasses.fields(peft.LoraConfig)
        if is_unknown(each.name, base, adapter)
    ]
    assert not unknown
    edit_json(adapter / "adapter_config.json", use_novelty=True)
    assert "use_novelty" in refusal("unknown-adapter-setting", "ls", base, "--lora", adapter)
