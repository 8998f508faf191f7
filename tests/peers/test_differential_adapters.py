"""An adapter that PEFT saved in any of its ways, merged into a dense, tied or MoE base in floats or
in blocks, answers as PEFT's unmerged model does.

Each case has the variation that it is named after, and up to two more. Its name is its seed.
WEIGHTMAP_ROUNDS=100 runs a hundred times as many. A case is unjudged if PEFT itself cannot make it.
"""

import copy
import os
import random
import shutil
import warnings
from dataclasses import dataclass, field

import peft
import pytest
import torch
from peers.adapters import base_of, load, stir
from peers.families import TOKENS, TOLERANCE, distance, outputs_of
from peers.libllama import examine
from peers.tiny import edit_json
from safetensors.torch import save_file
from support import run

ROUNDS = int(os.environ.get("WEIGHTMAP_ROUNDS", 1))
LEAST_JUDGED = 0.95
BASES = {
    "dense": ["llama", "qwen2", "qwen3"],
    "tied": ["llama", "qwen2", "qwen3"],
    "moe": ["qwen3_moe", "mixtral", "qwen2_moe"],
}
STORAGES = ["folder", "bf16", "f32", "q8_0", "q4_0"]
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
STACKS = ["gate_up_proj", "down_proj"]
VARIATIONS = {}


@dataclass
class Case:
    family: str
    rng: random.Random
    settings: dict = field(default_factory=lambda: {"target_modules": ["q_proj", "v_proj"]})
    saving: dict = field(default_factory=lambda: {"save_embedding_layers": False})
    name: str = "default"
    way: str = "save_pretrained"


def variation(*touches, kinds=tuple(BASES)):
    """Two variations that touch the same thing are not combined."""

    def register(change):
        VARIATIONS[change.__name__] = change
        change.touches, change.kinds = set(touches), kinds
        return change

    return register


NO_EXPERTS = ("dense", "tied")


@variation("targets", "parameters")
def all_linear(case):
    case.settings["target_modules"] = "all-linear"


@variation("targets", "parameters")
def every_projection(case):
    names = (
        ["w1", "w2", "w3"] if case.family == "mixtral" else ["gate_proj", "up_proj", "down_proj"]
    )
    case.settings["target_modules"] = ATTENTION + names


@variation("targets")
def regular_expression(case):
    case.settings["target_modules"] = case.rng.choice(
        [r".*\.[02]\..*[qo]_proj", r".*?\b(?:k|v)_proj"]
    )


@variation("targets")
def full_names(case):
    names = [f"model.layers.{i}.self_attn.{each}" for i in range(3) for each in ATTENTION]
    case.settings["target_modules"] = case.rng.sample(names, 5)


@variation("targets")
def some_layers(case):
    case.settings["layers_to_transform"] = case.rng.choice([1, [0, 2]])
    case.settings["layers_pattern"] = case.rng.choice([None, "layers"])


@variation("exclusions")
def excluded_modules(case):
    case.settings["exclude_modules"] = case.rng.choice([["1.self_attn.q_proj"], r".*\.2\..*v_proj"])


@variation("parameters", "targets", kinds=["moe"])
def stacked_experts(case):
    prefix = case.rng.choice(["", "experts.", "mlp.experts."])
    case.settings["target_parameters"] = [prefix + each for each in STACKS]


@variation("parameters", "targets", kinds=["moe"])
def one_parameter(case):
    names = ["experts.down_proj", "gate_up_proj", "mlp.gate.weight", "1.mlp.experts.down_proj"]
    case.settings["target_parameters"] = [case.rng.choice(names)]


@variation("parameters", "targets", kinds=NO_EXPERTS)
def a_weight_as_a_parameter(case):
    case.settings["target_parameters"] = ["o_proj.weight"]


@variation("scale")
def rslora(case):
    case.settings["use_rslora"] = True


@variation("ranks")
def rank_pattern(case):
    case.settings["rank_pattern"] = {"layers.1.self_attn.q_proj": 1, r"(v|down)_proj": 7}


@variation("alphas")
def alpha_pattern(case):
    case.settings["alpha_pattern"] = {r"^model\.layers\.0\..*": 11, "lm_head": 2, "q_proj": 1}


@variation("parameters", "variant")
def dora(case):
    case.settings["use_dora"] = True


@variation("parameters", "variant")
def velora(case):
    case.settings["velora_config"] = {"num_groups": 4}


@variation("parameters", "variant", "ends", "ranks")
def other_beginning(case):
    case.settings["init_lora_weights"] = case.rng.choice(["gaussian", "orthogonal", "mica", "nora"])


@variation("parameters", "variant", "targets", kinds=NO_EXPERTS)
def biases(case):
    case.family = "qwen2"
    case.settings["bias"] = case.rng.choice(["all", "lora_only"])
    case.settings["lora_bias"] = case.rng.random() < 0.5


def some_ends(case):
    return case.rng.choice([["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]])


@variation("targets", "ends", "variant")
def factors_on_the_ends(case):
    case.settings["target_modules"] += some_ends(case)


@variation("targets", "ends", "variant", "alphas", kinds=["tied"])
def tied_factors(case):
    case.settings["target_modules"] += ["embed_tokens"]
    case.settings["ensure_weight_tying"] = True
    case.settings["alpha_pattern"] = case.rng.choice([{"lm_head": 2}, {"embed_tokens": 9}, {}])


@variation("ends")
def saved_ends(case):
    case.settings["modules_to_save"] = some_ends(case)
    case.settings["ensure_weight_tying"] = case.rng.random() < 0.5


@variation("ends")
def saved_norms(case):
    case.settings["modules_to_save"] = [case.rng.choice(["norm", "input_layernorm"])]


@variation("ends")
def trained_tokens(case):
    case.settings["trainable_token_indices"] = sorted(set(TOKENS[:5]), reverse=True)


@variation("ends")
def trained_tokens_by_module(case):
    choices = [sorted(set(TOKENS[:5])), sorted(set(TOKENS[3:9]))]
    case.settings["trainable_token_indices"] = {
        each: case.rng.choice(choices) for each in some_ends(case)
    }


@variation("embeddings")
def with_embeddings(case):
    case.saving["save_embedding_layers"] = True


@variation("way")
def pickled(case):
    case.saving["safe_serialization"] = False


@variation("name")
def another_name(case):
    case.name = "style"


@variation("way")
def compiled(case):
    case.way = "compiled"


@variation("way")
def whole_model(case):
    case.way = "state_dict"


@variation("way")
def unsloths_stamp(case):
    case.way = "unsloth"


def draw(first, kind, number):
    rng = random.Random(f"{first} {kind} {number}")
    case, chosen = Case(rng.choice(BASES[kind]), rng), [first]
    fitting = [key for key in sorted(VARIATIONS) if kind in VARIATIONS[key].kinds]
    for key in rng.sample(fitting, rng.choice([0, 1, 2])):
        if not any(VARIATIONS[key].touches & VARIATIONS[each].touches for each in chosen):
            chosen.append(key)
    for key in chosen:
        VARIATIONS[key](case)
    return case, rng.choice(STORAGES), chosen


def store(folder, storage):
    """The base as we get it, and a folder with exactly its values for PEFT."""
    if storage == "folder":
        return folder, folder
    if storage == "bf16":
        load(folder).bfloat16().save_pretrained(folder)
        return folder, folder
    file, exact = folder.with_suffix(".gguf"), folder.with_name("exact")
    run("convert", folder, "-o", file, "--quant", storage)
    run("convert", file, "-o", exact, "--target=transformers", "--dtype=f32")
    return file, exact


def train(case, exact, folder):
    """PEFT's answer, and the arguments that give us the same model, after the base."""
    config = peft.LoraConfig(r=4, lora_alpha=6, **copy.deepcopy(case.settings))
    tuned = peft.get_peft_model(load(exact).float(), config, case.name).eval()
    stir(tuned)
    want = outputs_of(tuned)
    if case.way == "state_dict":
        shutil.copytree(exact, folder)
        tuned.peft_config[case.name].save_pretrained(folder)
        state = {name: each.clone().contiguous() for name, each in tuned.state_dict().items()}
        save_file(state, folder / "model.safetensors")
        return want, None
    if case.way == "compiled":
        tuned.base_model.model = torch.compile(tuned.base_model.model)
    tuned.save_pretrained(folder, **case.saving)
    folder = folder if case.name == "default" else folder / case.name
    if case.way == "unsloth":
        marks = {"auto_mapping": {"unsloth_fixed": True}, "lora_B_layout": "rank_major"}
        edit_json(folder / "adapter_config.json", **marks)
    return want, folder


def errors_of(source, want, folder):
    """By each way out, the distance from PEFT's answer over what is allowed."""
    merged, file = folder / "merged", folder / "merged.gguf"
    run("convert", *source, "-o", file, "--quant=f32")
    yield "llama.cpp", distance(examine(file, tokens=TOKENS).outputs, want) / TOLERANCE
    if source[0].is_dir():
        run("convert", *source, "-o", merged, "--dtype=f32")
        yield "transformers", distance(outputs_of(load(merged)), want) / 1e-4
        return
    # llama.cpp rounds the activations for blocks, which would hide a small loss.
    run("convert", *source, "-o", file, "--force")
    run("convert", file, "-o", merged, "--target=transformers", "--dtype=f32")
    yield "the default types", distance(outputs_of(load(merged)), want) / (4 * TOLERANCE)


def judge(case, kind, storage, folder):
    """The faults, or None if there is nothing to compare with."""
    base, exact = store(base_of(case.family, kind == "tied", folder / "base"), storage)
    try:
        want, adapter = train(case, exact, folder / "adapter")
    except (ValueError, TypeError) as error:
        print(f"PEFT refuses {case.settings}: {error}")
        return None
    assert distance(outputs_of(load(exact).float()), want) > 8 * TOLERANCE
    source = [base, "--lora", adapter] if adapter else [folder / "adapter"]
    try:
        errors = dict(errors_of(source, want, folder))
    except AssertionError as error:
        return [str(error)]
    return [f"{way}: {error:.1f} times the tolerance" for way, error in errors.items() if error > 1]


@pytest.mark.parametrize("number", range(ROUNDS))
@pytest.mark.parametrize("kind", BASES)
def test_varied(kind, number, tmp_path):
    firsts, faults, judged = [key for key in VARIATIONS if kind in VARIATIONS[key].kinds], [], 0
    for first in firsts:
        torch.manual_seed(number)
        case, storage, chosen = draw(first, kind, number)
        with warnings.catch_warnings(action="ignore"):
            found = judge(case, kind, storage, tmp_path / first)
        judged += found is not None
        if found:
            faults += [f"== {chosen} on {case.family} as {storage}: {case.settings}", *found]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    assert judged >= LEAST_JUDGED * len(firsts)
