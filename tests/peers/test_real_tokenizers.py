"""Published tokenizers give their owners' ids in llama.cpp, and again after the way back."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
import transformers
from packing import finish_gguf
from peers.hub import PYTHIA, SMOLLM3, fetch_tokenizer
from peers.libllama import examine
from peers.llama_cpp import B9222, SOURCE
from peers.tiny import SAMPLES, TEXT
from peers.vocabularies import WIDTH, back_from, vocabulary_of
from support import ROOT, query, run

OWNERS = Path(sys.prefix) / "owners"
ARCHIVE = SOURCE / "models"
TEXTS = [
    *SAMPLES,
    TEXT[:6000],
    (ROOT / "src/models/tokenizer/ranks.c").read_text(),
    "",
    " a  ",
    "\n\nA\t\tB",
]
TEXTS += ["3.14159 1234567 x9\r\n/usr/bin", " " * 70 + "=" * 90, "Việt Nam İstanbul straße 한국어"]


def assert_ids(file, wanted):
    ours, returned = examine(file, TEXTS).framed, back_from(file)
    for text, ids in zip(TEXTS, wanted, strict=True):
        assert ours[text] == ids, text[:80]
        assert returned.encode(text).ids == ids, text[:80]
    return returned


@pytest.fixture(scope="module")
def owners():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("owners.py")],
        input=json.dumps(TEXTS),
        env=os.environ | {"PYTHONPATH": str(OWNERS), "PYTHONSAFEPATH": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("name", "file_name", "rows"),
    [
        ("Llama 3", "tokenizer.model", 128_256),
        ("Llama 4", "tokenizer.model", 202_048),
        ("Qwen", "qwen.tiktoken", 151_936),
        ("Qwen3.6", "qwen.tiktoken", 248_320),
        ("Tekken", "tekken.json", 131_072),
    ],
)
def test_files_of_ranks(owners, name, file_name, rows, tmp_path):
    theirs = owners[name]
    shutil.copy(theirs["file"], tmp_path / file_name)
    file, warnings = vocabulary_of(tmp_path, rows)
    assert warnings == ["tokenizer-differs"] * (name == "Qwen3.6")
    added = assert_ids(file, theirs["ids"]).get_added_tokens_decoder()
    assert {token.content: i for i, token in added.items()} == theirs["specials"]


@pytest.mark.parametrize("name", [PYTHIA, SMOLLM3, "DeepSeek"])
def test_definitions(name, tmp_path):
    source = OWNERS / "deepseek_tokenizer" if name == "DeepSeek" else fetch_tokenizer(name)
    for file in source.glob("*token*.json"):
        shutil.copy(file, tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    file, warnings = vocabulary_of(tmp_path, len(theirs), eos_token_id=theirs.eos_token_id)
    assert warnings == []
    assert_ids(file, theirs(TEXTS).input_ids)


def test_mistrals_sentencepiece(tmp_path):
    source = OWNERS / "mistral_common/data/mistral_instruct_tokenizer_241114.model.v7"
    shutil.copy(source, tmp_path / "tokenizer.model")
    theirs = sentencepiece.SentencePieceProcessor(str(source))
    file, _ = vocabulary_of(tmp_path, theirs.vocab_size())
    assert examine(file, TEXTS).framed == {
        text: theirs.encode(text, add_bos=True) for text in TEXTS
    }


def test_mistrals_chats(tmp_path):
    source = OWNERS / "mistral_common/data/mistral_instruct_tokenizer_240323.model.v3"
    shutil.copy(source, tmp_path / "tokenizer.model")
    theirs = transformers.LlamaTokenizer.from_pretrained(tmp_path, add_bos_token=True, legacy=False)
    theirs.chat_template = "{{ bos_token }}[INST] {{ messages[0].content }}[/INST]"
    theirs.save_pretrained(tmp_path)
    chats = ["[INST] Hello[/INST] Hi</s>[INST]Again\n[/INST]", "</s>a"]
    wanted = {text: theirs(text).input_ids for text in [*TEXTS, *chats]}
    file, warnings = vocabulary_of(tmp_path, len(theirs))
    assert (examine(file, [*wanted]).framed, warnings) == (wanted, [])
    assert examine(file, chats, build=B9222).framed == {text: wanted[text] for text in chats}
    returned = back_from(file)
    assert {text: returned.encode(text).ids for text in wanted} == wanted

    # The note's remedy, with which an older build goes by the scores, as SentencePiece does.
    pieces = sentencepiece.SentencePieceProcessor(str(source))
    plain = {text: pieces.encode(text, add_bos=True) for text in SAMPLES}
    file, _ = vocabulary_of(tmp_path, len(theirs), "--force", "--set", "tokenizer.ggml.model=llama")
    assert examine(file, SAMPLES, build=B9222).framed == plain

    (tmp_path / "tokenizer.json").unlink()
    file, _ = vocabulary_of(tmp_path, len(theirs), "--force")
    assert examine(file, [*SAMPLES, *chats]).framed == plain | {c: wanted[c] for c in chats}


def recorded(name):
    """The texts in llama.cpp's archive, with the ids that transformers gave for them."""
    texts = (ARCHIVE / f"ggml-vocab-{name}.gguf.inp").read_bytes().decode()
    lines = (ARCHIVE / f"ggml-vocab-{name}.gguf.out").read_text().splitlines()
    ids = [[*map(int, line.split())] for line in lines]
    return dict(zip(texts.split("\n__ggml_vocab_test__\n")[: len(ids)], ids, strict=True))


def model_with(keys, folder):
    """A GGUF with the tokenizer of those keys, by gguf-py."""
    rows = len(keys["tokenizer.ggml.tokens"])
    shutil.copy(ROOT / "tests/models/llama/tokenizer.json", folder)
    reader = gguf.GGUFReader(vocabulary_of(folder, 32)[0])
    writer = gguf.GGUFWriter(folder / "archived.gguf", "llama")
    for key, field in reader.fields.items():
        if key.startswith("llama.") and key != "llama.vocab_size":
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in keys.items():
        if key.startswith(("tokenizer.ggml.", "general.name")):
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        is_embedding = tensor.name == "token_embd.weight"
        writer.add_tensor(
            tensor.name, np.ones((rows, WIDTH), "f4") if is_embedding else tensor.data
        )
    finish_gguf(writer)
    return folder / "archived.gguf"


@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        ("gemma-4", "gemma4_text"),
        ("command-r", "cohere2"),
        ("deepseek-coder", "llama"),
        ("deepseek-llm", "llama"),
        ("starcoder", "starcoder2"),
        ("phi-3", "phi3"),
        ("llama-spm", "llama"),
    ],
)
def test_vocabularies_of_llama_cpp(name, model_type, tmp_path):
    """They go back to a tokenizer.json, and from that to a GGUF again."""
    theirs, wanted = query("meta", ARCHIVE / f"ggml-vocab-{name}.gguf")["metadata"], recorded(name)
    returned = back_from(model_with(theirs, tmp_path))
    rows = len(theirs["tokenizer.ggml.tokens"])
    config = {"model_type": model_type, "vocab_size": rows}
    (tmp_path / "back" / "config.json").write_text(json.dumps(config))
    run("convert", tmp_path / "back", "-o", tmp_path / "again.gguf", "--vocab-only")
    assert examine(tmp_path / "again.gguf", [*wanted]).bare == wanted
    for text, ids in wanted.items():
        # docs/reference/tokenizers.md has this difference.
        if theirs["tokenizer.ggml.model"] != "llama" or not text.startswith(" "):
            assert returned.encode(text, add_special_tokens=False).ids == ids, text
    if name == "phi-3":
        chat = "<|user|>\nHello<|end|>\n<|assistant|>\n"
        ids = returned.encode(chat, add_special_tokens=False).ids
        assert [*map(returned.id_to_token, ids)] == [
            "<|user|>",
            "▁Hello",
            "<|end|>",
            "<|assistant|>",
        ]
        assert examine(tmp_path / "again.gguf", [chat]).bare[chat] == ids
    if name == "gemma-4":
        ours = query("meta", tmp_path / "again.gguf")["metadata"]
        assert all(ours[key] == theirs[key] for key in theirs if "tokenizer.ggml." in key)
