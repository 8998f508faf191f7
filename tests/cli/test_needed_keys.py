"""A GGUF that is to run has the keys that its architecture needs, and the way back guesses none.
In tests/peers, llama.cpp is the judge of which those are."""

import gguf
import numpy as np
import pytest
from packing import finish_gguf
from support import ROOT, codes, failure, names, query, refusal, run

LLAMA = ROOT / "tests/models/llama"
EPSILON = "attention.layer_norm_rms_epsilon"
BACK = "--target=transformers"


@pytest.fixture
def file(tmp_path):
    run("convert", LLAMA, "-o", tmp_path / "m.gguf", "--quant=f32")
    return tmp_path / "m.gguf"


def rewrite(source, change_tensors, architecture="llama", without=()):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(source.with_name("edited.gguf"), architecture)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF", "general.architecture", *without)):
            name = key.replace("llama.", f"{architecture}.")
            writer.add_key_value(name, field.contents(), *field.types)
    for name, values in change_tensors({t.name: t.data for t in reader.tensors}).items():
        writer.add_tensor(name, values)
    finish_gguf(writer)
    return source.with_name("edited.gguf")


@pytest.fixture
def ollamas(file):
    """Without the keys that Ollama's engine assumes, and with a tower."""

    def add_tower(tensors):
        del tensors["rope_freqs.weight"]
        return tensors | {"v.blk.0.attn_q.weight": np.ones((2, 32), "f4")}

    return rewrite(file, add_tower, "seed_oss", (f"llama.{EPSILON}", "llama.rope."))


@pytest.mark.parametrize(
    "key",
    [f"llama.{EPSILON}", "llama.block_count", "general.architecture", "tokenizer.ggml.tokens"],
)
@pytest.mark.parametrize("is_translated", [True, False])
def test_a_key_that_is_needed_cannot_be_unset(file, key, is_translated, tmp_path):
    job = ["convert", LLAMA if is_translated else file, "-o", tmp_path / "o.gguf", "--unset", key]
    assert key in refusal("missing-key", *job) and not (tmp_path / "o.gguf").exists()
    assert codes(query(*job, "--allow=missing-key"), "warning") == ["missing-key"]


@pytest.mark.parametrize(
    "edit", ["--unset=llama.attention.head_count_kv", "--set=llama.feed_forward_length=9"]
)
def test_edited_keys_must_fit_the_tensors(file, edit, tmp_path):
    job = ["convert", file, "-o", tmp_path / "o.gguf"]
    assert "blk.0." in refusal("will-not-load", *job, edit)
    assert not query(*job, "--set=llama.context_length=9")["warnings"]


def test_each_remedy_for_a_file_of_ollamas(ollamas, tmp_path):
    job = ["convert", ollamas, "-o", tmp_path / "o.gguf", "--quant=q8_0"]
    message = refusal("missing-key", *job)
    assert f"seed_oss.{EPSILON}" in message and "seed_oss.rope.freq_base" in message
    job += [f"--set=seed_oss.{EPSILON}=1e-6", "--set=seed_oss.rope.freq_base=500"]
    assert "--drop 'v.*'" in refusal("will-not-load", *job)
    run(*job, "--drop=v.*")


def test_more_tokens_than_embeddings(file, tmp_path):
    short = rewrite(file, lambda old: old | {"token_embd.weight": old["token_embd.weight"][:-1]})
    assert "32 tokens and 31" in refusal(
        "will-not-load", "convert", short, "-o", tmp_path / "o.gguf"
    )


def test_the_way_back_guesses_no_key(ollamas, tmp_path):
    job = ["convert", ollamas, "-o", tmp_path / "back", BACK]
    job.append("--rename=ffn_norm=post_attention_norm")
    message = failure(*job)
    job.append(f"--set=seed_oss.{EPSILON}=1e-6")
    assert "seed_oss.rope.freq_base" in refusal("missing-key", *job, "--drop=v.*")
    assert EPSILON in message and "--allow" not in message
    result = query(*job, "--set=seed_oss.rope.freq_base=500")
    assert "left-out" in codes(result, "note") and not result["warnings"]
    assert query("info", tmp_path / "back")["config"]["rope_theta"] == 500


def test_fused_queries_keys_and_values_come_back(file, tmp_path):
    def fuse(tensors, rows=None):
        parts = [tensors.pop(f"blk.0.attn_{letter}.weight") for letter in "qkv"]
        return tensors | {"blk.0.attn_qkv.weight": np.concatenate(parts)[:rows]}

    run("convert", rewrite(file, fuse), "-o", tmp_path / "back", BACK)
    assert names(tmp_path / "back") == names(LLAMA)
    assert query("diff", tmp_path / "back", LLAMA)["equal"]
    for rows in [8, 56]:
        short = rewrite(file, lambda tensors, rows=rows: fuse(tensors, rows))
        assert "attn_qkv" in failure("convert", short, "-o", tmp_path / "other", BACK)
