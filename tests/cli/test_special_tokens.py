"""What a chat needs: added tokens, stop tokens and templates."""

import json
import shutil

import pytest
from support import failure, refusal, said
from tokenizer_folder import (
    CONFIG,
    CONFLICT,
    CONTROL,
    CORNER,
    DEFINITION,
    DIFFERS,
    MAP,
    MODELS,
    NORMAL,
    ROWS,
    UNUSED,
    USER,
    Folder,
    decoder,
    stops,
)


@pytest.fixture
def model(tmp_path):
    return Folder(tmp_path / "model")


# ---- Added tokens ----


def test_the_types_of_added_tokens(model):
    model.add("<tool>", "<｜fim▁hole｜>", "<|fim_pad|>", special=False)
    model.add("<turn>", first=35, special=True)
    model.edit(CONFIG, additional_special_tokens=["cat"], image_token={"content": "<image>"})
    keys = model.convert()
    assert keys["tokens"][36:38] == ["<image>", "[PAD37]"] and keys["token_type"][24] == CONTROL
    assert keys["token_type"][31:38] == [NORMAL, USER, *[CONTROL] * 4, UNUSED]


def test_a_token_that_only_looks_special_is_printed_unless_it_stops(model):
    texts = ["<|harbour|>", "<｜a▁b｜>", "<unused0>", "<mask>", "<|over|>", "<over>"]
    model.add(*texts, special=False)
    model.write("generation_config.json", {"eos_token_id": [1, 36, 37]})
    keys = model.convert()
    assert keys["tokens"][32:38] == texts
    assert keys["token_type"][32:38] == [USER, USER, USER, USER, CONTROL, USER]


def test_a_special_token_can_stay_printed_only_if_it_has_no_name(model):
    model.add("<a>", special=False)
    model.write("added_tokens.json", {"<b>": 33, "<c>": 34, "▁▁": 35})
    model.edit(CONFIG, additional_special_tokens=["<a>", "<b>", "▁▁"])
    assert model.convert()["token_type"][32:36] == [USER, CONTROL, USER, USER]
    model.edit(CONFIG, pad_token="<a>", mask_token="▁▁")
    assert model.convert()["token_type"][32:36] == [CONTROL, CONTROL, USER, USER]


@pytest.mark.parametrize(
    ("name", "kind"), [("Qwen3_5Tokenizer", USER), ("Qwen2Tokenizer", CONTROL)]
)
def test_the_class_decides_between_a_tokens_flag_and_a_list(model, name, kind):
    model.add("<|a|>", special=False)
    model.edit(CONFIG, tokenizer_class=name, extra_special_tokens=["<|a|>"])
    assert model.convert(CONFLICT)["token_type"][32] == kind


def test_the_config_has_the_last_word_on_whether_a_token_is_special(model):
    model.add("<a>", special=True)
    model.add("<b>", first=33, special=False)
    tokens = decoder(a=32, b=33)
    tokens["32"]["special"] = False
    model.edit(CONFIG, added_tokens_decoder=tokens)
    assert model.convert()["token_type"][32:34] == [USER, CONTROL]


@pytest.mark.parametrize(
    ("config", "older", "tokens"),
    [
        ({}, {"additional": ["<b>"]}, "<b> [PAD33]"),
        ({"additional": ["<a>"]}, {"additional": None}, "<a> [PAD33]"),
        ({"additional": ["<a>"]}, {"additional": ["<b>"]}, "<a> [PAD33]"),
        ({"additional": ["<a>"]}, {"extra": ["<b>"]}, "<a> <b>"),
        ({"extra": ["<a>"]}, {"extra": {}}, "[PAD32] [PAD33]"),
        ({"extra": ["<a>"]}, {"extra": {}, "additional": ["<b>"]}, "<b> [PAD33]"),
        ({"extra": ["<a>"]}, {"extra": None, "additional": ["<b>"]}, "[PAD32] [PAD33]"),
        ({"additional": []}, {"additional": ["<b>"]}, "[PAD32] [PAD33]"),
        ({"additional": ["<a>"], "extra": ["<b>"]}, {}, "<b> [PAD33]"),
        ({"additional": ["<a>"], "extra": {"image_token": "<b>"}}, {}, "<b> <a>"),
    ],
)
def test_which_lists_of_special_tokens_count(model, config, older, tokens):
    for file, lists in [(CONFIG, config), (MAP, older)]:
        model.edit(file, **{f"{key}_special_tokens": value for key, value in lists.items()})
    assert model.convert()["tokens"][32:34] == tokens.split()


@pytest.mark.parametrize(
    ("file", "content", "code", "tokens"),
    [
        ("added_tokens.json", {"<a>": 32, "<b>": 33}, None, "<a> <b> [PAD34]"),
        ("added_tokens.json", {"<a>": 33}, CONFLICT, "<a> [PAD33] [PAD34]"),
        ("added_tokens.json", {"<b>": 34}, CONFLICT, "<a> [PAD33] <b>"),
        (CONFIG, {"added_tokens_decoder": decoder(a=32, b=33)}, None, "<a> <b> [PAD34]"),
        (
            CONFIG,
            {"added_tokens_decoder": {}, "tokenizer_class": "GPT2Tokenizer"},
            CONFLICT,
            "<a> [PAD33] [PAD34]",
        ),
    ],
)
def test_each_added_token_keeps_its_first_id(model, file, content, code, tokens):
    model.add("<a>", special=True)
    model.edit(file, **content)
    assert model.convert(*[code] * bool(code))["tokens"][32:35] == tokens.split()


@pytest.mark.parametrize("rule", ["lstrip", "rstrip", "single_word"])
def test_a_rule_for_matching_is_reported(model, rule):
    model.add("<a>", **{rule: True})
    model.convert(DIFFERS)
    assert "<a>" in said(model.result, DIFFERS)


@pytest.mark.parametrize(
    ("template", "has_space"),
    [("<a>{{ x }}", False), ("<a>\n {{- x }}", False), ("{{ '<a>\\n' }}", True), ("<a> x", True)],
)
def test_the_template_decides_whether_a_rule_for_spaces_matters(model, template, has_space):
    model.add("<a>", special=True, lstrip=True, rstrip=True)
    model.edit(CONFIG, chat_template=template)
    if has_space:
        model.overridden("other-tokens")
    else:
        model.convert()
        assert model.notes() == [CORNER]


@pytest.mark.parametrize(
    ("saved_from", "name"), [("Phi-3-mini", "Phi-3 Mini"), ("tuned", "Tuned (Phi-3)")]
)
def test_the_name_makes_llama_cpp_drop_spaces_after_tokens(model, saved_from, name):
    model.take("metaspace")
    model.edit("config.json", _name_or_path=saved_from)
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", legacy=True)
    added = model.read(DEFINITION)["added_tokens"]
    model.edit(DEFINITION, added_tokens=[t | {"rstrip": t["content"] == "</s>"} for t in added])
    model.add("<|endoftext|>", special=True)
    model.add("<|user|>", first=33, special=True, rstrip=True)
    assert model.convert()["general.name"] == name
    returned = model.back()[0][DEFINITION]["added_tokens"]
    assert [token["content"] for token in returned if token["rstrip"]] == ["</s>", "<|user|>"]

    model.add("<|other|>", first=34, special=True)
    assert model.convert(DIFFERS)["general.name"] == name
    assert "<|other|>" in said(model.result, DIFFERS)
    model.add("<|more|>", first=35, special=True)
    assert "Phi-3" not in model.convert(DIFFERS)["general.name"]


def test_another_model_does_not_get_the_rule_by_its_name(model):
    model.edit("config.json", _name_or_path="distilled-from-phi3")
    assert model.convert()["general.name"] == "Distilled From Phi 3"


def test_no_two_tokens_are_spelled_alike(model):
    model.add("[PAD33]", "[PAD33.0]", first=34)
    tokens = model.convert(CONFLICT)["tokens"]
    assert tokens[33:36] == ["[PAD33.1]", "[PAD33]", "[PAD33.0]"]
    model.take("wordpiece")
    model.add("at", normalized=False)
    tokens = model.convert(DIFFERS)["tokens"]
    assert tokens[32] == "at" and len(set(tokens)) == ROWS


def test_tokens_and_embeddings_that_differ_in_number(model):
    model.add(*[f"<{i}>" for i in range(10)])
    assert len(model.convert(CONFLICT)["tokens"]) == ROWS
    assert "<8>, <9>" in said(model.result, CONFLICT)
    model.edit(CONFIG, chat_template="<9>")
    assert "<9>" in model.refusal("wrong-tokenizer")
    model.edit(CONFIG, chat_template=None)

    definition = json.loads((MODELS / "llama" / DEFINITION).read_bytes())
    vocab = definition["model"]["vocab"]
    vocab |= {f"x{i}": i for i in range(32, ROWS + 1)}
    model.write(DEFINITION, definition)
    assert len(model.overridden("wrong-tokenizer")["tokens"]) == ROWS

    definition["model"]["vocab"] = dict(list(vocab.items())[:5])
    model.write(DEFINITION, definition)
    assert model.convert(CONFLICT)["tokens"][5] == "[PAD5]"
    other = shutil.copytree(model.path, model.path.parent / "other")
    refusal("wrong-tokenizer", "convert", model.path, "-o", other / "m.gguf", "--vocab-dir", other)
    model.convert(args=["--vocab-dir", MODELS / "llama"])


def test_placeholders_need_no_embedding(model):
    model.add(*[f"<{i}>" for i in range(8)], "<image_soft_token>", "<filler>", special=True)
    model.edit(CONFIG, pad_token="<filler>")
    assert len(model.convert()["tokens"]) == ROWS and model.notes() == ["left-out"]


def test_a_list_of_long_tokens_is_not_cut(model):
    tokens = [f"<{letter * 90}>" for letter in "abc"]
    model.add(*tokens, single_word=True)
    model.convert(DIFFERS)
    assert all(token in model.result["warnings"][0] for token in tokens)


def test_too_many_tokens_are_refused_before_any_is_read(model):
    model.edit("config.json", vocab_size=5_000_000)
    command = ["convert", model.path, "-o", model.output, "--vocab-only"]
    assert "more than 4194304 tokens" in failure(*command)
    (model.path / DEFINITION).unlink()
    assert "more than 4194304 tokens" in failure(*command)
    assert DEFINITION in failure(*command, "--limit", "tokens=5000000")


def test_the_limit_on_tokens_holds_on_the_way_back(model):
    model.convert()
    command = ["convert", model.output, "-o", model.path.parent / "b", "--target", "transformers"]
    assert "--limit tokens=N" in failure(*command, "--limit", f"tokens={ROWS - 1}")


def test_the_older_map_of_special_tokens_counts_only_beside_an_older_config(model):
    model.write(MAP, {"eos_token": {"content": "cat"}})
    assert model.convert()["eos_token_id"] == 24
    model.edit(CONFIG, added_tokens_decoder={})
    assert model.convert(CONFLICT)["eos_token_id"] == 1


# ---- Stopping ----


@pytest.mark.parametrize(
    ("listed", "wanted", "expected"),
    [
        (1, [1, None, None], []),
        ([32, 1, 33], [1, 32, 33], []),
        ([1, 35, 36], [1, 36, 35], []),
        ([36, 35, 1, 32, 33], [1, 32, 33], []),
        ([1, 32, 33, 34], [1, 32, 33], ["stop-tokens"]),
        ([32], [1, 32, None], ["stop-tokens"]),
        ([1, 99], [1, None, None], ["stop-tokens"]),
    ],
)
@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_stop_tokens(model, file, listed, wanted, expected):
    model.add("<a>", "<b>", "<c>", "<|eom_id|>", "<|eot_id|>", special=True)
    model.edit("config.json", eos_token_id=5)
    model.edit(file, eos_token_id=listed)
    assert stops(model.convert(*expected)) == wanted


def test_a_wrapper_can_leave_its_stop_tokens_to_its_text_config(model):
    model.add("<a>", "<b>", special=True)
    model.edit(CONFIG, tokenizer_class="TokenizersBackend")
    inner = {"model_type": "gemma3_text", "vocab_size": ROWS, "eos_token_id": [1, 32]}
    model.write("config.json", {"model_type": "gemma3", "text_config": inner})
    assert stops(model.convert(args=["--vocab-only"])) == [1, 32, None]
    model.edit("config.json", eos_token_id=[1, 33])
    assert stops(model.convert(args=["--vocab-only"])) == [1, 33, None]


def test_the_end_of_a_turn_need_not_be_listed(model):
    model.add("<end>", special=True)
    model.edit(CONFIG, eos_token="<end>", chat_template="{{ x }}<end>")
    model.edit("config.json", eos_token_id=1)
    assert stops(model.convert()) == [32, 1, None] and model.notes() == [CORNER]


def test_text_that_llama_cpp_takes_for_a_stop_token(model):
    model.add("<EOT>", special=False)
    model.convert()
    assert "<EOT>" in said(model.result, CORNER)


def test_the_stop_tokens_that_ollama_lists(model):
    model.convert(args=["--set", "tokenizer.ggml.eos_token_ids=[1,7]"])
    files, warnings = model.back()
    assert (files["generation_config.json"]["eos_token_id"], warnings) == ([1, 7], [])


def test_suppressed_tokens(model):
    model.write("generation_config.json", {"suppress_tokens": [5, 7]})
    assert model.convert()["suppress_tokens"] == [5, 7] and model.notes() == ["newer-runtime"]
    files, warnings = model.back()
    assert (files["generation_config.json"]["suppress_tokens"], warnings) == ([5, 7], [])
    model.write("generation_config.json", {"suppress_tokens": ["a"]})
    assert "suppress_tokens" not in model.convert("metadata-left-out")


def test_no_stop_token_at_all(model):
    model.write(CONFIG, {})
    assert stops(model.convert("stop-tokens")) == [None] * 3
    remedy = ["--set", "tokenizer.ggml.eos_token_id=1"]
    assert stops(model.convert("stop-tokens", args=remedy)) == [1, None, None]


# ---- Chat templates ----


def templates(keys):
    return {k.removeprefix("chat_template"): v for k, v in keys.items() if "chat_template" in k}


NAMED = {"": "a\nb", ".tool_use": "c", "s": ["tool_use"]}


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_templates_in_files(model, line_end):
    model.write("chat_template.jinja", f"a{line_end}b")
    model.write("additional_chat_templates/tool_use.jinja", "c")
    model.edit(CONFIG, chat_template="a\nb")
    assert templates(model.convert()) == NAMED
    model.edit(CONFIG, chat_template="stale")
    assert templates(model.convert(CONFLICT)) == NAMED


@pytest.mark.parametrize("file", [CONFIG, "chat_template.json"])
def test_templates_in_a_setting(model, file):
    pairs = [("tool_use", "replaced"), ("default", "a\nb"), ("tool_use", "c")]
    for setting in [dict(pairs), [{"name": name, "template": text} for name, text in pairs]]:
        model.edit(file, chat_template=setting)
        assert templates(model.convert()) == NAMED


def test_an_empty_template_is_passed_over(model):
    model.write("chat_template.jinja", "")
    model.edit(CONFIG, chat_template="a")
    assert templates(model.convert("bad-setting")) == {"": "a"}
