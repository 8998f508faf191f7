"""llama.cpp, on our vocabulary, gives the token ids that the model's own tokenizer does."""

import json
import shutil

import pytest
import sentencepiece
import transformers
from peers.families import save_family
from peers.hub import CASED_BERT, GPT2, MINILM, SMOLLM, fetch, fetch_tokenizer
from peers.libllama import examine
from peers.llama_cpp import token_ids, tool
from peers.tiny import SAMPLES, SIZES, edit_json, sentencepiece_model
from peers.tiny_tokenizers import llama2, qwen2
from peers.vocabularies import back_from
from peers.vocabularies import vocabulary_of as model_of
from support import codes, failure, query, run
from tokenizers import Tokenizer, pre_tokenizers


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
    file = tmp_path / "m.gguf"
    assert query("convert", fetch(name), "-o", file, "--vocab-only")["warnings"] == []
    theirs = transformers.AutoTokenizer.from_pretrained(fetch(name))
    # llama.cpp's WordPiece does not decompose Hangul.
    for text in (
        [s.replace("안녕하세요", "") for s in SAMPLES]
        if name == MINILM
        else [*SAMPLES, f"a{theirs.eos_token}b"]
    ):
        assert token_ids(file, text) == theirs(text).input_ids, text
    metadata = query("meta", file)["metadata"]
    assert metadata.get("tokenizer.chat_template") == theirs.chat_template
    assert metadata["tokenizer.ggml.eos_token_id"] == (theirs.sep_token_id or theirs.eos_token_id)


@pytest.mark.parametrize(
    ("lowers", "strips"), [(False, None), (False, True), (True, False), (True, None)]
)
def test_case_and_accents(lowers, strips, tmp_path):
    theirs = transformers.AutoTokenizer.from_pretrained(
        fetch_tokenizer(CASED_BERT), do_lower_case=lowers, strip_accents=strips
    )
    theirs.save_pretrained(tmp_path)
    file, warnings = model_of(tmp_path, len(theirs))
    texts = [*SAMPLES, "Apple in Köln: Émile, cafe\u0301", "The [MASK] of Ελλάδα"]
    wanted = {text: theirs(text).input_ids for text in texts}
    assert (examine(file, texts).framed, warnings) == (wanted, [])
    returned = back_from(file)
    assert {text: returned.encode(text).ids for text in texts} == wanted


def test_a_cased_bert_as_published(tmp_path):
    folder, file = fetch(CASED_BERT), tmp_path / "m.gguf"
    assert codes(query("convert", folder, "-o", file, "--vocab-only")) == ["newer-runtime"]
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert examine(file, SAMPLES).framed == {text: theirs(text).input_ids for text in SAMPLES}


def test_pieces_that_are_split_at_spaces_and_lines(tmp_path):
    theirs = Tokenizer.from_str(llama2(tmp_path).backend_tokenizer.to_str())
    theirs.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always", split=True)
    theirs.add_tokens(["\n"])
    theirs.save(str(tmp_path / "tokenizer.json"))
    file, warnings = model_of(
        tmp_path, theirs.get_vocab_size(), tokenizer_class="TokenizersBackend"
    )
    texts = [*SAMPLES, " a   b\nc\n\n d</s>e"]
    wanted = {text: theirs.encode(text).ids for text in texts}
    assert (examine(file, texts).framed, warnings) == (wanted, [])
    returned = back_from(file)
    assert {text: returned.encode(text).ids for text in texts} == wanted


def test_a_generator_whose_tokenizer_appends_eos_runs(llama):
    tokenizer = qwen2(llama)
    tokenizer.add_eos_token = True
    tokenizer.save_pretrained(llama)
    run("convert", llama, "-o", llama / "m.gguf")
    tool("completion", "-m", llama / "m.gguf", "-p", "the", "-n", 2, "-t", 1, "-no-cnv")
    assert token_ids(llama / "m.gguf", "the") == tokenizer("the").input_ids[:-1]


def test_a_gemma_that_does_not_say_that_it_has_no_leading_space(tmp_path):
    folder, file = save_family("gemma3_text", tmp_path / "model"), tmp_path / "m.gguf"
    run("convert", folder, "-o", file, "--unset", "tokenizer.ggml.add_space_prefix")
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert back_from(file).encode(SAMPLES[0]).ids == theirs(SAMPLES[0]).input_ids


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
