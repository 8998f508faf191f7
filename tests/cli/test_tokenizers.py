"""How a text is framed and split, from files that are stale or in disagreement."""

import shutil

import pytest
from tokenizer_folder import (
    CONFIG,
    CONTROL,
    DEFINITION,
    MODELS,
    NORMAL,
    ROWS,
    USER,
    Folder,
    split_by,
    stops,
)


@pytest.fixture
def model(tmp_path):
    return Folder(tmp_path / "model")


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
