"""Each published way of splitting text, into llama.cpp and back to transformers.

The merges are learnt from whole texts, so that a cut in any other place gives other tokens.
"""

import functools
import json

import pytest
from patterns import CL100K, CONTRACTIONS, KIMI, O200K, TEKKEN
from peers.libllama import examine
from peers.llama_cpp import B9222
from peers.tiny import SAMPLES
from peers.vocabularies import back_from, vocabulary_of
from support import query
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN35

CAMEL_CASE = "parseHTTPResponse isn't toString"
MARKS = "नमस्ते दुनिया สวัสดี"
WIDE_CAMEL_CASE = "приветМир"
TEXTS = [*SAMPLES, CAMEL_CASE, MARKS, WIDE_CAMEL_CASE]
TEXTS += ["a/b;\r\n/c 1234567 x9.\n\n  .y", "你好abc，カナ。 é  ", "+=$ <a> I'll"]
# What docs/reference/tokenizers.md says that llama.cpp splits otherwise.
APPROXIMATE = {name: [WIDE_CAMEL_CASE] for name in ["tekken", "gpt-4o", "minimax-m2"]}
APPROXIMATE |= {
    "tekken-num3": [WIDE_CAMEL_CASE],
    "tiny_aya": [CAMEL_CASE, WIDE_CAMEL_CASE],
    "kimi-k2": [CAMEL_CASE, WIDE_CAMEL_CASE, MARKS],
}
RECENT_NAMES = ["minicpm5", "ufakzeka", "tekken-num3"]
RECENT_MARKS = ["tekken", "gpt-4o", "minimax-m2"]

DIGITS = pre_tokenizers.Digits(individual_digits=True)
SEED = QWEN2.replace(r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*", r"\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+")
ASIAN = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"

THOUSANDS = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|"
LING = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*"
LING += r"|\s*[\r\n]|\s+(?!\S)|\s+"
PHRASES = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}"
PHRASES += r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"


def split(pattern, invert=False):
    return pre_tokenizers.Split(Regex(pattern), "removed" if invert else "isolated", invert)


# llama.cpp's name, the steps before ByteLevel, and whether it composes and ignores merges.
STRUCTURES = {
    "GPT-2, Phi-2": ("gpt-2", [], False, False),
    "GPT-NeoX, OLMoE, ModernBERT": ("olmo", [], True, False),
    "StarCoder2, Granite 3": ("smollm", [DIGITS], False, False),
    "Command R": ("command-r", [DIGITS], True, False),
    "Llama 3, SmolLM3, GLM": ("llama-bpe", [split(CL100K)], False, True),
    "Phi-4, OLMo 2, Granite 4": ("smaug-bpe", [split(CL100K, invert=True)], False, False),
    "Qwen2": ("qwen2", [split(QWEN2)], True, False),
    "Qwen3.5": ("qwen35", [split(QWEN35)], True, False),
    "Seed-OSS": ("seed-coder", [split(SEED.replace(r"\r\n", "\r\n"))], True, False),
    "Mistral, Nemotron-H": ("tekken", [split(TEKKEN)], False, True),
    "gpt-oss, Llama 4": ("gpt-4o", [split(O200K)], False, True),
    "MiniMax": ("minimax-m2", [split(O200K, invert=True)], True, False),
    "Command A": ("tiny_aya", [split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(O200K)], False, False),
    "Kimi K2": ("kimi-k2", [split(KIMI)], False, True),
    "MiniCPM5": (
        "minicpm5",
        [split(r"\p{N}{1,3}"), split(CL100K.replace("{1,3}", "+"))],
        False,
        True,
    ),
    "No contractions": ("ufakzeka", [split(QWEN2.removeprefix(CONTRACTIONS + "|"))], False, False),
    "Thousands": ("tekken-num3", [split(TEKKEN.replace(r"|\p{N}|", THOUSANDS))], False, True),
    "Ling": ("bailingmoe", [split(LING)], True, False),
    "K-EXAONE": ("exaone-moe", [split(PHRASES)], False, False),
    "Poro": ("poro-chat", [split(BLOOM)], False, False),
    "Viking": ("viking", [split(BLOOM), DIGITS], False, False),
    "DeepSeek Coder": (
        "deepseek-coder",
        [*map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", ASIAN]), DIGITS],
        False,
        False,
    ),
}


@functools.cache
def learnt():
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=800, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator(TEXTS, trainer)
    model = json.loads(made.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


@pytest.mark.parametrize("family", STRUCTURES)
def test_there_and_back(family, tmp_path):
    name, steps, composes, ignores_merges = STRUCTURES[family]
    theirs = Tokenizer(models.BPE(*learnt(), ignore_merges=ignores_merges))
    last = pre_tokenizers.ByteLevel(False, use_regex=steps in [[], [DIGITS]])
    theirs.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    if composes:
        theirs.normalizer = normalizers.NFC()
    theirs.add_special_tokens(["<|endoftext|>"])
    theirs.save(str(tmp_path / "tokenizer.json"))
    rows = theirs.get_vocab_size()
    file, warnings = vocabulary_of(tmp_path, rows, eos_token_id=rows - 1)
    assert query("meta", file)["metadata"]["tokenizer.ggml.pre"] == name
    assert warnings == ["tokenizer-differs"] * (name == "kimi-k2")

    def differing(**options):
        ours = examine(file, TEXTS, **options).framed
        return {text for text in TEXTS if ours[text] != theirs.encode(text).ids}

    approximate = set(APPROXIMATE.get(name, []))
    assert differing() == approximate
    if name not in RECENT_NAMES:
        assert differing(build=B9222) == approximate | ({MARKS} if name in RECENT_MARKS else set())
    returned = back_from(file)
    for text in [*TEXTS, "cafe\u0301"]:
        assert returned.encode(text).ids == theirs.encode(text).ids, text
