"""RoBERTa, XLM-RoBERTa, ModernBERT, EmbeddingGemma and T5, and the encoders' classifiers."""

import json
from dataclasses import replace

import numpy as np
import torch
import transformers
from peers.families import classic
from peers.families.row import (
    PLAIN,
    ROWS,
    Family,
    is_a_multiple,
    items_differ_by,
    only_ours,
    only_theirs,
)
from peers.tiny import edit_json, sentencepiece_model
from peers.tiny_tokenizers import TOKENIZERS, retrained, train_on_bytes
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

UNIGRAM = {"model_type": "unigram", "byte_fallback": False, "remove_extra_whitespaces": True}
UNIGRAM |= {"normalization_rule_name": "nmt_nfkc"}


def roberta(folder):
    made = retrained(transformers.GPT2Tokenizer(), []).backend_tokenizer
    model = json.loads(made.to_str())["model"]
    words = ["<s>", "<pad>", "</s>", "<unk>", *model["vocab"], "<mask>"]
    return transformers.RobertaTokenizer(
        vocab={word: i for i, word in enumerate(words)},
        merges=[tuple(pair) for pair in model["merges"]],
    )


def xlm_roberta(folder):
    (folder / "sentencepiece.bpe.model").write_bytes(sentencepiece_model(**UNIGRAM))
    return transformers.XLMRobertaTokenizer.from_pretrained(folder)


def t5(folder):
    pieces = sentencepiece_model(**UNIGRAM, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(pieces)
    return transformers.T5Tokenizer.from_pretrained(folder, extra_ids=4)


def modernbert(folder):
    made = Tokenizer(models.BPE())
    made.normalizer, made.decoder = normalizers.NFC(), decoders.ByteLevel()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    names = {f"{name}_token": f"[{name.upper()}]" for name in ["cls", "sep", "pad", "mask"]}
    train_on_bytes(made).add_special_tokens(list(names.values()))
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 600), ("[SEP]", 601)]
    )
    return transformers.TokenizersBackend(tokenizer_object=made, eos_token="[SEP]", **names)


TOKENIZERS |= {make.__name__: make for make in [roberta, xlm_roberta, t5, modernbert]}


def as_f16(ours, theirs):
    return np.array_equal(ours.astype("f2"), theirs)


def all_but(*ids):
    return lambda ours, theirs: np.array_equal(np.delete(ours, ids), np.delete(theirs, ids))


def lost_tokens(*ids):
    why = "It has fillers for the tokens that SentencePiece's file lacks."
    return [
        ("tokenizer.ggml.tokens", items_differ_by(lambda a, b: b.startswith("[PAD")), why),
        ("tokenizer.ggml.scores tokenizer.ggml.token_type", all_but(*ids), why),
    ]


SCORING = [
    ("*.pooling_type", only_ours(4), "It leaves the user to ask for scores."),
    ("cls.output.weight:form", as_f16, "As llama-quantize does, we leave a single row alone."),
]


def classifier(family, labels, **settings):
    return replace(
        family,
        settings=family.settings | {"id2label": dict(enumerate(labels))} | settings,
        explained=family.explained + SCORING,
        head=transformers.AutoModelForSequenceClassification,
    )


def without(folder, *keys, **changes):
    config = json.loads((folder / "config.json").read_bytes())
    kept = {key: value for key, value in config.items() if key not in keys}
    (folder / "config.json").write_text(json.dumps(kept | changes))


def publish_modernbert(folder):
    bases = {"global_rope_theta": 500.0, "local_rope_theta": 50.0, "layer_norm_eps": 1e-5}
    without(folder, "layer_types", "rope_parameters", global_attn_every_n_layers=2, **bases)


def publish_flan(folder):
    keys = ["scale_decoder_outputs", "dense_act_fn", "is_gated_act"]
    without(folder, *keys, tie_word_embeddings=False, n_positions=256)


def untie(model):
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))


def soften(model):
    """T5 does not scale its attention, which random weights would make all or nothing."""
    for name, weight in model.named_parameters():
        if name.endswith(".q.weight"):
            weight *= 0.3


BERT = PLAIN | {"layer_norm_eps": 0.01}
ROBERTA = Family(["roberta"], BERT | {"type_vocab_size": 1}, embeds=True)
XLM_ROBERTA = Family(
    ["xlm_roberta"], BERT | {"type_vocab_size": 1}, embeds=True, explained=lost_tokens(601)
)
MODERNBERT = Family(
    ["modernbert"],
    PLAIN
    | {"norm_eps": 0.01, "local_attention": 10, "global_attn_every_n_layers": 2}
    | {"global_rope_theta": 500.0, "local_rope_theta": 50.0, "vocab_size": ROWS}
    | {"cls_token_id": 600, "sep_token_id": 601},
    embeds=True,
    publish=publish_modernbert,
    help_converter=lambda folder: edit_json(folder / "config.json", layer_norm_eps=0.01),
    explained=[
        ("*.layer_norm_rms_epsilon *.rope.scaling.type", only_theirs, "They do nothing."),
        ("*.classifier.*", only_theirs, "We write them where there is a classifier."),
    ],
)
T5 = {"d_model": 64, "d_ff": 96, "d_kv": 32, "num_heads": 4, "num_layers": 2, "vocab_size": ROWS}
T5 |= {"layer_norm_epsilon": 0.01, "relative_attention_num_buckets": 16}
T5 |= {"decoder_start_token_id": 0}
T5_EXPLAINED = [
    ("*.attn_rel_b.weight:form", as_f16, "As llama-quantize does, we leave these alone."),
    ("t5*.attention.layer_norm_epsilon", only_theirs, "llama.cpp reads the other one."),
    ("dec.output_norm.weight", is_a_multiple, "It loses the scale before a tied head."),
    ("t5.output_norm_is_scaled", only_ours(), "This tells the way back of that."),
    *lost_tokens(600, 601, 602, 603),
]

FAMILIES = {
    "bert+classifier": replace(
        classifier(Family(["bert"], BERT, embeds=True), ["bad", "fair", "good"], type_vocab_size=1),
        help_converter="It leaves out the pooler, which the classifier comes after.",
    ),
    "roberta": ROBERTA,
    "roberta+classifier": classifier(ROBERTA, ["bad", "good"]),
    "xlm-roberta": XLM_ROBERTA,
    "xlm-roberta+classifier": classifier(XLM_ROBERTA, ["LABEL_0"]),
    "modernbert": MODERNBERT,
    "modernbert+classifier": classifier(MODERNBERT, ["bad", "good"], classifier_pooling="mean"),
    "gemma3_text+embedding": replace(
        classic.FAMILIES["gemma3_text"],
        settings=classic.FAMILIES["gemma3_text"].settings | {"use_bidirectional_attention": True},
        embeds=True,
        explained=[
            ("*.attention.causal", only_theirs, "llama.cpp knows that of the architecture.")
        ],
    ),
    "t5": Family(
        ["t5"], T5, head=transformers.AutoModelForSeq2SeqLM, stir=soften, explained=T5_EXPLAINED
    ),
    "t5+encoder": Family(
        ["t5"],
        T5 | {"num_layers": 3, "feed_forward_proj": "gated-gelu", "is_encoder_decoder": False},
        embeds=True,
        head=transformers.AutoModelForTextEncoding,
        stir=soften,
        explained=[*T5_EXPLAINED, ("*.causal", only_ours(False), "It leaves it to the caller.")],
    ),
    "t5+flan": Family(
        ["t5"],
        T5
        | {"num_layers": 3, "num_decoder_layers": 2, "feed_forward_proj": "gated-gelu"}
        | {"tie_word_embeddings": False},
        head=transformers.AutoModelForSeq2SeqLM,
        stir=lambda model: (soften(model), untie(model)),
        publish=publish_flan,
        explained=T5_EXPLAINED,
    ),
}
