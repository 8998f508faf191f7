"""The encoder gives transformers' ids, from a tokenizer's own files and from its GGUF."""

import functools
import json
import random
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest
import transformers
from peers import hub
from peers.test_pre_tokenizers import STRUCTURES, TEXTS, learnt
from peers.tiny_tokenizers import TOKENIZERS, llama2
from peers.vocabularies import back_from, vocabulary_of
from support import PROGRAM, ROOT
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

PRINTER = Path(PROGRAM[-1]).parent / "tests/c/print_token_ids"
CALIBRATION = (ROOT / "src/models/eval/calibration.txt").read_text(encoding="utf-8")
MEASUREMENT = (ROOT / "src/models/eval/measurement.txt").read_text(encoding="utf-8")
FRAGMENTS = [*" \n\r\t\0'/.,_#0▁", "  ", "\r\n", "'S", "'ll", "'\u017f", "1234", "the", " The", "İ"]
FRAGMENTS += [*"\u00a0\u0085\u3000\u200d\u0301\u0323\u00b2\ufffd\ufb01\u1100\u1161\u11a8각你ΣǅＡ🦙"]


@functools.cache
def stable_characters():
    """By category. transformers' own tables are of several versions of Unicode."""
    groups = {}
    for each in map(chr, range(0x10000)):
        category = unicodedata.category(each)
        if category == unicodedata.ucd_3_2_0.category(each) and category not in ["Cn", "Cs"]:
            groups.setdefault(category, []).append(each)
    return [*groups.values()]


def random_texts(*words, count=150):
    chance = random.Random(0)
    groups = stable_characters() + [[*FRAGMENTS, *words]] * 40
    return [
        "".join(map(chance.choice, chance.choices(groups, k=chance.randrange(30))))
        for _ in range(count)
    ]


def encode(model, texts, folder):
    """The first token, and the ids of each text."""
    (folder / "texts").write_bytes(b"".join(text.encode() + b"\xff" for text in texts))
    done = subprocess.run([PRINTER, model, folder / "texts"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, *lines = done.stdout.splitlines()
    return int(first), [[*map(int, line.split())] for line in lines]


def assert_ids(models, theirs, texts, folder):
    theirs.no_truncation()
    theirs.no_padding()
    wanted = [theirs.encode(text, add_special_tokens=False).ids for text in texts]
    framed = theirs.encode("a")
    for model in models:
        first, ours = encode(model, texts, folder)
        assert first == (framed.ids[0] if framed.sequence_ids[0] is None else -1)
        for text, got, ids in zip(texts, ours, wanted, strict=True):
            assert got == ids, (model.name, ascii(text[:200]))
    return wanted


def convert(folder, rows):
    return vocabulary_of(folder, rows, "--allow", "other-tokens", eos_token_id=rows - 1)[0]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_tiny_tokenizers(kind, tmp_path):
    TOKENIZERS[kind](tmp_path).save_pretrained(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    file = convert(tmp_path, len(theirs))
    texts = [MEASUREMENT, *TEXTS, *random_texts(*theirs.get_added_vocab())]
    assert_ids([tmp_path, file], theirs.backend_tokenizer, texts, tmp_path)


REAL = [hub.GPT2, hub.SMOLLM, hub.SMOLLM3, hub.PYTHIA, hub.MODERNBERT, hub.ROBERTA_RERANKER]
REAL += [hub.MINILM, hub.CASED_BERT, hub.T5, hub.XLM_ROBERTA]


@pytest.mark.parametrize("name", REAL)
def test_real_tokenizers(name, tmp_path):
    source = hub.fetch_tokenizer(name)
    theirs = transformers.AutoTokenizer.from_pretrained(source)
    for file in source.glob("*token*.json"):
        shutil.copy(file, tmp_path)
    file = vocabulary_of(tmp_path, len(theirs), tokenizer_class=type(theirs).__name__)[0]
    # A GGUF cannot say that the mask takes in the space before it.
    added = sorted(set(theirs.get_added_vocab()) - {theirs.mask_token})
    texts = random_texts(*added[:3], *added[-3:])
    if name == hub.SMOLLM:
        # Its class drops the Digits step, which the model was trained with.
        texts = [text for text in texts if not any(map(str.isnumeric, text))]
    is_counted = name in [hub.GPT2, hub.SMOLLM, hub.SMOLLM3]
    texts = [MEASUREMENT, CALIBRATION if is_counted else CALIBRATION[:20_000], *texts]
    wanted = assert_ids([tmp_path, file], theirs.backend_tokenizer, texts, tmp_path)
    if is_counted:
        assert 4500 < len(wanted[0]) < 7000
        assert len(wanted[1]) >= 32_000


def check_definition(theirs, folder, *words, in_gguf=True):
    theirs.add_special_tokens(["<|endoftext|>"])
    theirs.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "TokenizersBackend", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    file = convert(folder, theirs.get_vocab_size())
    texts = [*TEXTS, *random_texts("<|endoftext|>", *words)]
    assert_ids([folder, file] if in_gguf else [folder], theirs, texts, folder)
    return file


@functools.cache
def every_pair():
    """Merges across most places in a text, so that a cut in a wrong one gives other tokens."""
    vocab, merges = learnt()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pairs = [(a, b) for a in "ĠĊč'sT01/._ģĢ" for b in alphabet]
    pairs += [(a, b) for a in alphabet for b in "ĠĊč'sT01/._âãÌ"]
    merges = [*dict.fromkeys(merges + pairs)]
    words = dict.fromkeys([*vocab, *map("".join, merges)])
    return {word: i for i, word in enumerate(words)}, merges


@pytest.mark.parametrize("family", STRUCTURES)
def test_pre_tokenizers(family, tmp_path):
    _, steps, composes, ignores_merges = STRUCTURES[family]
    theirs = Tokenizer(models.BPE(*every_pair(), ignore_merges=ignores_merges))
    splits = any(isinstance(step, pre_tokenizers.Split) for step in steps)
    last = pre_tokenizers.ByteLevel(False, use_regex=not splits)
    theirs.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    if composes:
        theirs.normalizer = normalizers.NFC()
    check_definition(theirs, tmp_path)


@pytest.mark.parametrize("name", ["deepseek-llm", "deepseek-v3"])
def test_patterns_that_come_back_from_a_gguf(name, tmp_path):
    made = Tokenizer(models.BPE(*every_pair()))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(False)
    made.add_special_tokens(["<|endoftext|>"])
    made.save(str(tmp_path / "tokenizer.json"))
    rows = made.get_vocab_size()
    file, _ = vocabulary_of(tmp_path, rows, "--set", f"tokenizer.ggml.pre={name}")
    assert_ids([file], back_from(file), [*TEXTS, *random_texts()], tmp_path)


def test_what_only_a_folder_can_say(tmp_path):
    theirs = Tokenizer(models.BPE(*every_pair()))
    theirs.normalizer = normalizers.NFKC()
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    added = [AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True, normalized=False)]
    added += [AddedToken("word", single_word=True), AddedToken("\ufb02y"), AddedToken("<l>>")]
    theirs.add_tokens(added)
    check_definition(theirs, tmp_path, *["<l>", "<r>", ">", "word", "fly"] * 3, in_gguf=False)


MARK_SPACES = normalizers.Replace(" ", "▁")
SPACINGS = {
    "prepended": ([normalizers.Prepend("▁"), MARK_SPACES], None),
    "marked": ([MARK_SPACES], pre_tokenizers.Split(" ", "merged_with_previous")),
    "first": ([], pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "split": ([MARK_SPACES], pre_tokenizers.Metaspace(prepend_scheme="always", split=True)),
    "doubled": (
        [MARK_SPACES, normalizers.Replace(Regex(r"\A▁"), "▁▁")],
        pre_tokenizers.Metaspace(prepend_scheme="always", split=False),
    ),
}


@pytest.mark.parametrize("spacing", SPACINGS)
def test_sentencepiece_definitions(spacing, tmp_path):
    theirs = llama2(tmp_path).backend_tokenizer
    (tmp_path / "tokenizer.model").unlink()
    steps, theirs.pre_tokenizer = SPACINGS[spacing]
    theirs.normalizer = normalizers.Sequence(steps)
    theirs.add_tokens(["<new>"])
    check_definition(theirs, tmp_path, "<new>", "<s>", in_gguf=False)


def test_unigram_without_its_class(tmp_path):
    theirs = Tokenizer.from_file(str(hub.fetch_tokenizer(hub.FLAN) / "tokenizer.json"))
    check_definition(theirs, tmp_path, "</s>", in_gguf=False)
