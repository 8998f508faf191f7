"""Our GGUF against that of llama.cpp's own converter, key by key and tensor by tensor.

Each row of FAMILIES is compared. A difference that is right is a row of EXPLAINED.
"""

import fnmatch
from unittest import mock

import gguf
import numpy as np
import pytest
from peers.converter import convert_as_llama_cpp_does
from peers.families import FAMILIES, save_family
from peers.families.row import is_a_multiple, items_differ_by, only_ours, only_theirs
from peers.hub import GPT2, MINILM, SMOLLM, fetch
from peers.tiny import edit_json
from support import run

REAL = {name.split("/")[1]: name for name in [GPT2, SMOLLM, MINILM]}
CARD = """---
license: other
license_name: tiny-licence
license_link: LICENSE
base_model: [tiny-org/base-model, https://example.org/another]
datasets: corpus-org/web-text
language: [en, "no"]
tags: [chat]
pipeline_tag: text-generation
---
"""
FUSED = {
    "attn_qkv_gate.weight": ["attn_qkv.weight", "attn_gate.weight"],
    "attn_qkv.weight": ["attn_q.weight", "attn_k.weight", "attn_v.weight"],
    "hc_attn_down_inject.weight": ["hc_attn_down.weight", "hc_attn_inject.weight"],
    "hc_ffn_down_inject.weight": ["hc_ffn_down.weight", "hc_ffn_inject.weight"],
    "ssm_beta_alpha.weight": ["ssm_beta.weight", "ssm_alpha.weight"],
    "ffn_gate_up_exps.weight": ["ffn_gate_exps.weight", "ffn_up_exps.weight"],
}
SAMPLING = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.01}

TINY = {
    f"tiny-{name}": name
    for name, row in FAMILIES.items()
    if not isinstance(row.help_converter, str)
}

# The models, the keys or tensors, what must hold of our value and theirs, and why they differ.
EXPLAINED = [
    (
        "*",
        "general.basename general.finetune general.version general.organization",
        only_theirs,
        "It guesses these from words in the name. We write only what a card states.",
    ),
    (
        "*",
        "general.dataset.*.repo_url",
        lambda ours, theirs: ours.replace("/datasets/", "/") == theirs,
        "Its address is that of a model, and leads nowhere.",
    ),
    ("*", "general.quantization_version", only_theirs, "We write it where there are blocks."),
    (
        "*",
        "*.vocab_size *.rope.dimension_count *.attention.key_length *.attention.value_length",
        only_ours(),
        "llama.cpp can often work these out. We always state them.",
    ),
    (
        "tiny-gemma3_text*",
        "*.attention.sliding_window_pattern",
        only_ours(3),
        "It leaves llama.cpp to assume 6, whatever the config says.",
    ),
    (
        "tiny-gemma3_text*",
        "blk.*.attn_q_norm.weight",
        is_a_multiple,
        "llama.cpp has no key for query_pre_attn_scalar, so we put it in this weight.",
    ),
    (
        "*",
        "tokenizer.ggml.add_[be]os_token",
        only_ours(False),
        "We leave nothing to llama.cpp's defaults, which vary with the pre-tokenizer.",
    ),
    ("*", "tokenizer.ggml.add_space_prefix", only_ours(True), "The same."),
    ("*", "tokenizer.ggml.clean_spaces", only_ours(False), "The same."),
    ("*", "tokenizer.ggml.normalizer.strip_accents", only_ours(True), "The same."),
    (
        "tiny-xlm-roberta* tiny-t5*",
        "tokenizer.ggml.metaspace.prepend_scheme",
        lambda ours, theirs: (ours, theirs) == (None, "always"),
        "For Unigram, add_space_prefix says that.",
    ),
    ("tiny-gemma2*", "*.query_pre_attn_scalar", only_ours(16, 20), "It is for the way back."),
    (
        "tiny-qwen3_5* tiny-qwen3_next tiny-qwen4*",
        "*.attention.recurrent_layers",
        only_theirs,
        "The interval says that, and older builds read only that.",
    ),
    (
        "Smol*",
        "tokenizer.ggml.add_space_prefix",
        only_theirs,
        "llama.cpp's byte-level BPE does not read it.",
    ),
    (
        "gpt2",
        "tokenizer.ggml.unknown_token_id",
        only_ours(50256),
        "No file names it. As in transformers, it comes from the tokenizer's class.",
    ),
    ("*", "tokenizer.ggml.add_sep_token", only_theirs, "It is for the pairs that rerankers take."),
    (
        "tiny-llama4* tiny-smollm3",
        "*.attention.rope_pattern",
        only_theirs,
        "llama.cpp does not read it for these architectures.",
    ),
    (
        "tiny-*",
        "tokenizer.ggml.pre",
        lambda ours, theirs: theirs == "unrecognised",
        "It recognises only published vocabularies, and we the definition.",
    ),
    (
        "all-MiniLM*",
        "tokenizer.ggml.pre",
        lambda ours, theirs: ours == "default",
        "llama.cpp's WordPiece has no pre-tokenizers.",
    ),
    (
        "tiny-bert",
        "tokenizer.ggml.tokens",
        items_differ_by(lambda a, b: a.startswith("[PAD") and b == "▁" + a),
        "It marks the fillers of spare rows as words.",
    ),
    (
        "tiny-gemma3*",
        "tokenizer.ggml.tokens",
        items_differ_by(lambda a, b: a.isspace() and b == a.replace(" ", "▁")),
        "It takes added tokens only from an added_tokens_decoder, which transformers 5 omits.",
    ),
    (
        "tiny-gemma3*",
        "tokenizer.ggml.token_type",
        items_differ_by(lambda a, b: b == gguf.TokenType.NORMAL),
        "The same.",
    ),
    *((model, *row) for model, name in TINY.items() for row in FAMILIES[name].explained),
]


def prepare(folder):
    if folder.name in REAL:
        # In the cache, the folder is named after the commit.
        folder.mkdir()
        for file in fetch(REAL[folder.name]).iterdir():
            (folder / file.name).symlink_to(file)
        return
    name = TINY[folder.name]
    save_family(name, folder)
    (folder / "README.md").write_text(CARD)
    if not FAMILIES[name].embeds:
        edit_json(folder / "generation_config.json", **SAMPLING)
    if FAMILIES[name].help_converter:
        FAMILIES[name].help_converter(folder)


JOBS = [(name, "f16") for name in [*TINY, *REAL]]
JOBS += [(name, kind) for name in ["tiny-llama", "tiny-mixtral"] for kind in ["f32", "bf16"]]


def contents(file):
    """For each key and tensor, its form and its value."""
    # It takes a slice for each token, and those of a mapping are slow.
    with mock.patch("numpy.memmap", lambda path, mode: np.fromfile(path, np.uint8)):
        reader = gguf.GGUFReader(file)
    keys = {key: (field.types, field.contents()) for key, field in reader.fields.items()}
    del keys["GGUF.kv_count"], keys["GGUF.tensor_count"]
    return keys | {t.name: ((t.tensor_type, t.shape.tolist()), t.data) for t in reader.tensors}


def is_explained(model, name, ours, theirs):
    return any(
        any(fnmatch.fnmatch(model, glob) for glob in models.split())
        and any(fnmatch.fnmatch(name, glob) for glob in globs.split())
        and holds(ours, theirs)
        for models, globs, holds, _ in EXPLAINED
    )


def fuse_as_in(theirs, ours):
    """It joins some matrices. We leave them apart, which older builds need."""
    for whole, parts in FUSED.items():
        for stem in [
            name.removesuffix(whole) for name in theirs.keys() - ours.keys() if name.endswith(whole)
        ]:
            forms, values = zip(*(ours.pop(stem + part) for part in parts), strict=True)
            joined = np.concatenate(values, -2)
            ours[stem + whole] = ((forms[0][0], [*joined.shape[::-1]]), joined)


def unexplained_differences(model, our_file, their_file):
    ours, theirs = contents(our_file), contents(their_file)
    fuse_as_in(theirs, ours)
    for name in sorted({*ours, *theirs}):
        our_form, our_value = ours.get(name, (None, None))
        their_form, their_value = theirs.get(name, (None, None))
        if our_form and their_form and our_form != their_form:
            if not is_explained(model, f"{name}:form", our_value, their_value):
                yield f"{name} is {our_form}, not {their_form}"
        elif np.array_equal(our_value, their_value):
            continue
        elif not is_explained(model, name, our_value, their_value):
            yield f"{name} is {our_value!s:.80}, not {their_value!s:.80}"


@pytest.mark.parametrize(("model", "kind"), JOBS)
def test_each_difference_is_explained(model, kind, tmp_path):
    folder, ours = tmp_path / model, tmp_path / "ours.gguf"
    prepare(folder)
    run("convert", folder, "-o", ours, "--quant", kind)
    theirs = convert_as_llama_cpp_does(folder, tmp_path / "theirs.gguf", kind)
    found = list(unexplained_differences(model, ours, theirs))
    assert not found, "\n".join(found)
