"""Each family, on a small random model, against transformers and llama.cpp's tools."""

import copy
import re
import subprocess

import pytest
import torch
import transformers
from killing import kill_at
from peers.families import FAMILIES, RUNNABLE, TOKENS, TOLERANCE, distance, outputs_of, save_family
from peers.libllama import examine
from peers.llama_cpp import B9222, NEWEST, tool
from peers.tiny import random_model
from support import PROGRAM, codes, query, run

FORMS = [(name, "saved") for name in FAMILIES]
FORMS += [(name, "published") for name, family in FAMILIES.items() if family.publish]


def types_in(file):
    return {tensor["name"]: tensor["dtype"] for tensor in query("ls", file)["tensors"]}


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_llama_cpp_gives_transformers_answers(name, form, tmp_path):
    family, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    want = outputs_of(family.auto.from_pretrained(folder, attn_implementation="eager"))
    if form == "published":
        family.publish(folder)
    result = query("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    assert "newer-runtime" in codes(result) or not family.is_new
    for build in [NEWEST] if family.is_new else [NEWEST, B9222]:
        got = examine(tmp_path / "m.gguf", tokens=TOKENS, embeds=family.embeds, build=build).outputs
        assert distance(got, want) < TOLERANCE, build
    assert codes(result, "warning") == ([family.warning] if family.warning else [])
    assert "left-out" not in codes(result) or form == "published" or family.has_towers
    assert query("diff", folder, tmp_path / "m.gguf")["equal"]


@pytest.mark.parametrize("name", FAMILIES)
def test_transformers_names_in_memory_are_read_too(name, tmp_path):
    family, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    model = family.auto.from_pretrained(folder, attn_implementation="eager")
    model.save_pretrained(folder, save_original_format=False)
    run("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    got = examine(tmp_path / "m.gguf", tokens=TOKENS, embeds=family.embeds).outputs
    assert distance(got, outputs_of(model)) < TOLERANCE


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_a_sound_folder_keeps_its_names(name, form, tmp_path):
    folder = save_family(name, tmp_path / "model")
    if form == "published":
        FAMILIES[name].publish(folder)
    result = query("convert", folder, "-o", tmp_path / "out")
    assert "partial-output" not in codes(result)
    # Maverick is published with its experts apart, which transformers loads only if quantised.
    if (name, form) != ("llama4_text+maverick", "published"):
        assert query("diff", folder, tmp_path / "out")["equal"]


def test_each_listed_family_is_one_of_transformers_and_has_a_row():
    rows = {name.split("+")[0] for name in FAMILIES}
    for family in query("families")["families"]:
        assert family["name"] in transformers.CONFIG_MAPPING
        assert not family["converts"] or rows & {family["name"], *family["wrappers"]}


def states_of(model):
    ids = torch.tensor([TOKENS])
    if model.config.is_encoder_decoder:
        model = model.encoder
    with torch.no_grad():
        return model(ids, use_cache=False, output_hidden_states=True).hidden_states


# Gemma 4 cannot end in a sliding layer, so test_dense_settings.py has a deeper one.
@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.startswith("gemma4")])
def test_the_first_layers_load_as_a_model(name, tmp_path):
    folder, auto = save_family(name, tmp_path / "model"), FAMILIES[name].auto
    run("convert", folder, "-o", tmp_path / "short", "--layers=0-1", "--keep-rest")
    model, report = auto.from_pretrained(tmp_path / "short", output_loading_info=True)
    # What Qwen3-VL's tower took from a layer that is gone is kept, and does no harm.
    # The same holds for Inkling's queries, which lie outside the layers.
    spare = r"deepstack_merger|layers\.2\.\w+_input\.query|_queries"
    assert all(re.search(spare, key) for keys in report.values() for key in keys)
    got, want = states_of(model), states_of(auto.from_pretrained(folder))
    # The last has been through the final norm.
    assert len(got) == 3 and torch.equal(got[1], want[1])


@pytest.mark.parametrize("name", FAMILIES)
def test_the_mix_is_llama_quantizes(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    wide, ours, theirs = (tmp_path / f"{stem}.gguf" for stem in ["f32", "ours", "theirs"])
    run("convert", folder, "-o", wide, "--quant=f32")
    run("convert", folder, "-o", ours, "--quant=q4_k_m", "--imatrix=none")
    tool("quantize", wide, theirs, "Q4_K_M", 1)
    # llama.cpp adds these few rows as they are in GLM-5 Next, so we never round them.
    tables = {name: "F32" for name in types_in(ours) if name.endswith("_ape.weight")}
    assert types_in(ours) == types_in(theirs) | tables


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_estimate_guides_every_matrix(name, tmp_path):
    """IQ4_NL has one encoder, so a matrix that it did not reach would be as without it."""
    folder = save_family(name, tmp_path / "model")
    plain, estimated = tmp_path / "plain.gguf", tmp_path / "estimated.gguf"
    run("convert", folder, "-o", plain, "--quant=iq4_nl", "--imatrix=none")
    assert "no-estimate" not in codes(query("convert", folder, "-o", estimated, "--quant=iq4_nl"))
    types = types_in(estimated)
    matrices = {name for name in types if "blk." in name and types[name] == "IQ4_NL"}
    guided = {row["name"] for row in query("diff", plain, estimated, status=1)["changed"]}
    assert matrices and matrices <= guided


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen2_moe", "qwen2_5_vl"])
def test_eighty_layers_are_a_70b_only_in_some_families(name, tmp_path):
    family, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    settings = copy.deepcopy(family.settings)
    settings.get("text_config", settings)["num_hidden_layers"] = 80
    random_model(name, family.auto, **settings).save_pretrained(folder)
    wide, ours, theirs = (tmp_path / f"{stem}.gguf" for stem in ["f32", "ours", "theirs"])
    run("convert", folder, "-o", wide, "--quant=f32")
    run("convert", folder, "-o", ours, "--quant=q4_k_m", "--imatrix=none")
    tool("quantize", wide, theirs, "Q4_K_M", 1)
    assert types_in(ours) == types_in(theirs)


ARCHITECTURES = [name for name in FAMILIES if "+" not in name] + ["gemma4_text+e2b"]


WHOLE_BLOCKS = {"intermediate_size": 128, "moe_intermediate_size": 64, "linear_num_value_heads": 4}
WHOLE_BLOCKS |= {"shared_expert_intermediate_size": 64, "moe_shared_expert_intermediate_size": 64}
SCALED = [
    "llama",
    "mixtral",
    "qwen3",
    "qwen3_moe",
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "nemotron_h",
]


@pytest.mark.parametrize(
    ("name", "changes", "is_unscaled"),
    [(name, {}, False) for name in [*SCALED, "nemotron_h+experts"]]
    + [("nemotron_h+latent", {}, None), ("gemma2", {}, True)]
    + [("llama", {"attention_bias": True, "mlp_bias": True}, True)],
)
def test_llama_cpp_applies_every_scale_of_nvfp4(name, changes, is_unscaled, tmp_path):
    """It rounds the activations too, but a scale that it ignored would be a thousandfold error."""
    family, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    settings = {key: WHOLE_BLOCKS.get(key, value) for key, value in family.settings.items()}
    random_model(name.split("+")[0], family.auto, **settings | changes).save_pretrained(folder)
    file, folded = tmp_path / "m.gguf", tmp_path / "folded.gguf"
    command = ["convert", folder, "-o", file, "--quant=nvfp4"]
    if is_unscaled:
        assert codes(query(*command, status=3), "error") == ["unscaled-nvfp4"]
    result = query(*command, "--allow=unscaled-nvfp4")
    assert is_unscaled in (None, "unscaled-nvfp4" in codes(result))
    assert "NVFP4" in types_in(file).values()
    run("convert", file, "-o", folded, "--quant=f32")
    for build in [NEWEST, B9222]:
        got, want = (examine(each, tokens=TOKENS, build=build).outputs for each in (file, folded))
        assert distance(got, want) < 0.2, build


@pytest.mark.parametrize("name", [*filter(RUNNABLE.count, ARCHITECTURES), "nemotron_h+experts"])
def test_calibration_lowers_the_divergence_and_can_be_resumed(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    plain, whole, resumed = (tmp_path / f"{stem}.gguf" for stem in ["plain", "whole", "resumed"])
    # In so small a model, the embedding's error would hide that of the layers.
    types = ["--quant=iq4_nl", "--tensor-type=token_embd.weight=f16"]
    options = [*types, "--calibrate", "--tokens=1024"]
    run("convert", folder, "-o", plain, *types, "--imatrix=none")
    result = query("convert", folder, "-o", whole, *options)
    kept = {"token_embd.weight": "f16"}
    kill_at("layer 2", folder, resumed, quant="iq4_nl", tensor_types=kept, tokens=1024)
    assert "resumed" in codes(query("convert", folder, "-o", resumed, *options))
    assert resumed.read_bytes() == whole.read_bytes()
    if "not-measured" not in codes(result):
        # A random model errs much alike throughout a sequence, so it takes many to tell.
        judging = ["--tokens=2048", "--context=32"]
        _, before, after = query("eval", folder, plain, whole, *judging)["models"]
        assert after["kl_divergence"] < before["kl_divergence"]


@pytest.mark.parametrize("name", [*ARCHITECTURES, "nemotron_h+experts", "gemma3_text+embedding"])
def test_a_file_without_a_key_is_refused_or_loads(name, tmp_path):
    """All keys that can be taken away one by one are taken away together."""
    whole, file = tmp_path / "whole.gguf", tmp_path / "m.gguf"
    run("convert", save_family(name, tmp_path / "model"), "-o", whole, "--quant=f32")
    keys = query("meta", whole)["metadata"]
    job = ["convert", whole, "-o", file, "--force"]
    for key in keys:
        if key.startswith(f"{keys['general.architecture']}."):
            trial = [*PROGRAM, *job, f"--unset={key}", "--dry-run"]
            if not subprocess.run(trial, capture_output=True).returncode:
                job.append(f"--unset={key}")
    run(*job)
    assert examine(file, tokens=TOKENS, embeds=FAMILIES[name].embeds).outputs.size, job
