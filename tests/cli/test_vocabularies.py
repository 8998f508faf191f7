"""Each kind of file that holds tokens."""

import base64
import shutil

import pytest
from tokenizer_folder import (
    CONFIG,
    CONFLICT,
    CONTROL,
    CORNER,
    DEFINITION,
    DIFFERS,
    MODELS,
    NORMAL,
    UNKNOWN,
    Folder,
    decoder,
    split_by,
)


@pytest.fixture
def model(tmp_path):
    return Folder(tmp_path / "model")


# ---- BPE and WordPiece ----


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


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#version: 0.2\na t \n  \nh e\t\n", None),
        ("#version: 0.2\ra t\r", "no line with a merge"),
        ("", "no line with a merge"),
        ("a t\nh\te", "line 2 of merges.txt"),
        ("a t\nh e t", "line 2 of merges.txt"),
    ],
)
def test_merges_txt_as_people_save_it(model, text, words):
    model.write("vocab.json", model.read(DEFINITION)["model"]["vocab"])
    (model.path / DEFINITION).unlink()
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer")
    model.write("merges.txt", text)
    if words:
        assert words in model.refusal()
    else:
        assert model.convert()["merges"] == ["a t", "h e"]


def test_vocab_txt(model):
    model.take("wordpiece")
    model.edit(CONFIG, tokenizer_class="BertTokenizer")
    wanted = model.convert()
    assert [wanted["tokens"][i] for i in [2, 4, 17]] == ["[CLS]", "▁a", "a"]
    assert (wanted["bos_token_id"], wanted["seperator_token_id"]) == (2, 3)
    words = model.read(DEFINITION)["model"]["vocab"]
    (model.path / DEFINITION).unlink()
    for text in ["\n".join(words), " \r\n".join(words) + "\r\n" * 20]:
        model.write("vocab.txt", text)
        assert model.convert() == wanted
    model.write("vocab.txt", "\r".join(words))
    assert "line 1 of" in model.refusal()


def word_pieces(model, *words, **normaliser):
    model.take("wordpiece")
    definition = model.read(DEFINITION)
    definition["normalizer"] |= normaliser
    definition["model"]["vocab"] |= {word: 32 + i for i, word in enumerate(words)}
    model.write(DEFINITION, definition)
    model.edit(CONFIG, tokenizer_class="BertTokenizer")


@pytest.mark.parametrize(
    ("lowers", "strips", "notes"),
    [
        (True, None, [CORNER]),
        (False, None, ["newer-runtime"]),
        (True, False, ["newer-runtime"]),
        (False, True, ["newer-runtime", CORNER]),
    ],
)
def test_case_and_accents(model, lowers, strips, notes):
    word_pieces(model, lowercase=lowers, strip_accents=strips)
    model.edit(CONFIG, do_lower_case=lowers, strip_accents=strips)
    keys = model.convert()
    assert (keys["normalizer.lowercase"], model.notes()) == (lowers, notes)
    assert keys["normalizer.strip_accents"] == (lowers if strips is None else strips)
    returned = model.back()[0][DEFINITION]["normalizer"]
    assert (returned["lowercase"], returned["strip_accents"]) == (lowers, strips)


def test_the_class_takes_its_case_from_the_config(model):
    word_pieces(model, lowercase=False)
    assert model.convert(CONFLICT)["normalizer.lowercase"]


def test_a_script_matters_if_the_vocabulary_is_made_for_it(model):
    word_pieces(model, "\u1100\u1161")
    model.convert(DIFFERS)
    word_pieces(model)
    model.edit(CONFIG, tokenize_chinese_chars=False)
    model.convert(DIFFERS)
    word_pieces(model, "日本")
    model.edit(CONFIG, tokenize_chinese_chars=False)
    model.overridden("other-tokens")


def test_word_pieces_beyond_llama_cpp(model):
    word_pieces(model)
    model.edit(DEFINITION, pre_tokenizer={"type": "Whitespace"})
    assert model.overridden("other-tokens")["model"] == "bert"
    word_pieces(model)
    model.edit(CONFIG, sep_token=None)
    assert "sep_token" in model.refusal()


def test_a_sentencepiece_model_beside_the_definition(model):
    model.take("sentencepiece")
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", add_bos_token=True, legacy=True)
    pieces = model.convert()
    model.write(CONFIG, {"tokenizer_class": "LlamaTokenizer", "legacy": True})
    shutil.copy(MODELS / "metaspace" / DEFINITION, model.path)
    assert model.convert(CONFLICT)["tokens"][3] == "a"

    vocab = {text: i for i, text in enumerate(pieces["tokens"][:32])}
    model.edit(DEFINITION, model=model.read(DEFINITION)["model"] | {"vocab": vocab})
    assert model.convert()["scores"] == pieces["scores"]

    model.edit(DEFINITION, pre_tokenizer={"type": "Whitespace"})
    assert model.convert(CONFLICT)["tokens"] == pieces["tokens"]
    model.edit(CONFIG, tokenizer_class="TokenizersBackend")
    model.refusal("other-tokens")
    (model.path / "tokenizer.model").unlink()
    assert "unknown pre-tokenizer" in model.refusal()
    assert "tokens" not in model.convert(args=["--container-only"])


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        (CONFIG, [], "not an object"),
        (CONFIG, {"added_tokens_decoder": {"x": {"content": "y"}}}, "without text or id"),
        (CONFIG, {"chat_template": [{"template": "x"}]}, "without a name"),
        ("added_tokens.json", {"<far>": 1 << 30}, "--limit tokens=N"),
        ("generation_config.json", {"eos_token_id": ["</s>"]}, "not a whole number"),
    ],
)
def test_malformed_files(model, file, content, words):
    model.write(file, content)
    assert words in model.refusal()


# ---- Unigram ----


def unigram(model, part=None, **changes):
    model.take("unigram")
    model.make_embedder()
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
    unigram(model, "pre_tokenizer", type="Metaspace").convert(DIFFERS)
    model.edit(CONFIG, tokenizer_class="XLMRobertaTokenizerFast")
    model.convert()
    model.edit(CONFIG, add_prefix_space=False)
    assert model.overridden("other-tokens")["add_space_prefix"]


def test_unigram_that_composes(model):
    steps = [{"type": "NFC"}, unigram(model).read(DEFINITION)["normalizer"]]
    model.edit(DEFINITION, normalizer={"type": "Sequence", "normalizers": steps})
    assert model.convert()["normalizer.nfc"] and "newer-runtime" in model.notes()
    assert model.back()[0][DEFINITION]["normalizer"]["normalizers"] == steps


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
        ({"pattern": r"\w+"}, {}, "[other-tokens]"),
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
    assert model.convert(CONFLICT)["pre"] == "tekken"
    model.edit("config.json", model_type="mistral", sliding_window=None)
    model.edit(CONFIG, fix_mistral_regex=True)
    assert model.convert()["pre"] == "tekken"


def test_tiktoken_with_listed_tokens(model):
    model.take("tiktoken")
    model.edit("config.json", eos_token_id=31)
    model.write(CONFIG, {"added_tokens_decoder": decoder(start=14, end=31), "eos_token": "<end>"})
    keys = model.convert("assumed-setting")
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
