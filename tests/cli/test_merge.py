"""weightmap merge."""

import json
import shutil

import numpy as np
import pytest
from corpus_cases import CORPUS
from safetensors.numpy import load_file, save_file
from support import ROOT, codes, failure, floats, names, query, raw, refusal, run, said

LLAMA = ROOT / "examples" / "tiny-llama"
MOE = ROOT / "examples" / "tiny-moe"


def noise(seed, shape=(300, 1001)):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


@pytest.fixture
def saved(tmp_path):
    def save(name, **tensors):
        save_file(tensors, tmp_path / f"{name}.safetensors")
        return tmp_path / f"{name}.safetensors"

    return save


@pytest.fixture
def merged(tmp_path):
    def merge(*args):
        run("merge", *args, "-o", tmp_path / "out.safetensors", "--force")
        return load_file(tmp_path / "out.safetensors")

    return merge


def test_a_mean_is_weighted_and_keeps_the_first_models_dtypes(saved, merged):
    a, b, c = (
        saved(str(i), w=noise(i), h=noise(i, 5).astype("f4" if i else "f2")) for i in range(3)
    )
    got = merged(a, b, c, "--weights=2,1,-1")
    np.testing.assert_allclose(got["w"], noise(0) + (noise(1) - noise(2)) / 2, atol=1e-6)
    assert got["h"].dtype == "f2"
    np.testing.assert_allclose(merged(a, b)["w"], (noise(0) + noise(1)) / 2, atol=1e-6)


def test_another_dtype_is_rounded_from_the_sums(saved, merged):
    a, b = saved("a", w=np.float16([1])), saved("b", w=np.float16([1 + 2**-10]))
    assert merged(a, b, "--dtype=f32")["w"] == 1 + 2**-11


def test_task_adds_the_differences_to_the_base(saved, merged):
    base, a, b = (saved(str(i), w=noise(i)) for i in range(3))
    got = merged(a, b, "--method=task", "--base", base, "--weights=1,0.5")["w"]
    np.testing.assert_allclose(got, noise(1) + (noise(2) - noise(0)) / 2, atol=1e-6)


def test_slerp_follows_the_arc_unless_tensors_are_parallel_or_zero(saved, merged):
    a = saved("a", arc=np.float32([1, 0]), line=np.float32([1, 2]), zero=np.float32([0, 0]))
    b = saved("b", arc=np.float32([0, 1]), line=np.float32([4, 8]), zero=np.float32([0, 0]))
    got = merged(a, b, "--method=slerp", "--weights=2,1")
    np.testing.assert_allclose(got["arc"], [np.cos(np.pi / 6), np.sin(np.pi / 6)], 1e-6)
    np.testing.assert_allclose(got["line"], [2, 4], 1e-6)
    assert not got["zero"].any()


def test_integers_are_kept_if_they_agree(saved, merged, tmp_path):
    ids = np.int64([2**60 + 1, 5])
    a, b, c = saved("a", ids=ids), saved("b", ids=ids), saved("c", ids=ids + 1)
    assert merged(a, b)["ids"].tolist() == ids.tolist()
    assert "ids is I64" in failure("merge", a, c, "-o", tmp_path / "x.safetensors")


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({}, "has w,"),
        ({"w": noise(0, 4), "extra": noise(0, 1)}, "has extra,"),
        ({"w": noise(0, 5)}, "w is F32 [4]"),
        ({"w": np.int32([1, 2, 3, 4])}, "I32 [4]"),
        ({"w": np.float32([1, 2, 3, np.nan])}, "w has a NaN"),
    ],
)
def test_models_that_do_not_match_are_refused_by_the_tensor(saved, tmp_path, tensors, words):
    a, b = saved("a", v=noise(0, 2), w=noise(0, 4)), saved("b", v=noise(1, 2), **tensors)
    assert words in failure("merge", a, b, "-o", tmp_path / "x.safetensors")
    assert not (tmp_path / "x.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method=ties"], "mean, task or slerp"),
        (["--method=task"], "needs --base"),
        ([f"--base={MOE}"], "needs --base"),
        ([MOE, "--method=slerp"], "exactly two"),
        (["--weights=1"], "each of the 2 models"),
        (["--weights=1,-1"], "add up to zero"),
        (["--weights=1,nan"], "finite"),
    ],
)
def test_options_that_make_no_merge(tmp_path, options, words):
    assert words in failure("merge", MOE, MOE, *options, "-o", tmp_path / "out", status=2)


def test_no_model_is_replaced(saved):
    a, b = saved("a", w=noise(0, 4)), saved("b", w=noise(1, 4))
    failure("merge", a, b, "-o", b, "--force", status=2)
    assert load_file(b)["w"].tolist() == noise(1, 4).tolist()


def test_a_model_and_its_gguf_meet_in_the_form_of_the_first(tmp_path):
    source, file = LLAMA, tmp_path / "m.gguf"
    run("convert", source, "-o", file, "--dtype=f32")
    run("merge", source, file, "-o", tmp_path / "folder")
    assert query("hash", tmp_path / "folder")["hash"] == query("hash", source)["hash"]
    assert (tmp_path / "folder/config.json").read_bytes() == (source / "config.json").read_bytes()
    run("merge", file, source, "-o", tmp_path / "again.gguf")
    assert query("diff", file, tmp_path / "again.gguf")["equal"]


def test_a_merge_is_quantised_as_its_folder_would_be(tmp_path):
    run("convert", LLAMA, "-o", tmp_path / "q.gguf", "--quant=q8_0")
    sources = [LLAMA, tmp_path / "q.gguf", "--method=slerp"]
    run("merge", *sources, "-o", tmp_path / "folder", "--dtype=f32")
    run("convert", tmp_path / "folder", "-o", tmp_path / "a.gguf", "--quant=q4_0")
    run("merge", *sources, "-o", tmp_path / "b.gguf", "--quant=q4_0")
    name = "blk.1.ffn_up.weight"
    assert raw(tmp_path / "a.gguf", name) == raw(tmp_path / "b.gguf", name)


def test_quantised_groups_are_merged_as_their_weights(tmp_path):
    source = CORPUS / "quantised" / "gptq-4bit"
    run("merge", source, source, "-o", tmp_path / "out", "--dtype=f32")
    assert names(tmp_path / "out") == names(source, "--dequantize")
    for name in names(tmp_path / "out"):
        assert (
            floats(tmp_path / "out", name).tolist() == floats(source, name, "--dequantize").tolist()
        )
    assert "quantization_config" not in (tmp_path / "out/config.json").read_text()


def test_settings_that_differ_are_named(tmp_path):
    other = shutil.copytree(MOE, tmp_path / "other")
    config = json.loads((other / "config.json").read_bytes())
    (other / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.01}))
    result = query("merge", MOE, other, "-o", tmp_path / "out")
    assert "epsilon" in said(result, "conflicting-settings")
    assert not codes(query("merge", MOE, MOE, "-o", tmp_path / "same"), "warning")


def test_other_added_tokens_are_refused_and_a_lost_template_is_named(tmp_path):
    tuned = shutil.copytree(LLAMA, tmp_path / "tuned")
    for file in tuned.glob("tokenizer*.json"):
        file.write_bytes(file.read_bytes().replace(b"<|endoftext|>", b"<|end|>"))
    (tuned / "chat_template.jinja").write_text("{{ messages[0].content }}<|end|>")
    gguf = tmp_path / "tuned.gguf"
    run("convert", tuned, "-o", gguf)
    options = ["-o", tmp_path / "out", "--force"]
    for other in [tuned, gguf]:
        message = refusal("wrong-tokenizer", "merge", LLAMA, other, *options)
        assert "1 of the added tokens" in message and "'<|end|>'" in message
        result = query("merge", LLAMA, other, *options, "--allow=wrong-tokenizer")
        assert "chat template" in said(result, "tokenizer-conflict")
    assert not codes(query("merge", tuned, gguf, *options), "warning")
    base = shutil.copytree(LLAMA, tmp_path / "base", ignore=shutil.ignore_patterns("tokenizer*"))
    assert "has none" in said(query("merge", base, tuned, *options), "tokenizer-conflict")
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]:
        shutil.copy(tuned / name, base)
    assert not codes(query("merge", tuned, "--method=task", "--base", base, *options), "warning")


def test_another_vocabulary_of_the_same_size_is_refused(tmp_path):
    other = shutil.copytree(LLAMA, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_bytes())
    added = {token["content"] for token in tokenizer["added_tokens"]}
    vocab = tokenizer["model"]["vocab"]
    words = [word for word in vocab if word not in added]
    vocab |= dict(zip(words, [vocab[word] for word in reversed(words)], strict=True))
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "another tokenizer" in failure("merge", LLAMA, other, "-o", tmp_path / "out")
    (other / "tokenizer.json").unlink()
    run("merge", LLAMA, other, "-o", tmp_path / "out")
