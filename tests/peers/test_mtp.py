"""MTP layers: llama-server drafts with them, and they are those of llama.cpp's converter."""

import json

import numpy as np
import pytest
from peers.converter import convert_as_llama_cpp_does
from peers.families import FAMILIES, TOKENS, save_family
from peers.families.editing import rewrite_weights
from peers.libllama import examine
from peers.llama_cpp import B9222, serving, tool
from peers.test_converter import contents, fuse_as_in
from safetensors.numpy import load_file
from support import codes, failure, names, query, run, said
from wide_models import types_in

INSIDE = ["qwen3_5_text", "qwen3_5_text+small", "qwen3_5_moe_text", "glm4_moe", "deepseek_v32"]
INSIDE += ["glm_moe_dsa", "qwen4_exp_text", "glm5_next"]
APART = ["qwen3_next", "deepseek_v3", "glm4_moe_lite", "nemotron_h+experts", "nemotron_h+latent"]


def published(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    FAMILIES[name].publish(folder)
    return folder


def convert(source, file, *options):
    return query("convert", source, "-o", file, "--quant=f32", *options)


def mtp_of(file):
    """Its tensors, and the keys that count it."""
    found = contents(file)
    block = next(name for name in found if "nextn.eh_proj" in name).partition("nextn")[0]
    counts = (".block_count", ".nextn_predict_layers")
    return {n: v for n, v in found.items() if n.startswith(block) or n.endswith(counts)}


def generate(*options):
    with serving(*options, "-fa", "off") as post:
        asked = {"n_predict": 12, "temperature": 0, "return_tokens": True}
        # A random model's bytes would be no UTF-8.
        reply = post("/completion", prompt=TOKENS[:9], grammar="root ::= [a-z]{200}", **asked)
    assert "error" not in reply, reply
    return reply["tokens"], reply["timings"].get("draft_n", 0)


@pytest.mark.parametrize("name", INSIDE + APART)
def test_llama_server_drafts_and_answers_the_same(name, tmp_path):
    file, drafter = tmp_path / "m.gguf", tmp_path / "mtp-m.gguf"
    result = convert(published(name, tmp_path), file)
    assert drafter.exists() == ("drafter" in codes(result)) == (name in APART)
    options = ["--spec-type", "draft-mtp", *(["-md", drafter] if name in APART else [])]
    tokens, drafted = generate("-m", file, *options)
    assert drafted and generate("-m", file) == (tokens, 0)


@pytest.mark.parametrize("name", ["qwen3_next", "deepseek_v3", "nemotron_h+experts"])
def test_it_is_apart_only_where_the_older_build_needs_that(name, tmp_path):
    convert(published(name, tmp_path), tmp_path / "m.gguf", "--mtp=inside")
    assert examine(tmp_path / "m.gguf", tokens=TOKENS).outputs.size
    with pytest.raises(AssertionError):
        examine(tmp_path / "m.gguf", tokens=TOKENS, build=B9222)


# The converter leaves DeepSeek-V3's out. GLM-4.7-Flash has the same rules.
@pytest.mark.parametrize("name", [name for name in INSIDE + APART if name != "deepseek_v3"])
def test_it_is_the_converters_and_comes_back(name, tmp_path):
    folder, ours = published(name, tmp_path), tmp_path / "ours.gguf"
    convert(folder, ours, "--mtp=inside")
    theirs = convert_as_llama_cpp_does(folder, tmp_path / "theirs.gguf", keeps_mtp=True)
    got, want = mtp_of(ours), mtp_of(theirs)
    fuse_as_in(want, got)
    assert got.keys() == want.keys()
    assert all(got[n][0] == want[n][0] and np.array_equal(got[n][1], want[n][1]) for n in got)

    found = query("diff", folder, ours)
    assert found["equal"] and found["unchanged_count"] == len(names(ours))

    back = tmp_path / "back"
    assert "left-out" not in codes(query("convert", ours, "-o", back, "--target=transformers"))
    convert(back, tmp_path / "again.gguf", "--mtp=inside")
    assert query("diff", ours, tmp_path / "again.gguf", "--tolerance=1e-6")["equal"]
    given, returned = (load_file(each / "model.safetensors") for each in [folder, back])
    assert {n for n in given if "mtp." in n and ".experts." not in n} <= returned.keys()


@pytest.mark.parametrize("name", ["qwen3_5_text", "glm4_moe", "nemotron_h+experts"])
def test_the_mix_counts_it_as_llama_quantize_does(name, tmp_path):
    wide, ours, theirs = (tmp_path / f"{stem}.gguf" for stem in ["wide", "ours", "theirs"])
    convert(published(name, tmp_path), wide, "--mtp=inside")
    assert "no-estimate" not in codes(query("convert", wide, "-o", ours, "--quant=q4_k_m"))
    tool("quantize", wide, theirs, "Q4_K_M", 1)
    assert types_in(ours) == types_in(theirs)


@pytest.mark.parametrize("name", ["qwen3_5_text", "nemotron_h+experts"])
def test_a_gguf_is_divided_as_its_source_would_be(name, tmp_path):
    folder = published(name, tmp_path)
    for place in ["inside", "apart", "none"]:
        # The label counts the parameters that were converted.
        convert(folder, tmp_path / f"{place}.gguf", f"--mtp={place}", "--unset=general.size_label")
    convert(tmp_path / "inside.gguf", tmp_path / "later.gguf", "--mtp=apart")
    stems = ["none", "apart", "later", "mtp-apart", "mtp-later"]
    none, apart, later, drafter, later_drafter = (
        (tmp_path / f"{stem}.gguf").read_bytes() for stem in stems
    )
    assert none == apart == later and drafter == later_drafter
    assert not (tmp_path / "mtp-none.gguf").exists()


def test_each_size_and_mix_gets_a_drafter(tmp_path):
    folder = published("deepseek_v3", tmp_path)
    run("convert", folder, "-o", tmp_path / "{quant}.gguf", "--quant=q8_0,q4_0")
    run("convert", folder, "-o", tmp_path / "sized.gguf", "--size=q4_0")
    for stem, dtype in [("q8_0", "Q8_0"), ("q4_0", "Q4_0")]:
        assert types_in(tmp_path / f"mtp-{stem}.gguf")["blk.3.nextn.eh_proj.weight"] == dtype
    assert types_in(tmp_path / "mtp-sized.gguf")["blk.3.nextn.eh_proj.weight"] != "F32"
    (tmp_path / "q8_0.gguf").unlink()
    assert "mtp-q8_0.gguf" in failure("convert", folder, "-o", tmp_path / "q8_0.gguf", status=2)


def test_a_layer_that_is_not_whole_is_left_out_with_a_warning(tmp_path):
    folder, file = published("glm4_moe", tmp_path), tmp_path / "m.gguf"
    rewrite_weights(folder, lambda weights: {n: w for n, w in weights.items() if "hnorm" not in n})
    assert "layers.3.hnorm.weight" in said(convert(folder, file), "partial-output")
    assert not [name for name in names(file) if name.startswith("blk.3.")]
    assert not convert(folder, file, "--mtp=none", "--force")["warnings"]


def test_a_plan_counts_it_as_llama_cpp_does(tmp_path):
    file = tmp_path / "m.gguf"
    convert(published("qwen3_5_text", tmp_path), file)
    plan = query("plan", file, "--node=gpu=1GiB")["llama_cpp"]
    blocks = mtp_of(file)["qwen35.block_count"][1]
    assert f"-ngl {blocks + 1}" in plan["arguments"]
    convert(tmp_path / "model", tmp_path / "plain.gguf", "--mtp=none")
    plain = query("plan", tmp_path / "plain.gguf", "--node=gpu=1GiB")["llama_cpp"]
    assert plan["total_bytes"] == plain["total_bytes"]


def test_a_release_has_the_drafters(tmp_path):
    source, folder = published("deepseek_v3", tmp_path), tmp_path / "out"
    query("release", source, "-o", folder, "--quant=q8_0")
    assert "mtp-model-Q8_0.gguf" in (folder / "SHA256SUMS").read_text()
    assert "draft-mtp" in (folder / "README.md").read_text()


def test_a_shorter_model_has_none(tmp_path):
    convert(published("qwen3_5_text", tmp_path), tmp_path / "m.gguf", "--layers=0-2")
    assert not [name for name in names(tmp_path / "m.gguf") if "nextn" in name]
    assert examine(tmp_path / "m.gguf", tokens=TOKENS).outputs.size


def test_the_option_where_it_does_not_apply(tmp_path):
    folder, file = save_family("glm4_moe", tmp_path / "model"), tmp_path / "m.gguf"
    assert json.loads((folder / "config.json").read_bytes())["num_nextn_predict_layers"] == 1
    assert "--mtp" in said(convert(folder, file, "--mtp=apart"), "idle-option")
    assert "inside, apart or none" in failure("convert", folder, "-o", file, "--mtp=x", status=2)
    assert "GGUF" in failure("convert", folder, "-o", tmp_path / "out", "--mtp=none", status=2)
