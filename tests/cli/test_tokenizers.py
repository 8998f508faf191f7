"""The tokenizer's keys, from files that are missing, stale or in disagreement. In tests/peers,
transformers and llama.cpp are the judges of these rules."""

import base64
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, query, run

MODELS = ROOT / "tests" / "models"
DEFINITION, CONFIG, MAP = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
NORMAL, UNKNOWN, CONTROL, USER, UNUSED, BYTE = range(1, 7)
ROWS = 40


class Folder:
    """A model with eight spare rows for tokens."""

    def __init__(self, path):
        self.path = shutil.copytree(MODELS / "llama", path)
        tensors = load_file(path / "model.safetensors")
        tensors["model.embed_tokens.weight"] = np.ones((ROWS, 32), "f2")
        save_file(tensors, path / "model.safetensors")
        self.edit("config.json", vocab_size=ROWS)
        self.write(CONFIG, {"bos_token": "<s>", "eos_token": "</s>"})

    def read(self, name):
        path = self.path / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write(self, name, content):
        (self.path / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (self.path / name).write_bytes(text.encode())

    def edit(self, name, **changes):
        self.write(name, self.read(name) | changes)

    def take(self, kind):
        """Another kind of tokenizer, with no config."""
        (self.path / DEFINITION).unlink()
        self.write(CONFIG, {})
        shutil.copytree(MODELS / kind, self.path, dirs_exist_ok=True)

    def add(self, *texts, first=32, **flags):
        new = [{"id": first + i, "content": text} | flags for i, text in enumerate(texts)]
        self.edit(DEFINITION, added_tokens=self.read(DEFINITION)["added_tokens"] + new)

    def frame(self, single):
        definition = self.read(DEFINITION)
        ids = {token["content"]: {"ids": [token["id"]]} for token in definition["added_tokens"]}
        slots = [{"SpecialToken" if s in ids else "Sequence": {"id": s}} for s in single.split()]
        template = {"type": "TemplateProcessing", "single": slots, "special_tokens": ids}
        self.edit(DEFINITION, post_processor={"type": "Sequence", "processors": [template]})

    def convert(self, *expected, args=()):
        """The tokenizer's keys. There must be just one warning with each of the words expected."""
        output = self.path.parent / "m.gguf"
        said = (
            run("convert", self.path, "-o", output, "--force", *args).stderr.decode().splitlines()
        )
        # The tiny SentencePiece vocabularies have no room for them.
        said = [line for line in said if "warning" in line and "no tokens for bytes" not in line]
        assert len(said) == len(expected), said
        assert all(words in line for words, line in zip(expected, said, strict=True)), said
        keys = query("meta", output)["metadata"]
        return {k.removeprefix("tokenizer.").removeprefix("ggml."): v for k, v in keys.items()}

    def refusal(self):
        return failure("convert", self.path, "-o", self.path.parent / "m.gguf")


@pytest.fixture
def model(tmp_path):
    return Folder(tmp_path / "model")


def stops(keys):
    return [keys.get(f"{name}_token_id") for name in ["eos", "eot", "eom"]]


def decoder(**tokens):
    return {str(i): {"content": f"<{name}>", "special": True} for name, i in tokens.items()}


# ---- The tokens around a text ----


def test_the_token_that_is_appended_outranks_the_eos_token(model):
    model.add("<end>", special=True)
    model.frame("A <end>")
    keys = model.convert()
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (False, True)
    assert stops(keys) == [32, 1, None]


@pytest.mark.parametrize(
    ("single", "config", "words"),
    [
        ("<s> </s> A", {}, "puts 2 tokens before a text"),
        ("<s> A", {"add_bos_token": False}, "a token is put before a text"),
        ("<s> A", {"add_eos_token": True}, "no token is put after a text"),
        ("<s> A", {"bos_token": "</s>", "chat_template": "{{ bos_token }}"}, "template gets that"),
    ],
)
def test_the_post_processor_has_the_last_word(model, single, config, words):
    model.frame(single)
    model.edit(CONFIG, **config)
    keys = model.convert(words)
    assert (keys["add_bos_token"], keys["bos_token_id"], keys["add_eos_token"]) == (True, 0, False)


def test_without_a_post_processor_the_config_frames_a_text(model):
    model.take("sentencepiece")
    assert model.convert("no file says whether a text begins")["add_bos_token"]
    model.edit(CONFIG, add_bos_token=False, add_eos_token=True)
    keys = model.convert()
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (False, True)
    model.edit(CONFIG, add_bos_token=True, bos_token=None, eos_token=None)
    keys = model.convert()
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (False, False)


# ---- SentencePiece's BPE by its merges ----


def gemma4_keys(model, *expected):
    model.write("config.json", {"model_type": "gemma4_text", "vocab_size": ROWS, "eos_token_id": 1})
    return model.convert(*expected, args=["--vocab-only"])


def test_gemma4_runs_the_merges_where_llama_cpp_can(model):
    model.take("metaspace")
    definition = model.read(DEFINITION)
    first = len(definition["model"]["vocab"])
    model.edit(CONFIG, tokenizer_class="GemmaTokenizer", add_prefix_space=False, bos_token="<s>")
    model.add("<|turn>", "<|channel>", first=first, special=True)
    model.add("▁▁▁▁", "a▁b", first=first + 2, normalized=False)
    model.frame("A")
    keys = gemma4_keys(model, "begins every text with <s>")
    assert (keys["model"], keys["add_bos_token"], "pre" in keys) == ("gemma4", True, False)
    assert len(keys["merges"]) == len(definition["model"]["merges"])
    assert keys["tokens"][first + 2 : first + 4] == ["▁▁▁▁", "a▁b"]
    assert keys["token_type"][first : first + 4] == [CONTROL, USER, NORMAL, USER]

    definition["model"]["merges"].append(["a", "\n"])
    model.edit(DEFINITION, model=definition["model"])
    assert gemma4_keys(model)["model"] == "llama"


# ---- Spaces and classes ----


@pytest.mark.parametrize("setting", [True, False])
def test_add_prefix_space(model, setting):
    model.take("sentencepiece")
    model.edit(
        CONFIG, tokenizer_class="LlamaTokenizerFast", add_bos_token=True, add_prefix_space=setting
    )
    assert model.convert()["add_space_prefix"] == setting


def test_a_generic_class_takes_the_prefix_from_the_definition(model):
    model.take("metaspace")
    model.edit(DEFINITION, pre_tokenizer={"type": "Metaspace", "prepend_scheme": "never"})
    model.edit(CONFIG, tokenizer_class="TokenizersBackend", eos_token="</s>", add_prefix_space=True)
    assert not model.convert("no space is put before a text")["add_space_prefix"]


def test_a_class_outranks_the_prefix_of_the_definition(model):
    model.take("metaspace")
    model.edit(CONFIG, tokenizer_class="GemmaTokenizer", eos_token="</s>")
    assert not model.convert("and the class GemmaTokenizer disagree")["add_space_prefix"]


def test_spaces_that_llama_cpp_puts_otherwise(model):
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer", add_prefix_space=True)
    model.convert("begin each prompt with one")
    model.take("metaspace")
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", chat_template="x")
    model.convert("a space after each special token")
    model.edit(CONFIG, legacy=True)
    model.convert()


@pytest.mark.parametrize("kind", ["llama", "metaspace"])
def test_text_is_taken_to_be_composed_but_no_more(model, kind):
    shutil.copy(MODELS / kind / DEFINITION, model.path)
    wanted = model.convert()
    model.edit(DEFINITION, normalizer={"type": "NFC"})
    assert model.convert() == wanted | ({"pre": "olmo"} if kind == "llama" else {})
    model.edit(DEFINITION, normalizer={"type": "NFKC"})
    if kind == "llama":
        assert model.convert("normalises text to NFKC")["pre"] == "olmo"
    else:
        assert "with the steps 'NFKC;" in model.refusal()


def split_by(model, *patterns, digits=True, **options):
    split = {"type": "Split", "behavior": "Isolated"} | options
    steps = [split | {"pattern": {"Regex": pattern}} for pattern in patterns]
    steps += [{"type": "Digits", "individual_digits": True}] * digits
    steps += [{"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]
    model.edit(DEFINITION, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})


@pytest.mark.parametrize("line_ends", ["[\r\n]", r"[\r\n]"])
def test_patterns_in_turn(model, line_ends):
    patterns = [line_ends, r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]
    split_by(model, *patterns)
    assert model.convert()["pre"] == "deepseek-coder"
    # This would drop all that lies between the matches.
    split_by(model, *patterns, behavior="Removed", invert=True)
    (model.path.parent / "m.gguf").unlink()
    assert "unknown pre-tokenizer" in model.refusal()


def test_ignoring_merges_matters_only_for_tokens_out_of_their_reach(model):
    vocab = {text: i for i, text in enumerate(["<s>", "</s>", *"abc", "ab", "bc", "abc"])}
    bpe = {"type": "BPE", "vocab": vocab, "ignore_merges": True}
    model.edit(DEFINITION, model=bpe | {"merges": ["a b", "b c", "ab c"]})
    assert model.convert("only 8 tokens")["pre"] == "gpt-2"
    model.edit(DEFINITION, model=bpe | {"merges": ["b c", "a b", "ab c"]})
    model.convert("split by llama.cpp, and not by the tokenizer. Their ids are 7", "only 8 tokens")


def test_a_class_that_would_drop_the_tokens_around_a_text(model):
    model.frame("A </s>")
    model.edit(CONFIG, tokenizer_class="GPTNeoXTokenizerFast")
    assert model.convert("GPTNeoXTokenizer of transformers drops them")["add_eos_token"]


def test_a_class_that_would_split_otherwise(model):
    model.edit(CONFIG, tokenizer_class="Qwen2Tokenizer")
    assert model.convert("transformers would use Qwen2Tokenizer")["pre"] == "gpt-2"


def test_digits_set_apart_matter_to_a_class_only_if_they_could_merge(model):
    definition = model.read(DEFINITION)
    steps = [{"type": "Digits", "individual_digits": True}, definition["pre_tokenizer"]]
    model.edit(DEFINITION, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer")
    assert model.convert()["pre"] == "smollm"
    definition["model"]["vocab"] |= {"1": 32, "11": 33}
    definition["model"]["merges"].append(["1", "1"])
    model.edit(DEFINITION, model=definition["model"])
    assert model.convert("transformers would use GPT2Tokenizer")["pre"] == "smollm"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"split_special_tokens": False, "model_max_length": 9}, []),
        ({"split_special_tokens": True}, ["split_special_tokens"]),
        ({"auto_map": {"AutoTokenizer": ["own.Own", None]}}, ["code of its own"]),
    ],
)
def test_each_setting_is_accounted_for(model, setting, expected):
    model.edit(CONFIG, **setting)
    model.convert(*expected)


# ---- The files that hold tokens ----


def test_vocab_json_with_merges_txt(model):
    wanted = model.convert()
    definition = model.read(DEFINITION)["model"]
    (model.path / DEFINITION).unlink()
    model.write("vocab.json", definition["vocab"])
    model.write("merges.txt", "\r\n".join(["#version: 0.2", *map(" ".join, definition["merges"])]))
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer", add_bos_token=True)
    assert model.convert() == wanted
    for bad in [-1, "7"]:
        model.write("vocab.json", definition["vocab"] | {"x": bad})
        assert "vocab.json, the id of 'x'" in model.refusal()
    (model.path / "merges.txt").unlink()
    assert "--vocab-dir" in model.refusal()


def test_vocab_txt(model):
    model.take("wordpiece")
    model.edit(CONFIG, tokenizer_class="BertTokenizer")
    wanted = model.convert()
    assert [wanted["tokens"][i] for i in [2, 4, 17]] == ["[CLS]", "▁a", "a"]
    assert (wanted["bos_token_id"], wanted["seperator_token_id"]) == (2, 3)
    model.write("vocab.txt", "\n".join(model.read(DEFINITION)["model"]["vocab"]))
    (model.path / DEFINITION).unlink()
    assert model.convert() == wanted


@pytest.mark.parametrize(
    ("setting", "words"), [({"do_lower_case": False}, "capitals"), ({"sep_token": None}, "sep_")]
)
def test_word_pieces_beyond_llama_cpp(model, setting, words):
    model.take("wordpiece")
    model.edit(CONFIG, tokenizer_class="BertTokenizer", **setting)
    assert words in model.refusal()


def test_a_sentencepiece_model_beside_the_definition(model):
    model.take("sentencepiece")
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", add_bos_token=True, legacy=True)
    pieces = model.convert()
    model.write(CONFIG, {"tokenizer_class": "LlamaTokenizer", "legacy": True})
    shutil.copy(MODELS / "metaspace" / DEFINITION, model.path)
    assert model.convert("tokenizer.model has other tokens")["tokens"][3] == "a"

    vocab = {text: i for i, text in enumerate(pieces["tokens"][:32])}
    model.edit(DEFINITION, model=model.read(DEFINITION)["model"] | {"vocab": vocab})
    assert model.convert()["scores"] == pieces["scores"]

    model.edit(DEFINITION, pre_tokenizer={"type": "Whitespace"})
    assert model.convert("cannot split text as")["tokens"] == pieces["tokens"]
    (model.path / "tokenizer.model").unlink()
    assert "unknown pre-tokenizer" in model.refusal()


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        (CONFIG, [], "not an object"),
        (CONFIG, {"added_tokens_decoder": {"x": {"content": "y"}}}, "without text or id"),
        (CONFIG, {"chat_template": [{"template": "x"}]}, "without a name"),
        ("added_tokens.json", {"<far>": 1 << 30}, "impossible token id"),
        ("generation_config.json", {"eos_token_id": ["</s>"]}, "not a whole number"),
    ],
)
def test_malformed_files(model, file, content, words):
    model.write(file, content)
    assert words in model.refusal()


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


def unigram(model, part=None, **changes):
    model.take("unigram")
    if part:
        model.edit(DEFINITION, **{part: model.read(DEFINITION)[part] | changes})
    return model


def test_unigram(model):
    keys = unigram(model).convert()
    assert (keys["model"], keys["tokens"][5], keys["scores"][5]) == ("t5", "▁the", -2.25)
    assert keys["token_type"][:5] == [CONTROL, CONTROL, CONTROL, UNKNOWN, NORMAL]
    assert keys["precompiled_charsmap"] == [0, 4, 0, 0] + [0] * 1025
    flags = ["add_space_prefix", "remove_extra_whitespaces", "add_eos_token", "add_sep_token"]
    assert all(keys[flag] for flag in flags)


def test_unigram_that_keeps_runs_of_spaces(model):
    unigram(model, "pre_tokenizer", type="Metaspace").convert("treats white space in another way")
    model.edit(CONFIG, tokenizer_class="XLMRobertaTokenizerFast")
    model.convert()
    model.edit(CONFIG, add_prefix_space=False)
    assert "puts no space before a word" in model.refusal()


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("normalizer", {"precompiled_charsmap": "AAQAAAAA"}, "damaged precompiled_charsmap"),
        ("normalizer", {"precompiled_charsmap": "AAAAAAAA?"}, "damaged precompiled_charsmap"),
        ("normalizer", {"type": "Lowercase"}, "unknown pre-tokenizer"),
        ("model", {"byte_fallback": True}, "unknown pre-tokenizer"),
        ("model", {"unk_id": 32}, "unknown pre-tokenizer"),
        ("model", {"vocab": [["a"]]}, "a token and its score"),
        ("model", {"vocab": [["a", 1e300]]}, "a token and its score"),
        ("model", {"vocab": [["a", 0, 0]]}, "a token and its score"),
    ],
)
def test_unigram_beyond_llama_cpp(model, part, changes, words):
    assert words in unigram(model, part, **changes).refusal()


# ---- Tekken and tiktoken ----

RANKED = ["a", "b", "c", "Ġ", "Ċ", "ġ", "Ń", "ÿ", "bc", "ab", "abc", "Ġa", "ĠĠ", "Ġabc"]
TEKKEN = "tekken.json"


def test_tekken(model):
    model.take("tekken")
    model.edit("config.json", eos_token_id=2)
    keys = model.convert()
    assert keys["tokens"][2:5] == ["</s>", "[THINK]", "<SPECIAL_4>"]
    assert keys["tokens"][21:33] == [*RANKED[:11], "[PAD32]"]
    assert keys["token_type"][:22] == [CONTROL] * 21 + [NORMAL]
    assert keys["merges"] == ["b c", "a b", "a bc", "ab c"]
    assert (keys["pre"], keys["bos_token_id"], keys["add_bos_token"]) == ("tekken", 1, True)
    model.edit(TEKKEN, special_tokens=None)
    assert model.convert()["tokens"][19:21] == ["[TOOL_CONTENT]", "<SPECIAL_20>"]


@pytest.mark.parametrize(
    ("config", "changes", "words"),
    [
        ({"pattern": None}, {}, "no usable pattern"),
        ({"pattern": r"\w+"}, {}, "unknown pattern"),
        ({"default_vocab_size": 36}, {}, "no usable default_vocab_size"),
        ({"default_num_special_tokens": 3}, {}, "no usable default_num_special_tokens"),
        ({}, {"vocab": [{"rank": 1, "token_bytes": "YQ=="}]}, "no usable vocab"),
        ({}, {"special_tokens": [{"rank": 1, "token_str": "<s>"}]}, "no usable special_tokens"),
    ],
)
def test_a_damaged_tekken_file(model, config, changes, words):
    model.take("tekken")
    model.edit(TEKKEN, config=model.read(TEKKEN)["config"] | config, **changes)
    assert words in model.refusal()


def test_tekkens_pattern_outranks_the_usual_one_of_transformers(model):
    usual = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    usual += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split_by(model, usual, digits=False)
    model.edit(DEFINITION, model=model.read(DEFINITION)["model"] | {"ignore_merges": True})
    assert model.convert()["pre"] == "llama-bpe"
    shutil.copy(MODELS / "tekken" / TEKKEN, model.path)
    assert model.convert("split as tekken.json says")["pre"] == "tekken"


def test_tiktoken_with_listed_tokens(model):
    model.take("tiktoken")
    model.edit("config.json", eos_token_id=31)
    model.write(CONFIG, {"added_tokens_decoder": decoder(start=14, end=31), "eos_token": "<end>"})
    keys = model.convert("Llama 3's way is assumed")
    assert keys["tokens"][:16] == [*RANKED, "<start>", "<|reserved_token_15|>"]
    assert keys["token_type"][14:32] == [CONTROL] * 18
    assert (keys["pre"], keys["add_bos_token"], keys["eos_token_id"]) == ("llama-bpe", False, 31)
    model.edit(CONFIG, tokenizer_class="TikTokenTokenizer", auto_map={"AutoTokenizer": ["a.B"]})
    assert model.convert()["pre"] == "kimi-k2"


def test_a_published_tiktoken_file_brings_its_special_tokens(model):
    model.take("tiktoken")
    tokens = [b"%d" % number for number in range(127_999)] + ["锦".encode()]
    lines = [f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens)]
    model.write("tokenizer.model", "\r\n".join(lines))
    model.edit("config.json", vocab_size=128_256, eos_token_id=128_001)
    keys = model.convert(args=["--vocab-only"])
    assert (keys["pre"], keys["bos_token_id"], keys["add_bos_token"]) == (
        "llama-bpe",
        128_000,
        True,
    )
    assert keys["tokens"][128_009] == "<|eot_id|>"
    assert keys["tokens"][-1] == "<|reserved_special_token_245|>"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("text", "neither a SentencePiece model nor a tiktoken file"),
        ("YQ== 0\n\nYg== 2", "line 3 of"),
        ("YQ== 0\nYg", "not a token and the rank 1"),
        ("YQ== 0\nY?== 1", "not in base64"),
        ("YQ== 0\n" + "YWFh" * 86 + " 1", "longer than 256 bytes"),
        ("YQ== 0\n", "no token that joins two others"),
    ],
)
def test_a_damaged_tiktoken_file(model, text, words):
    model.take("tiktoken")
    model.write("tiktoken.model", text)
    assert words in model.refusal()
