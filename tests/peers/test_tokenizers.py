"""llama.cpp, on our vocabulary, gives the token ids that the model's own tokenizer does."""

import json
import shutil

import pytest
import sentencepiece
import transformers
from peers.hub import GPT2, MINILM, SMOLLM, fetch
from peers.llama_cpp import token_ids
from peers.tiny import SAMPLES, SIZES, edit_json, sentencepiece_model
from support import failure, query, run


def vocabulary_of(source, folder):
    run("convert", source, "-o", folder / "vocab.gguf", "--vocab-only")
    assert query("info", folder / "vocab.gguf")["tensor_count"] == 0
    return folder / "vocab.gguf"


@pytest.fixture
def llama(tmp_path):
    transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES | {"vocab_size": 700})
    ).save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", [GPT2, SMOLLM, MINILM])
def test_real_tokenizers(name, tmp_path):
    file = vocabulary_of(fetch(name), tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(fetch(name))
    # llama.cpp's WordPiece decomposes neither Hangul nor variation selectors.
    for text in (
        [s.replace("안녕하세요", "").replace("❤️", "") for s in SAMPLES]
        if name == MINILM
        else [*SAMPLES, f"a{theirs.eos_token}b"]
    ):
        assert token_ids(file, text) == theirs(text).input_ids, text
    metadata = query("meta", file)["metadata"]
    assert metadata.get("tokenizer.chat_template") == theirs.chat_template
    assert metadata["tokenizer.ggml.eos_token_id"] == (theirs.sep_token_id or theirs.eos_token_id)


def test_sentencepiece_with_added_tokens(llama):
    (llama / "tokenizer.model").write_bytes(sentencepiece_model())
    (llama / "added_tokens.json").write_text('{"<tool>": 600}')
    config = {
        "added_tokens_decoder": {"601": {"content": "<|end|>", "special": True}},
        "eos_token": {"content": "<|end|>"},
    }
    (llama / "tokenizer_config.json").write_text(
        json.dumps(config | {"chat_template": [{"name": "default", "template": "{{ x }}"}]})
    )
    file = vocabulary_of(llama, llama)
    theirs = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    for text in SAMPLES:
        assert token_ids(file, text) == [1, *theirs.encode(text)]
    assert token_ids(file, "<tool><|end|>") == [1, 600, 601]
    metadata = query("meta", file)["metadata"]
    assert (metadata["tokenizer.ggml.eos_token_id"], metadata["tokenizer.chat_template"]) == (
        601,
        "{{ x }}",
    )


def test_sentencepiece_saved_as_tokenizer_json(llama):
    (llama / "spm").mkdir()
    (llama / "spm" / "tokenizer.model").write_bytes(sentencepiece_model())
    theirs = transformers.LlamaTokenizer.from_pretrained(llama / "spm", add_bos_token=True)
    theirs.save_pretrained(llama)
    (llama / "tokenizer.model").unlink(missing_ok=True)
    file = vocabulary_of(llama, llama)
    for text in SAMPLES:
        assert token_ids(file, text) == theirs(text).input_ids


def test_an_unknown_pre_tokenizer_is_an_error(llama):
    shutil.copyfile(fetch(GPT2) / "tokenizer.json", llama / "tokenizer.json")
    edit_json(llama / "tokenizer.json", pre_tokenizer={"type": "Whitespace"})
    assert "unknown pre-tokenizer" in failure("convert", llama, "-o", llama / "m.gguf")
    assert not (llama / "m.gguf").exists()
