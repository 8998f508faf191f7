"""--lora and --base, against sums made by NumPy. tests/peers has PEFT and llama.cpp as judges."""

import functools
import shutil

import gguf
import numpy as np
import pytest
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
    base_of,
    factors,
    noise,
    product,
    stack_factors,
    write_adapter,
)
from safetensors.numpy import load_file
from support import codes, failure, query, run, text
from wide_models import types_in, values_in, write_model


@pytest.fixture
def adapter(tmp_path):
    return functools.partial(write_adapter, tmp_path / "adapter")


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, 3),
        ({"use_rslora": True}, 6 / 2**0.5),
        ({"r": 9, "rank_pattern": {"proj": 5, "q_proj": 2}}, 3),
        ({"alpha_pattern": {r"layers\.[1-9].*": 1, r"^\w+.layers.\d{1,2}.(?:x|s)[^.]+?.*$": 8}}, 4),
    ],
)
def test_the_config_gives_the_scale(adapter, settings, scale):
    folder, name = adapter(factors(QUERY), **settings), f"{QUERY}.weight"
    assert_reads(LLAMA, name, WEIGHTS[name] + scale * product(), "--lora", folder)


def test_each_scale_is_for_the_adapter_before_it(adapter):
    folder, name = adapter(factors(QUERY)), f"{QUERY}.weight"
    options = ["--lora", folder, "--lora-scale=-0.5", "--lora", folder]
    assert_reads(LLAMA, name, WEIGHTS[name] + 1.5 * product(), *options)
    assert "goes with --lora" in failure("ls", LLAMA, "--lora-scale=2", status=2)


@pytest.mark.parametrize("is_dora", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_wide_and_odd_matrices_and_their_slices(adapter, is_dora, is_transposed, tmp_path):
    want, parts = noise(7, 2101) + 3 * product(7, 2101), factors("w", 7, 2101)
    if is_dora:
        want *= (noise(7) / np.linalg.norm(want, axis=1))[:, None]
        parts["w.lora_magnitude_vector"] = noise(7)
    stored = noise(7, 2101).T.copy() if is_transposed else noise(7, 2101)
    want = want.T if is_transposed else want
    base, lora = base_of(tmp_path, w_weight=stored), ["--lora", adapter(parts, use_dora=is_dora)]
    assert_reads(base, "w.weight", want, *lora)
    assert_reads(base, "w.weight", want[5:0:-2, 3::2], *lora, "--slice=5:0:-2,3::2")


def test_filters_and_biases(adapter, tmp_path):
    base = base_of(tmp_path, c_weight=noise(4, 3, 2, 5), c_bias=noise(4))
    parts = {"c.lora_A.weight": noise(2, 3, 2, 5), "c.lora_B.weight": noise(4, 2, 1, 1)}
    lora = ["--lora", adapter(parts | {"c.lora_B.bias": np.ones(4, "f4")})]
    change = np.einsum("orxy,rihw->oihw", parts["c.lora_B.weight"], parts["c.lora_A.weight"])
    assert_reads(base, "c.weight", noise(4, 3, 2, 5) + 3 * change, *lora)
    assert_reads(base, "c.bias", noise(4) + 3, *lora)


def test_a_stack_either_way_round(adapter, tmp_path):
    parts, change = stack_factors("experts", 4, 5)
    lora = ["--lora", adapter(parts, target_parameters=["experts.w"])]
    for each in [change, change.transpose(0, 2, 1)]:
        base = base_of(tmp_path, experts_w=noise(*each.shape))
        assert_reads(base, "experts.w", noise(*each.shape) + each, *lora)
    adapter(stack_factors("experts", 4, 4)[0], target_parameters=["experts.w"])
    assert "which way round" in failure("ls", base_of(tmp_path, experts_w=noise(3, 4, 4)), *lora)


def test_stacks_reach_a_gguf(adapter, tmp_path):
    base, module = write_model(tmp_path / "base.gguf", 1, 3), "model.layers.0.mlp.experts"
    inner, up = stack_factors(f"{module}.base_layer", 512, 256)
    outer, down = stack_factors(module, 256, 256)
    folder = adapter(inner | outer, target_parameters=["gate_up_proj", "down_proj"])
    run("convert", folder, "--base", base, "-o", tmp_path / "a.gguf")
    for lora in [folder, tmp_path / "a.gguf"]:
        for kind, change in {"gate": up[:, :256], "up": up[:, 256:], "down": down}.items():
            name = f"blk.0.ffn_{kind}_exps.weight"
            assert_reads(base, name, values_in(base)[name] + change, "--lora", lora)


def test_every_way_to_a_gguf_gives_the_same(tmp_path):
    merged, alone = tmp_path / "merged.gguf", tmp_path / "adapter.gguf"
    assert not query("convert", LLAMA, "--lora", ADAPTER, "-o", merged)["warnings"]
    assert not query("convert", ADAPTER, "--base", LLAMA, "-o", alone)["warnings"]
    assert len(query("diff", GGUF, merged, status=1)["changed"]) == 7
    for base, lora in [(GGUF, ADAPTER), (GGUF, alone), (LLAMA, alone)]:
        assert query("diff", base, merged, "--lora", lora, "--tolerance=1e-3")["equal"]
    assert gguf.GGUFReader(alone).fields["adapter.type"].contents() == "lora"
    assert query("info", alone)["adapter"]["method"].upper() == "LORA"
    run("convert", alone, "-o", tmp_path / "other.gguf", "--set=general.architecture=gemma")
    assert "is for gemma" in failure("ls", LLAMA, "--lora", tmp_path / "other.gguf")


def test_info_names_the_base():
    assert query("info", ADAPTER)["adapter"]["base"] == "owner/base"
    assert "owner/base" in text("info", ADAPTER) and query("info", LLAMA)["adapter"] is None


EMBEDDING_FACTORS = {
    f"{EMBEDDING}.lora_embedding_A": noise(2, 32),
    f"{EMBEDDING}.lora_embedding_B": noise(32, 2),
}


@pytest.mark.parametrize("keeps_tied", [False, True])
def test_tied_ends_part_unless_the_adapter_ties_them(adapter, keeps_tied, tmp_path):
    lora = ["--lora", adapter(EMBEDDING_FACTORS, ensure_weight_tying=keeps_tied)]
    result = query("convert", LLAMA, *lora, "-o", tmp_path / "out")
    got, before = load_file(tmp_path / "out/model.safetensors"), WEIGHTS[f"{EMBEDDING}.weight"]
    assert_reads(tmp_path / "out", f"{EMBEDDING}.weight", before + 3 * product().T)
    assert query("info", tmp_path / "out")["config"]["tie_word_embeddings"] == keeps_tied
    assert ("untied-head" in codes(result)) != keeps_tied
    assert "lm_head.weight" not in got if keeps_tied else (got["lm_head.weight"] == before).all()
    assert query("diff", GGUF, tmp_path / "out", *lora, "--tolerance=1e-3")["equal"]


def test_single_tokens(adapter):
    parts = {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": noise(2, 32)}
    want = WEIGHTS[f"{EMBEDDING}.weight"].copy()
    want[[31, 4]] = noise(2, 32)
    folder = adapter(parts, trainable_token_indices={"embed_tokens": [31, 4]})
    assert_reads(LLAMA, f"{EMBEDDING}.weight", want, "--lora", folder)
    adapter(parts, trainable_token_indices=[32, 4])
    assert "beyond the 32 rows" in failure("ls", LLAMA, "--lora", folder)


def test_a_larger_vocabulary_and_its_tokenizer(adapter, tmp_path):
    lora = ["--lora", adapter({f"{EMBEDDING}.weight": noise(40, 32)})]
    assert "has no tokenizer" in failure("convert", GGUF, *lora, "-o", tmp_path / "m.gguf")
    shutil.copy(MODELS / "metaspace/tokenizer.json", lora[1])
    (lora[1] / "chat_template.jinja").write_text("{{ tuned }}")
    run("convert", LLAMA, *lora, "-o", tmp_path / "out")
    assert query("info", tmp_path / "out")["config"]["vocab_size"] == 40
    for name in ["tokenizer.json", "chat_template.jinja"]:
        assert (tmp_path / "out" / name).read_bytes() == (lora[1] / name).read_bytes()
    assert not (tmp_path / "out/tokenizer_config.json").exists()
    for base in [LLAMA, GGUF]:
        run("convert", base, *lora, "-f", "-o", tmp_path / "m.gguf")
        keys = gguf.GGUFReader(tmp_path / "m.gguf").fields
        assert keys["tokenizer.chat_template"].contents() == "{{ tuned }}"
        assert len(keys["tokenizer.ggml.tokens"].data) == keys["llama.vocab_size"].contents() == 40


def test_a_tasks_head_is_added_and_is_not_scaled(adapter):
    head = {"score.weight": noise(3, 32), "score.original_module.weight": 0 * noise(3, 32)}
    folder = adapter(factors(QUERY) | head, modules_to_save=["score"])
    said = str(query("ls", LLAMA, "--lora", folder, "--lora-scale=2")["warnings"])
    assert "adds score.weight" in said and "scales only the factors" in said
    assert_reads(LLAMA, "score.weight", noise(3, 32), "--lora", folder)


@pytest.mark.parametrize(
    ("parts", "settings", "words"),
    [
        (factors(QUERY, 16), {}, "do not fit the base's"),
        (factors(QUERY.replace("0", "1")), {"base_model_name_or_path": "a/b"}, "trained on, a/b"),
        (factors("model.norm"), {}, "does not fit the base's model.norm"),
        ({"model.norm.weight": noise(33)}, {}, "does not fit the base's model.norm"),
        ({f"{QUERY}.lora_A.weight": noise(2, 32)}, {}, "lacks a factor"),
        ({f"{QUERY}.lora_E": noise(2)}, {}, "no kind of LoRA"),
        (factors(QUERY) | factors(f"_orig_mod.{QUERY}"), {}, "stand for the same"),
        ({}, {}, "has no tensors"),
        (factors(QUERY), {"r": 4}, "the rank of 4"),
        (factors(QUERY), {"lora_alpha": "much"}, "no usable lora_alpha"),
        (factors(QUERY), {"use_dora": True}, "do not fit its use_dora"),
        (factors(QUERY), {"peft_type": "LOKR"}, "LOKR"),
        (factors(QUERY), {"use_qalora": True}, "use_qalora"),
        (factors(QUERY), {"init_lora_weights": "olora"}, "olora"),
        (factors(QUERY), {"rank_pattern": {"(?!k)q_proj": 2}}, "regular expressions"),
        (factors(QUERY), {"rank_pattern": {"(.*)*(.*)*!": 2}}, "regular expressions"),
    ],
)
def test_a_misfit_is_an_error_before_anything_is_written(adapter, parts, settings, words, tmp_path):
    folder = adapter(parts, **settings)
    assert words in failure("convert", LLAMA, "--lora", folder, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_is_no_adapter():
    assert "no adapter_config.json" in failure("ls", LLAMA, "--lora", LLAMA)
    assert "no LoRA adapter" in failure("ls", LLAMA, "--lora", GGUF)


@pytest.mark.parametrize(
    ("parts", "settings", "words"),
    [
        (factors(UP, 8) | {f"{UP}.lora_magnitude_vector": noise(8)}, {"use_dora": True}, "DoRA"),
        ({"model.norm.weight": noise(32)}, {"modules_to_save": ["norm"]}, "replaces values"),
        ({"score.weight": noise(2, 32)}, {"modules_to_save": ["score"]}, "adds score"),
        ({f"{EMBEDDING}.weight": noise(40, 32)}, {}, "resizes"),
        (EMBEDDING_FACTORS, {}, "changes the tied"),
    ],
)
def test_what_llama_cpps_adapters_cannot_do(adapter, parts, settings, words, tmp_path):
    said = failure("convert", adapter(parts, **settings), "--base", GGUF, "-o", tmp_path / "a.gguf")
    assert words in said and "Merge it instead" in said


def test_an_adapter_alone_needs_its_base_and_floats(tmp_path):
    convert = ["convert", ADAPTER, "-o", tmp_path / "a.gguf"]
    assert "Add --base" in failure(*convert)
    assert "only a --dtype" in failure(*convert, "--base", LLAMA, "--quant=q8_0", status=2)
    assert "as --lora" in failure(*convert[:3], tmp_path / "out", "--base", LLAMA, status=2)
    run(*convert, "--base", LLAMA, "--quant=f16")
    assert set(types_in(tmp_path / "a.gguf").values()) == {"F16"}


def test_no_output_falls_on_an_adapter_or_beside_one(adapter):
    folder = adapter(factors(QUERY))
    convert, before = ["convert", LLAMA, "--lora", folder, "-o"], query("hash", folder)
    assert "of the source" in failure(*convert, folder / "adapter_model.safetensors", status=2)
    assert "a second time" in failure(*convert, folder, "--force", status=2)
    assert query("hash", folder) == before
