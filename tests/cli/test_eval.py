"""eval, on a small trained model. tests/peers holds its figures against torch's."""

import json
import math
import shutil

import pytest
from safetensors.numpy import save_file
from support import ROOT, codes, failure, floats, query, run, said, text

MODEL = ROOT / "examples/tiny-llama"
RANDOM = ROOT / "tests/models/llama"
WORDS = "The river rose in the night, and the road was closed. " * 12


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.txt").write_text(WORDS)
    return tmp_path / "own.txt"


def rows(*args):
    return query("eval", *args)["models"]


def copy_with(tmp_path, **changes):
    """The model in F32, where each change is a function of a tensor's values."""
    folder = shutil.copytree(MODEL, tmp_path / "copy")
    run("convert", MODEL, "-o", folder / "model.safetensors", "--dtype=f32", "--force")
    tensors = {
        each["name"]: floats(folder, each["name"]).reshape(each["shape"])
        for each in query("ls", folder)["tensors"]
    }
    for name, change in changes.items():
        tensors[f"model.{name}.weight"] = change(tensors[f"model.{name}.weight"])
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_coarser_types_stray_further(tmp_path):
    run("convert", MODEL, "-o", tmp_path / "{quant}.gguf", "--quant=f32,q8_0,q4_0")
    files = [tmp_path / f"{mix}.gguf" for mix in ["f32", "q8_0", "q4_0"]]
    result = query("eval", MODEL, *files, "--tokens=512")
    source, same, fine, coarse = result["models"]
    assert not result["diagnostics"] and result["context"] == 128
    assert [row["path"][-9:] for row in (fine, coarse)] == ["q8_0.gguf", "q4_0.gguf"]
    assert source["perplexity"] == same["perplexity"] < 200
    assert source["kl_divergence"] == same["kl_divergence"] == 0 and same["top1_agreement"] == 1
    assert 0 < 10 * fine["kl_divergence"] < coarse["kl_divergence"]
    assert 0 < coarse["kl_error"] < coarse["kl_median"] < coarse["kl_divergence"]
    assert 0.5 < coarse["top1_agreement"] < fine["top1_agreement"]
    shown = text("eval", MODEL, files[2], "--tokens=512")
    assert f"{coarse['kl_divergence']:.5f}" in shown and "also rounds activations" in shown


@pytest.mark.parametrize(
    ("tokens", "context", "scored"),
    [(100, 100, 99), (100, 30, 96), (61, 30, 58), (4200, 100, 4158)],
)
def test_all_but_each_first_token_are_scored(tokens, context, scored):
    assert rows(MODEL, f"--tokens={tokens}", f"--context={context}")[0]["token_count"] == scored


def test_threads_change_nothing(own):
    assert rows(MODEL, "--text", own, "--threads=1") == rows(MODEL, "--text", own, "--threads=3")


def test_a_byte_order_mark_is_no_text(own):
    plain = rows(MODEL, "--text", own)
    own.write_text(WORDS, "utf-8-sig")
    assert rows(MODEL, "--text", own) == plain


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a", "no token to predict"),
        ("café au lait".encode("latin-1"), "not UTF-8"),
        (WORDS.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_text_that_cannot_be_used(own, content, cause):
    own.write_bytes(content)
    message = failure("eval", MODEL, "--text", own)
    assert "own.txt" in message and cause in message


def test_a_context_beyond_the_models():
    assert "128" in failure("eval", MODEL, "--context=129", status=2)


def test_another_tokenizer_is_refused():
    assert "another tokenizer" in failure("eval", RANDOM, ROOT / "tests/models/gguf/llama.gguf")


def test_only_the_shared_tokens_count(tmp_path):
    grown = copy_with(tmp_path, embed_tokens=lambda table: table[[*range(512), 7, 8]])
    config = json.loads((grown / "config.json").read_text())
    (grown / "config.json").write_text(json.dumps(config | {"vocab_size": 514}))
    result = query("eval", MODEL, grown, "--tokens=64")
    assert "514" in said(result, "left-out") and result["models"][1]["kl_divergence"] == 0


@pytest.mark.parametrize("factor", [-1, math.nan])
def test_a_broken_model_is_no_better_than_chance(tmp_path, factor):
    broken = copy_with(tmp_path, norm=lambda weights: weights * factor)
    result = query("eval", MODEL, broken, "--tokens=64")
    assert codes(result) == ["no-better-than-chance"] and "copy" in result["warnings"][0]


def test_a_tensor_is_neither_missed_nor_passed_over(tmp_path):
    whole, file = tmp_path / "whole.gguf", tmp_path / "m.gguf"
    run("convert", MODEL, "-o", whole)
    run("convert", whole, "-o", file, "--drop=blk.1.ffn_up.*")
    assert "blk.1.ffn_up.weight" in failure("eval", file)
    run("convert", whole, "-o", file, "--set=llama.block_count=1", "-f", "--allow=will-not-load")
    assert "blk.1." in failure("eval", file)
