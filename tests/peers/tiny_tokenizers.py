"""Tokenizers of each kind, of about 600 tokens, trained and saved by their own libraries."""

import json

import transformers
from peers.tiny import SAMPLES, TEXT, sentencepiece_model
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.convert_slow_tokenizer import TikTokenConverter

CORPUS = [TEXT[:30_000], *SAMPLES * 10]


def from_pieces(kind, folder, pieces, **settings):
    (folder / "tokenizer.model").write_bytes(pieces)
    return kind.from_pretrained(folder, add_bos_token=True, **settings)


def retrained(blank, specials):
    """The tokens and merges that a class's own pipeline learns."""
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = blank.backend_tokenizer.pre_tokenizer
    model = json.loads(train_on_bytes(made).to_str())["model"]
    vocab = model["vocab"] | {text: len(model["vocab"]) + i for i, text in enumerate(specials)}
    return type(blank)(vocab=vocab, merges=[tuple(pair) for pair in model["merges"]])


def train_on_bytes(made):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator(CORPUS, trainer)
    return made


def llama2(folder):
    return from_pieces(transformers.LlamaTokenizer, folder, sentencepiece_model())


def gemma(folder):
    pieces = sentencepiece_model(
        add_dummy_prefix=False,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        eos_piece="<eos>",
        bos_piece="<bos>",
        user_defined_symbols="<mask>,<start_of_turn>,<end_of_turn>,<unused0>,<table>,"
        # transformers merges in this order, and SentencePiece takes the longest first.
        + ",".join("▁" * run for run in range(16, 1, -1)),
    )
    return from_pieces(transformers.GemmaTokenizer, folder, pieces)


def gemma4(folder):
    """Only a tokenizer.json, in which runs of spaces and markup are ordinary tokens."""
    model = json.loads(gemma(folder).backend_tokenizer.to_str())["model"]
    (folder / "tokenizer.model").unlink()
    words = [*model["vocab"], "<|turn>", "<turn|>"]
    return transformers.GemmaTokenizer(
        vocab={word: i for i, word in enumerate(words)},
        merges=[tuple(pair) for pair in model["merges"]],
        add_bos_token=True,
        extra_special_tokens=["<|turn>", "<turn|>"],
    )


def llama3(folder):
    made = Tokenizer(models.BPE(ignore_merges=True))
    split = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
    made.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    made.decoder = decoders.ByteLevel()
    bos, eos = "<|begin_of_text|>", "<|end_of_text|>"
    train_on_bytes(made).add_special_tokens([bos, eos, "<|eom_id|>", "<|eot_id|>"])
    frame = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, 600)])
    made.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return transformers.TokenizersBackend(tokenizer_object=made, bos_token=bos, eos_token=eos)


def glm(folder):
    """With the tokens that llama.cpp's converter looks for."""
    made = llama3(folder)
    specials = ["<|endoftext|>", "[gMASK]", "<|user|>", "<|observation|>"]
    made.add_special_tokens({"extra_special_tokens": specials})
    return made


def qwen2(folder):
    made = retrained(transformers.Qwen2Tokenizer(), ["<|endoftext|>"])
    made.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    return made


def qwen35(folder):
    made = retrained(transformers.Qwen3_5Tokenizer(), ["<|endoftext|>"])
    made.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    return made


def neox(folder):
    return retrained(transformers.GPTNeoXTokenizer(), ["<|endoftext|>", "<|padding|>"])


def cohere(folder):
    specials = ["<PAD>", "<UNK>", "<CLS>", "<SEP>", "<MASK_TOKEN>", "<BOS_TOKEN>"]
    made = retrained(transformers.CohereTokenizer(), [*specials, "<|END_OF_TURN_TOKEN|>"])
    made.add_bos_token = True
    return made


def gpt2(folder):
    return retrained(transformers.GPT2Tokenizer(), ["<|endoftext|>"])


def bert(folder):
    # The trainer of WordPiece breaks ties at random, so the pieces are those that BPE learns.
    blank = transformers.BertTokenizer().backend_tokenizer
    made = Tokenizer(models.BPE())
    made.normalizer, made.pre_tokenizer = blank.normalizer, blank.pre_tokenizer
    made.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=300, show_progress=False))
    pieces = sorted(made.get_vocab())
    words = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    words += [f"##{piece}" for piece in pieces]
    return transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})


# Each takes a folder, in which it leaves any file that transformers reads but does not save.
TOKENIZERS = {
    make.__name__: make
    for make in [llama2, gemma, gemma4, llama3, glm, qwen2, qwen35, neox, cohere, gpt2, bert]
}
