"""--lora and --base, against sums made by NumPy. tests/peers has PEFT and llama.cpp as judges."""

import functools
import json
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
    edit_config,
    factors,
    noise,
    product,
    stack_factors,
    write_adapter,
)
from safetensors.numpy import load_file, save_file
from support import codes, failure, query, refusal, run, text
from tokenizer_folder import ROWS, USER, Folder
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
    for output in ["m.gguf", "out"]:
        assert "32" in refusal("missing-tokens", "convert", LLAMA, *lora, "-o", tmp_path / output)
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


def test_a_tasks_head_comes_with_its_class_and_is_not_scaled(adapter, tmp_path):
    head = {"score.weight": noise(3, 32), "score.original_module.weight": 0 * noise(3, 32)}
    folder = adapter(factors(QUERY) | head, modules_to_save=["score"])
    convert = ["convert", LLAMA, "--lora", folder, "--lora-scale=2", "-o", tmp_path / "out"]
    assert "task_type" in refusal("missing-head", *convert)
    adapter(factors(QUERY) | head, modules_to_save=["score"], task_type="SEQ_CLS")
    (folder / "config.json").write_text('{"id2label": {"0": "no", "1": "maybe", "2": "yes"}}')
    assert codes(query(*convert)) == ["partly-scaled"]
    assert_reads(tmp_path / "out", "score.weight", noise(3, 32))
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["architectures"] == ["LlamaForSequenceClassification"]
    assert config["label2id"] == {"no": 0, "maybe": 1, "yes": 2}
    assert "as transformers saved it" in failure("ls", GGUF, "--lora", folder)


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
        (factors(QUERY) | {f"{QUERY}.lora_B.bias": noise(32)}, {}, "has no bias"),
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


def test_a_tied_head_with_rows_of_its_own_is_untied(adapter, tmp_path):
    before = WEIGHTS[f"{EMBEDDING}.weight"]
    rows = {"lm_head.token_adapter.trainable_tokens_delta": noise(1, 32)}
    lora = ["--lora", adapter(rows, trainable_token_indices={"lm_head": [0]})]
    assert_reads(LLAMA, "lm_head.weight", np.vstack([noise(1, 32), before[1:]]), *lora)
    assert_reads(LLAMA, f"{EMBEDDING}.weight", before, *lora)


def test_tied_factors_have_the_heads_own_scale_there(adapter):
    before = WEIGHTS[f"{EMBEDDING}.weight"]
    folder = adapter(EMBEDDING_FACTORS, ensure_weight_tying=True, alpha_pattern={"lm_head": 2})
    assert_reads(LLAMA, f"{EMBEDDING}.weight", before + 3 * product().T, "--lora", folder)
    assert_reads(LLAMA, "lm_head.weight", before + product().T, "--lora", folder)


def test_a_trained_row_needs_a_token(adapter, tmp_path):
    base = shutil.copytree(LLAMA, tmp_path / "base")
    edit_config(base, vocab_size=34)
    save_file(WEIGHTS | {f"{EMBEDDING}.weight": noise(34, 32)}, base / "model.safetensors")
    rows = {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": noise(1, 32)}
    convert = ["convert", base, "--lora", tmp_path / "adapter", "-o", tmp_path / "m.gguf"]
    adapter(rows, trainable_token_indices=[33])
    assert "token 33" in refusal("missing-tokens", *convert)
    adapter(rows, trainable_token_indices=[31])
    run(*convert)


@pytest.mark.parametrize(
    ("parts", "settings"),
    [
        ({f"{EMBEDDING}.weight": noise(ROWS, 32)}, {"modules_to_save": ["embed_tokens"]}),
        ({f"{EMBEDDING}.weight": noise(ROWS, 32)} | factors(QUERY), {}),
        (
            EMBEDDING_FACTORS | {f"{EMBEDDING}.lora_embedding_A": noise(2, ROWS)},
            {"ensure_weight_tying": True},
        ),
        (
            {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": noise(1, 32)},
            {"trainable_token_indices": [32]},
        ),
    ],
    ids=["modules_to_save", "save_embedding_layers", "factors", "trainable_token_indices"],
)
def test_a_new_token_in_a_spare_row_is_printed(adapter, parts, settings, tmp_path):
    base, tuned = Folder(tmp_path / "base"), Folder(tmp_path / "tuned")
    base.convert()
    tuned.add("<|harbour|>", special=False)
    lora, output = ["--lora", adapter(parts, **settings)], tmp_path / "tuned.gguf"
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(tuned.path / name, lora[1])
    run("convert", base.path, *lora, "-o", tmp_path / "merged")
    for source in [[base.path, *lora], [base.output, *lora], [tmp_path / "merged"]]:
        run("convert", *source, "-f", "-o", output)
        keys = query("meta", output)["metadata"]
        assert keys["tokenizer.ggml.tokens"][32] == "<|harbour|>"
        assert keys["tokenizer.ggml.token_type"][32] == USER


def test_a_gguf_gets_the_template_and_the_stops_beside_its_adapter(adapter, tmp_path):
    folder = adapter(factors(QUERY))
    tokens = gguf.GGUFReader(GGUF).fields["tokenizer.ggml.tokens"].contents()
    (folder / "chat_template.jinja").write_text("{{ tuned }}")
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": tokens[7]}))
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9], "top_k": 5}')
    convert = ["convert", GGUF, "--lora", folder, "-f", "-o", tmp_path / "m.gguf"]
    result, keys = query(*convert), query("meta", tmp_path / "m.gguf")["metadata"]
    assert keys["tokenizer.chat_template"] == "{{ tuned }}" and keys["general.sampling.top_k"] == 5
    stops = [keys.get(f"tokenizer.ggml.{name}_token_id") for name in ["eos", "eot", "eom"]]
    assert stops[0] == 7 and 9 in stops and not codes(result)
    (folder / "generation_config.json").write_text('{"eos_token_id": [9, 10, 11]}')
    assert "stop-tokens" in codes(query(*convert))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<new>"}')
    assert "<new>" in refusal("missing-tokens", *convert)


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
    convert = ["convert", adapter(parts, **settings), "-o", tmp_path / "a.gguf"]
    assert "--lora" in failure(*convert) and "--base" not in failure(*convert)
    message = refusal("adapter-variant", *convert, "--base", GGUF)
    assert words in message and "Merge it instead" in message


def test_an_adapter_alone_cannot_hold_its_template(adapter, tmp_path):
    base, folder = shutil.copytree(LLAMA, tmp_path / "base"), adapter(factors(QUERY))
    (folder / "chat_template.jinja").write_text("{{ tuned }}")
    convert = ["convert", folder, "-f", "-o", tmp_path / "a.gguf", "--base"]
    assert codes(query(*convert, GGUF)) == ["prompt-needed"]
    (base / "tokenizer_config.json").write_text('{"chat_template": "{{ tuned }}"}')
    assert not codes(query(*convert, base))


def test_no_merge_is_advised_that_would_untie_what_llama_cpp_ties(adapter, tmp_path):
    base = edit_config(
        shutil.copytree(LLAMA, tmp_path / "base"),
        model_type="gemma",
        head_dim=8,
        hidden_act="gelu",
        rope_scaling=None,
        rope_parameters=None,
    )
    convert = ["convert", adapter(EMBEDDING_FACTORS), "--base", base, "-o", tmp_path / "a.gguf"]
    message = refusal("adapter-variant", *convert)
    assert "ensure_weight_tying" in message and "--lora" not in message
    run("convert", base, "-o", tmp_path / "base.gguf")
    refusal("adapter-variant", "ls", tmp_path / "base.gguf", "--lora", convert[1])


def test_an_adapter_alone_needs_its_base_and_floats(tmp_path):
    convert = ["convert", ADAPTER, "-o", tmp_path / "a.gguf"]
    assert "Add --base" in failure(*convert)
    other = write_adapter(tmp_path / "other", {f"{QUERY}.ia3_l": noise(32)}, peft_type="IA3")
    assert "--lora" not in refusal("adapter-variant", "convert", other, *convert[2:])
    assert "only a --dtype" in failure(*convert, "--base", LLAMA, "--quant=q8_0", status=2)
    assert "as --lora" in failure(*convert[:3], tmp_path / "out", "--base", LLAMA, status=2)
    run(*convert, "--base", LLAMA, "--quant=f16")
    assert set(types_in(tmp_path / "a.gguf").values()) == {"F16"}


def test_no_output_falls_on_an_adapter_or_beside_one(adapter):
    folder = adapter(factors(QUERY))
    convert, before = ["convert", LLAMA, "--lora", folder, "-o"], query("hash", folder)
    assert "is an input" in failure(*convert, folder / "adapter_model.safetensors", status=2)
    assert "a second time" in failure(*convert, folder, "--force", status=2)
    assert query("hash", folder) == before
