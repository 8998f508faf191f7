"""Quantising by importance, from a file. tests/peers has llama.cpp's own files."""

import shutil

import numpy as np
import pytest
from support import ROOT, failure, query, refusal, run
from wide_models import random_importance, values_in, write_importance, write_model

MODELS = ROOT / "tests/models"
SEARCHED = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
SEARCHED += ["IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS"]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.gguf")


def quantise(source, *options):
    output = source.with_name("out.gguf")
    run("convert", source, "-o", output, "--force", *options)
    return output


def harm(source, output, name, importance):
    errors = values_in(output)[name] - values_in(source)[name]
    return (errors.reshape(len(importance), -1, errors.shape[-1]) ** 2 * importance[:, None]).sum(
        axis=(1, 2)
    )


@pytest.mark.parametrize("dtype", SEARCHED)
def test_each_expert_is_rounded_by_its_own_importance(dtype, tmp_path):
    source = write_model(tmp_path / "model.gguf", layers=1, experts=3)
    rows, name = random_importance(layers=1, experts=3), "blk.0.ffn_up_exps.weight"
    options = [f"--tensor-type={name}={dtype}"]
    plain = harm(source, quantise(source, *options), name, rows[name])
    file = write_importance(tmp_path / "imatrix.gguf", rows)
    guided = harm(source, quantise(source, *options, "--imatrix", file), name, rows[name])
    assert (guided < 0.75 * plain).all()


def test_both_of_llama_imatrixs_formats_give_the_same(tmp_path):
    source = shutil.copyfile(MODELS / "gguf/llama.gguf", tmp_path / "m.gguf")
    hashes = []
    for name in ["llama.gguf", "llama.dat"]:
        output = quantise(source, "--quant=q4_0", "--imatrix", MODELS / "imatrix" / name)
        keys = query("meta", output)["metadata"]
        assert {key: keys[key] for key in keys if key.startswith("quantize")} == {
            "quantize.imatrix.file": name,
            "quantize.imatrix.dataset": "text.txt",
            "quantize.imatrix.entries_count": 7,
            "quantize.imatrix.chunks_count": 4,
        }
        hashes.append(query("hash", output)["hash"])
    assert hashes[0] == hashes[1] != query("hash", quantise(source, "--quant=q4_0"))["hash"]


@pytest.mark.parametrize("size", [0, 3, 40, 200, -1])
def test_a_plain_file_that_was_cut_short_is_refused(size, tmp_path):
    (tmp_path / "i.dat").write_bytes((MODELS / "imatrix/llama.dat").read_bytes()[:size])
    options = ["-o", tmp_path / "o.gguf", "--quant=q4_0", "--imatrix", tmp_path / "i.dat"]
    said = failure("convert", MODELS / "gguf/llama.gguf", *options)
    assert "i.dat is not a whole importance matrix" in said


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"width": 512}, "the weight needs F32 [1, 256]"),
        ({"layers": 3}, "it has blk.2."),
        ({"layers": 0}, "no importance matrix"),
        ({"experts": 2}, "there is no such weight"),
    ],
)
def test_another_models_file_is_an_error(model, sizes, words, tmp_path):
    file = write_importance(tmp_path / "i.gguf", random_importance(**sizes))
    said = failure("convert", model, "-o", tmp_path / "o.gguf", "--quant=q4_0", "--imatrix", file)
    assert words in said and "i.gguf" in said and not (tmp_path / "o.gguf").exists()


def test_a_shallower_models_file_is_an_error(tmp_path):
    source = write_model(tmp_path / "model.gguf", layers=3)
    file = write_importance(tmp_path / "i.gguf", random_importance(layers=2))
    said = failure("convert", source, "-o", tmp_path / "o.gguf", "--quant=q4_0", "--imatrix", file)
    assert "for another model" in said and "blk.2." in said


def test_a_tensor_that_the_file_lacks_is_named(model, tmp_path):
    rows = random_importance()
    del rows["blk.1.attn_v.weight"]
    options = ["--quant=q4_0", "--imatrix", write_importance(tmp_path / "i.gguf", rows)]
    [warning] = query("convert", model, "-o", tmp_path / "o.gguf", *options)["warnings"]
    assert "no importance for blk.1.attn_v.weight;" in warning


def test_some_layers_take_the_whole_models_file(model, tmp_path):
    options = [
        "--quant=q4_0",
        "--imatrix",
        write_importance(tmp_path / "i.gguf", random_importance()),
    ]
    whole = values_in(quantise(model, *options))["blk.0.attn_q.weight"].copy()
    part = values_in(quantise(model, *options, "--only=blk.0.*"))["blk.0.attn_q.weight"]
    np.testing.assert_array_equal(part, whole)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_importance_that_is_no_sum_of_squares_is_refused(model, value, tmp_path):
    rows = random_importance()
    rows["blk.0.attn_q.weight"][0, 5] = value
    options = ["--quant=q4_0", "--imatrix", write_importance(tmp_path / "i.gguf", rows)]
    said = failure("convert", model, "-o", tmp_path / "o.gguf", *options)
    assert "blk.0.attn_q.weight" in said and "negative or not finite" in said


def test_an_expert_that_was_never_used_has_even_importance(tmp_path):
    source = write_model(tmp_path / "model.gguf", layers=1, experts=3)
    rows, name = random_importance(layers=1, experts=3), "blk.0.ffn_up_exps.weight"
    results = []
    for value in [0, 1]:
        rows[name][1] = value
        file = write_importance(tmp_path / "i.gguf", rows)
        results.append(quantise(source, "--quant=q3_k_s", "--imatrix", file).read_bytes())
    assert results[0] == results[1]


def test_the_importance_file_is_not_taken_for_an_old_shard(model, tmp_path):
    file = write_importance(tmp_path / "out-00001-of-00001.gguf", random_importance())
    quantise(model, "--quant=q4_0", "--imatrix", file)
    assert file.exists()


@pytest.mark.parametrize("option", ["--drop=output_norm.*", "--layers=0"])
def test_a_deeper_models_file_does_not_pass_for_a_part(model, option, tmp_path):
    file = write_importance(tmp_path / "i.gguf", random_importance(layers=3))
    job = ["convert", model, "-o", tmp_path / "o.gguf", "--quant=q4_0", "--imatrix", file, option]
    assert "blk.2." in refusal("importance-mismatch", *job)
    run(*job, "--allow=importance-mismatch")


def test_a_file_that_was_measured_on_fused_tensors(tmp_path):
    source = write_model(tmp_path / "model.gguf", layers=1, experts=3)
    rows = random_importance(layers=1, experts=3)
    fusions = {"attn_qkv": ["attn_q", "attn_k", "attn_v"]}
    fusions["ffn_gate_up_exps"] = ["ffn_gate_exps", "ffn_up_exps"]
    apart, fused = dict(rows), dict(rows)
    for whole, parts in fusions.items():
        fused[f"blk.0.{whole}.weight"] = shared = rows[f"blk.0.{parts[0]}.weight"]
        for part in parts:
            apart[f"blk.0.{part}.weight"] = shared
            del fused[f"blk.0.{part}.weight"]
    hashes = [
        query("hash", quantise(source, "--quant=q4_0", "--imatrix", file))["hash"]
        for file in map(
            write_importance, [tmp_path / "a.gguf", tmp_path / "f.gguf"], [apart, fused]
        )
    ]
    assert hashes[0] == hashes[1]
