"""How a text is framed and split, from files that are stale or in disagreement."""

import shutil

import pytest
from patterns import KIMI, O200K, QWEN2
from support import said
from tokenizer_folder import (
    CONFIG,
    CONFLICT,
    CONTROL,
    CORNER,
    DEFINITION,
    DIFFERS,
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


def test_the_token_that_an_embedder_appends_outranks_the_eos_token(model):
    model.make_embedder()
    model.add("<end>", special=True)
    model.frame("A <end>")
    keys = model.convert()
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (False, True)
    assert stops(keys) == [32, 1, None]


def test_a_generator_appends_nothing(model):
    model.add("<end>", special=True)
    model.frame("<s> A <end>")
    keys = model.convert("prompt-needed")
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (True, False)
    assert stops(keys) == [1, None, None]
    remedy = ["--set", "tokenizer.ggml.add_eos_token=true"]
    assert model.convert("prompt-needed", args=remedy)["add_eos_token"] is True


@pytest.mark.parametrize(
    ("single", "config", "warnings"),
    [
        ("<s> </s> A", {}, ["prompt-needed"]),
        ("<s> </s> A", {"chat_template": "<s></s>"}, []),
        ("<s> A", {"add_bos_token": False}, [CONFLICT]),
        ("<s> A", {"add_eos_token": True}, [CONFLICT]),
    ],
)
def test_the_post_processor_has_the_last_word(model, single, config, warnings):
    model.frame(single)
    model.edit(CONFIG, **config)
    keys = model.convert(*warnings)
    assert (keys["add_bos_token"], keys["bos_token_id"], keys["add_eos_token"]) == (True, 0, False)


def test_a_template_that_would_get_another_bos_token(model):
    model.frame("<s> A")
    model.edit(CONFIG, bos_token="</s>", chat_template="{{ bos_token }}")
    assert model.overridden("other-tokens")["bos_token_id"] == 0
    model.edit(CONFIG, chat_template="</s>")
    model.convert()


def test_without_a_post_processor_the_config_frames_a_text(model):
    model.take("sentencepiece")
    assert model.convert("assumed-setting")["add_bos_token"]
    model.edit(CONFIG, add_bos_token=False, add_eos_token=True)
    assert not model.convert("prompt-needed")["add_eos_token"]
    model.make_embedder()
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
    keys = gemma4_keys(model, DIFFERS)
    assert (keys["model"], keys["add_bos_token"], "pre" in keys) == ("gemma4", True, False)
    assert len(keys["merges"]) == len(definition["model"]["merges"])
    assert keys["tokens"][first + 2 : first + 4] == ["▁▁▁▁", "a▁b"]
    assert keys["token_type"][first : first + 4] == [CONTROL, USER, NORMAL, USER]
    model.edit(CONFIG, chat_template="{{ bos_token }}")
    assert gemma4_keys(model)["add_bos_token"] and model.notes() == [CORNER]

    definition["model"]["merges"].append(["a", "\n"])
    model.edit(DEFINITION, model=definition["model"])
    assert gemma4_keys(model)["model"] == "llama"


def metaspace_of(files):
    step = files[DEFINITION]["pre_tokenizer"]
    return step["prepend_scheme"], step["split"]


@pytest.mark.parametrize("kind", ["metaspace", "sentencepiece"])
def test_merges_keep_the_space_from_following_the_tokens_of_a_chat(model, kind):
    model.take(kind)
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", add_bos_token=kind == "sentencepiece")
    keys = model.convert()
    assert (keys["model"], keys["metaspace.prepend_scheme"]) == ("llama", "first")
    assert model.notes() == [CORNER]

    model.edit(CONFIG, chat_template="x")
    keys = model.convert()
    assert (keys["model"], keys["pre"], model.notes()) == ("gpt2", "sarvam-moe", ["newer-runtime"])
    assert keys["metaspace.prepend_scheme"] == "first" and keys["merges"]
    files, warnings = model.back()
    assert (metaspace_of(files), warnings) == (("first", False), [])
    assert files[DEFINITION]["model"]["byte_fallback"]

    model.edit(CONFIG, legacy=True)
    assert model.convert()["model"] == "llama"
    files, warnings = model.back()
    assert (metaspace_of(files), warnings) == (("always", False), [])


def test_a_gguf_that_does_not_say_where_the_space_goes(model):
    model.take("metaspace")
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", legacy=True, chat_template="x")
    key = "tokenizer.ggml.metaspace.prepend_scheme"
    model.convert(args=["--unset", key])
    files, warnings = model.back()
    assert (metaspace_of(files), warnings) == (("first", False), ["assumed-setting"])
    files, warnings = model.back("--set", f"{key}=always")
    assert (metaspace_of(files), warnings) == (("always", False), [])


def test_merges_across_lines_leave_a_space_after_the_tokens_of_a_chat(model):
    model.take("metaspace")
    bpe = model.read(DEFINITION)["model"]
    model.edit(DEFINITION, model=bpe | {"merges": [*bpe["merges"], ["a", "\n"]]})
    model.edit(CONFIG, tokenizer_class="LlamaTokenizer", chat_template="x")
    assert model.overridden("other-tokens")["model"] == "llama"


def test_pieces_that_are_split_at_spaces_and_lines(model):
    model.take("metaspace")
    model.edit(DEFINITION, pre_tokenizer={"type": "Metaspace", "prepend_scheme": "always"})
    model.edit(CONFIG, tokenizer_class="TokenizersBackend", eos_token="</s>")
    assert model.convert()["model"] == "llama"
    model.add("\n", normalized=False)
    keys = model.convert()
    assert (keys["model"], keys["pre"], model.notes()) == ("gpt2", "mmbert", ["newer-runtime"])
    assert metaspace_of(model.back()[0]) == ("always", True)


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
    assert not model.convert(CONFLICT)["add_space_prefix"]


def test_a_class_outranks_the_prefix_of_the_definition(model):
    model.take("metaspace")
    model.edit(CONFIG, tokenizer_class="GemmaTokenizer", eos_token="</s>")
    assert not model.convert(CONFLICT)["add_space_prefix"]


def test_a_space_before_byte_level_text_is_left_to_the_prompt(model):
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer", add_prefix_space=True)
    model.convert("prompt-needed")


@pytest.mark.parametrize("kind", ["llama", "metaspace"])
def test_text_is_taken_to_be_composed_but_no_more(model, kind):
    shutil.copy(MODELS / kind / DEFINITION, model.path)
    wanted = model.convert() | {"normalizer.nfc": True}
    model.edit(DEFINITION, normalizer={"type": "NFC"})
    assert model.convert() == wanted | ({"pre": "olmo"} if kind == "llama" else {})
    assert "NFC" in said(model.result, CORNER)
    assert model.back()[0][DEFINITION]["normalizer"] == {"type": "NFC"}
    model.edit(DEFINITION, normalizer={"type": "NFKC"})
    if kind == "llama":
        assert model.convert(DIFFERS)["pre"] == "olmo"
    else:
        assert "with the steps 'NFKC;" in model.refusal()


def test_a_tokenizer_that_does_not_compose_as_others_of_its_pattern_do(model):
    split_by(model, QWEN2, digits=False)
    keys = model.convert()
    assert (keys["pre"], keys["normalizer.nfc"], model.notes()) == ("qwen2", False, [])
    assert "normalizer" not in model.back()[0][DEFINITION]


def test_an_unknown_pattern_can_be_given_a_name(model):
    pattern = "|".join(f"word{number}" for number in range(70))
    split_by(model, pattern)
    assert pattern in model.refusal("other-tokens")
    assert model.overridden("other-tokens", "--set", "tokenizer.ggml.pre=new")["pre"] == "new"


@pytest.mark.parametrize(
    ("pattern", "name", "warnings", "notes"),
    [(O200K, "gpt-4o", [], ["newer-runtime"]), (KIMI, "kimi-k2", [DIFFERS], [])],
)
def test_combining_marks_matter_if_tokens_span_them(model, pattern, name, warnings, notes):
    split_by(model, pattern, digits=False)
    assert model.convert()["pre"] == name and model.notes() == []
    bpe = model.read(DEFINITION)["model"]
    # Devanagari's "na" with the sign for a long "a".
    model.edit(DEFINITION, model=bpe | {"vocab": bpe["vocab"] | {"à¤¨à¤¾": 32}})
    assert model.convert(*warnings)["pre"] == name and model.notes() == notes


@pytest.mark.parametrize("line_ends", ["[\r\n]", r"[\r\n]"])
def test_patterns_in_turn(model, line_ends):
    patterns = [line_ends, r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]
    split_by(model, *patterns)
    assert model.convert()["pre"] == "deepseek-coder"
    # This would drop all that lies between the matches.
    split_by(model, *patterns, behavior="Removed", invert=True)
    model.refusal("other-tokens")


def test_ignoring_merges_matters_only_for_tokens_out_of_their_reach(model):
    words = ["<s>", "</s>", *"abc", "ab", "bc", "abc", *"defghijklmnopqrstuvwxyz"]
    bpe = {"type": "BPE", "vocab": {text: i for i, text in enumerate(words)}, "ignore_merges": True}
    model.edit(DEFINITION, model=bpe | {"merges": ["a b", "b c", "ab c"]})
    assert model.convert()["pre"] == "gpt-2"
    model.edit(DEFINITION, model=bpe | {"merges": ["b c", "a b", "ab c"]})
    model.convert(DIFFERS)
    assert said(model.result, DIFFERS).endswith(" 7")

    split_by(model, O200K, digits=False)
    assert model.convert()["pre"] == "inkling2" and model.notes() == ["newer-runtime"]
    model.edit(DEFINITION, model=bpe | {"merges": ["a b", "b c", "ab c"]})
    assert model.convert()["pre"] == "gpt-4o"


def test_a_class_that_would_drop_the_tokens_around_a_text(model):
    model.frame("<s> A")
    model.edit(CONFIG, tokenizer_class="GPTNeoXTokenizerFast")
    assert model.convert(CONFLICT)["add_bos_token"]


def test_a_class_that_would_split_otherwise(model):
    model.edit(CONFIG, tokenizer_class="Qwen2Tokenizer")
    assert model.convert(CONFLICT)["pre"] == "gpt-2"


def test_digits_set_apart_matter_to_a_class_only_if_they_could_merge(model):
    definition = model.read(DEFINITION)
    steps = [{"type": "Digits", "individual_digits": True}, definition["pre_tokenizer"]]
    model.edit(DEFINITION, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    model.edit(CONFIG, tokenizer_class="GPT2Tokenizer")
    assert model.convert()["pre"] == "smollm"
    definition["model"]["vocab"] |= {"1": 32, "11": 33}
    definition["model"]["merges"].append(["1", "1"])
    model.edit(DEFINITION, model=definition["model"])
    assert model.convert(CONFLICT)["pre"] == "smollm"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"split_special_tokens": False, "model_max_length": 9}, []),
        ({"split_special_tokens": True}, [DIFFERS]),
        ({"pretokenize_regex": QWEN2, "tool_parser_type": "json_tools"}, []),
        ({"chat_template_type": "deepseek_v32"}, ["prompt-needed"]),
        ({"novel": 1}, ["unknown-setting"]),
        ({"auto_map": {"AutoTokenizer": ["own.Own", None]}}, ["custom-code"]),
    ],
)
def test_each_setting_is_accounted_for(model, setting, expected):
    model.edit(CONFIG, **setting)
    model.convert(*expected)


@pytest.mark.parametrize(("kind", "cleans"), [("wordpiece", True), ("metaspace", False)])
def test_only_word_pieces_lose_spaces_in_decoding(model, kind, cleans):
    model.take(kind)
    model.edit(CONFIG, clean_up_tokenization_spaces=True, eos_token="[SEP]" if cleans else "</s>")
    assert model.convert()["clean_spaces"] is cleans
    assert model.back()[0][CONFIG]["clean_up_tokenization_spaces"] is cleans
