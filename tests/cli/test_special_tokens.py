"""What a chat needs: added tokens, stop tokens and templates."""

import json

import pytest
from support import run
from tokenizer_folder import (
    CONFIG,
    CONTROL,
    DEFINITION,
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
    model.add("<tool>", "<｜User｜>", "<|pad|>", special=False)
    model.add("<turn>", first=35, special=True)
    model.edit(CONFIG, additional_special_tokens=["cat"], image_token={"content": "<image>"})
    keys = model.convert()
    assert keys["tokens"][36:38] == ["<image>", "[PAD37]"] and keys["token_type"][24] == CONTROL
    assert keys["token_type"][31:38] == [NORMAL, USER, *[CONTROL] * 4, UNUSED]


def test_a_special_token_can_stay_printed_only_if_it_has_no_name(model):
    model.add("<a>", special=False)
    model.write("added_tokens.json", {"<b>": 33, "<c>": 34, "▁▁": 35})
    model.edit(CONFIG, additional_special_tokens=["<a>", "<b>", "▁▁"])
    assert model.convert()["token_type"][32:36] == [USER, CONTROL, USER, USER]
    model.edit(CONFIG, pad_token="<a>", mask_token="▁▁")
    assert model.convert()["token_type"][32:36] == [CONTROL, CONTROL, USER, USER]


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
        ({"additional": ["<a>"], "extra": ["<b>"]}, {}, "<b> [PAD33]"),
        ({"additional": ["<a>"], "extra": {"image_token": "<b>"}}, {}, "<b> <a>"),
    ],
)
def test_which_lists_of_special_tokens_count(model, config, older, tokens):
    for file, lists in [(CONFIG, config), (MAP, older)]:
        model.edit(file, **{f"{key}_special_tokens": value for key, value in lists.items()})
    assert model.convert()["tokens"][32:34] == tokens.split()


@pytest.mark.parametrize(
    ("file", "content", "words", "tokens"),
    [
        ("added_tokens.json", {"<a>": 32, "<b>": 33}, None, "<a> <b> [PAD34]"),
        ("added_tokens.json", {"<a>": 33}, "disagree on the ids", "<a> [PAD33] [PAD34]"),
        ("added_tokens.json", {"<b>": 34}, "leave a gap", "<a> [PAD33] <b>"),
        (CONFIG, {"added_tokens_decoder": decoder(a=32, b=33)}, None, "<a> <b> [PAD34]"),
        (
            CONFIG,
            {"added_tokens_decoder": {}, "tokenizer_class": "GPT2Tokenizer"},
            "transformers overlooks",
            "<a> [PAD33] [PAD34]",
        ),
    ],
)
def test_each_added_token_keeps_its_first_id(model, file, content, words, tokens):
    model.add("<a>", special=True)
    model.edit(file, **content)
    assert model.convert(*[words] * bool(words))["tokens"][32:35] == tokens.split()


@pytest.mark.parametrize("rule", ["lstrip", "rstrip", "single_word"])
def test_a_rule_for_matching_is_reported(model, rule):
    model.add("<a>", **{rule: True})
    model.convert("adds <a>, with a rule")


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
    back = model.path.parent / "back"
    run("convert", model.path.parent / "m.gguf", "-o", back, "--target", "transformers")
    returned = json.loads((back / DEFINITION).read_bytes())["added_tokens"]
    assert [token["content"] for token in returned if token["rstrip"]] == ["</s>", "<|user|>"]

    model.add("<|other|>", first=34, special=True)
    assert "Phi-3" not in model.convert("rule for spaces")["general.name"]


def test_no_two_tokens_are_spelled_alike(model):
    model.add("[PAD33]", "[PAD33.0]", first=34)
    tokens = model.convert("leave a gap")["tokens"]
    assert tokens[33:36] == ["[PAD33.1]", "[PAD33]", "[PAD33.0]"]
    model.take("wordpiece")
    model.add("at", normalized=False)
    tokens = model.convert("never gives: ##at")["tokens"]
    assert tokens[32] == "at" and len(set(tokens)) == ROWS


def test_tokens_and_embeddings_that_differ_in_number(model):
    model.add(*[f"<{i}>" for i in range(10)])
    assert len(model.convert("2 added tokens that have no embedding: <8>")["tokens"]) == ROWS

    definition = json.loads((MODELS / "llama" / DEFINITION).read_bytes())
    vocab = definition["model"]["vocab"]
    vocab |= {f"x{i}": i for i in range(32, ROWS + 1)}
    model.write(DEFINITION, definition)
    assert "has 41 tokens, and the model has embeddings for 40" in model.refusal()

    definition["model"]["vocab"] = dict(list(vocab.items())[:5])
    model.write(DEFINITION, definition)
    model.convert("only 5 tokens for the model's 40 embeddings")


def test_the_older_map_of_special_tokens_counts_only_beside_an_older_config(model):
    model.write(MAP, {"eos_token": {"content": "cat"}})
    assert model.convert()["eos_token_id"] == 24
    model.edit(CONFIG, added_tokens_decoder={})
    assert model.convert("gives the eos_token cat, which does not count")["eos_token_id"] == 1


# ---- Stopping ----


@pytest.mark.parametrize(
    ("listed", "wanted", "expected"),
    [
        (1, [1, None, None], []),
        ([32, 1, 33], [1, 32, 33], []),
        ([1, 35, 36], [1, 36, 35], []),
        ([36, 35, 1, 32, 33], [1, 32, 33], []),
        ([1, 32, 33, 34], [1, 32, 33], ["will not stop at <c> (34)"]),
        ([32], [1, 32, None], ["will also stop at </s>"]),
        ([1, 99], [1, None, None], ["99, which is no token"]),
    ],
)
@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_stop_tokens(model, file, listed, wanted, expected):
    model.add("<a>", "<b>", "<c>", "<|eom_id|>", "<|eot_id|>", special=True)
    model.edit("config.json", eos_token_id=5)
    model.edit(file, eos_token_id=listed)
    assert stops(model.convert(*expected)) == wanted


def test_no_stop_token_at_all(model):
    model.write(CONFIG, {})
    assert stops(model.convert("no file names an eos_token")) == [None] * 3


# ---- Chat templates ----


def templates(keys):
    return {k.removeprefix("chat_template"): v for k, v in keys.items() if "chat_template" in k}


NAMED = {"": "a\nb", ".tool_use": "c", "s": ["tool_use"]}


def test_templates_in_files(model):
    model.write("chat_template.jinja", "a\r\nb")
    model.write("additional_chat_templates/tool_use.jinja", "c")
    model.edit(CONFIG, chat_template="a\nb")
    assert templates(model.convert()) == NAMED
    model.edit(CONFIG, chat_template="stale")
    assert templates(model.convert("another chat_template")) == NAMED


@pytest.mark.parametrize("file", [CONFIG, "chat_template.json"])
def test_templates_in_a_setting(model, file):
    pairs = [("tool_use", "replaced"), ("default", "a\nb"), ("tool_use", "c")]
    for setting in [dict(pairs), [{"name": name, "template": text} for name, text in pairs]]:
        model.edit(file, chat_template=setting)
        assert templates(model.convert()) == NAMED
