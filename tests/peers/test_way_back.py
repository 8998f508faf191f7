"""transformers, on the folder that a GGUF comes back as, answers as it does on the original.

Each row of FAMILIES goes there and back, through our GGUF and that of llama.cpp's converter.
"""

import copy

import gguf
import pytest
import torch
import transformers
from packing import finish_gguf
from peers.converter import convert_as_llama_cpp_does
from peers.families import FAMILIES, TOKENS, TOLERANCE, distance, outputs_of, save_family
from peers.hub import GPT2, MINILM, SMOLLM, T5, fetch
from peers.libllama import examine
from peers.llama_cpp import tool
from peers.tiny import SAMPLES, TEXT, edit_json, random_model
from sentencepiece import sentencepiece_model_pb2
from support import run

TEXTS = [*SAMPLES, TEXT[:3000], "", " leading  and trailing ", "\n\nA\t\tB"]
REAL = {"real-" + name.split("/")[1]: name for name in [GPT2, SMOLLM, MINILM]}
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


def back(file, folder, *args):
    run("convert", file, "-o", folder, "--target", "transformers", *args)
    return folder


def there_and_back(source, folder, quant="f32"):
    run("convert", source, "-o", folder / "m.gguf", "--quant", quant)
    return back(folder / "m.gguf", folder / "back")


def auto_of(real_name):
    return (
        transformers.AutoModel if REAL[real_name] == MINILM else transformers.AutoModelForCausalLM
    )


def load(folder, auto=transformers.AutoModelForCausalLM, dtype="float32"):
    model, report = auto.from_pretrained(folder, output_loading_info=True, dtype=dtype)
    assert not report["unexpected_keys"] - {"embeddings.position_ids"}
    absent = ("pooler.", "model.vision_", "model.visual.")
    assert not [key for key in report["missing_keys"] if not key.startswith(absent)]
    return model


def assert_same_ids(returned, original):
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, [returned, original])
    added = [token for token in theirs.get_added_vocab() if token.strip("▁")]
    for text in [*TEXTS, "a".join(added), " and ".join(added)]:
        for framed in [True, False]:
            ids = theirs(text, add_special_tokens=framed).input_ids
            assert ours(text, add_special_tokens=framed).input_ids == ids, text[:80]
        assert ours.decode(ids) == theirs.decode(ids, clean_up_tokenization_spaces=False)
    if theirs.cls_token:
        assert ours(*SAMPLES[:2]) == theirs(*SAMPLES[:2])
    assert ours.get_vocab() == theirs.get_vocab()
    assert (ours.eos_token, ours.chat_template) == (theirs.eos_token, theirs.chat_template)


def assert_same_answers(returned, original, auto):
    got, want = (outputs_of(load(folder, auto)) for folder in [returned, original])
    assert distance(got, want) < 1e-5
    assert_same_ids(returned, original)


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name, row in FAMILIES.items() for kind in row.tokenizers]
)
def test_each_family(name, kind, tmp_path):
    original = save_family(name, tmp_path / "original", kind)
    assert_same_answers(there_and_back(original, tmp_path), original, FAMILIES[name].auto)


def llama3(factor, low, high, context):
    settings = {"rope_type": "llama3", "factor": factor, "low_freq_factor": low}
    settings |= {"high_freq_factor": high, "original_max_position_embeddings": context}
    return {"rope_scaling": settings}


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 3.0}
LONG = {"head_dim": 64, "rope_theta": 5e5, "max_position_embeddings": 131072}
VARIANTS = {
    "linear": ("llama", {"rope_scaling": LINEAR}),
    "yarn": ("qwen2", {"rope_scaling": YARN}),
    "yarn, sharper": ("qwen3", {"rope_scaling": YARN | {"attention_factor": 1.5}}),
    "yarn, mscale": ("llama", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    "llama 3.1": ("llama", LONG | llama3(8.0, 1.0, 4.0, 8192)),
    "llama 3.2": ("llama", LONG | llama3(32.0, 1.0, 4.0, 8192)),
    "llama 3, short": ("llama", llama3(8.0, 1.0, 4.0, 32)),
    "llama 3, wide blend": ("llama", {"head_dim": 64} | llama3(5.0, 0.5, 9.0, 100)),
    "llama 3, narrow blend": ("llama", llama3(16.0, 2.0, 2.5, 64)),
    "llama 3, no blend": ("llama", llama3(16.0, 1.0, 1.0, 64)),
    "llama 3, none slowed in full": ("llama", llama3(8.0, 0.01, 4.0, 200)),
    "llama 3, factor of one": ("llama", llama3(1.0, 1.0, 4.0, 32)),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "gemma, untied": ("gemma3_text", {"tie_word_embeddings": False}),
    "gemma, linear": ("gemma3_text", {"rope_scaling": LINEAR, "final_logit_softcapping": 2.0}),
    "gemma, no window": ("gemma3_text", {"layer_types": ["full_attention"] * 4}),
    "gpt2, untied": ("gpt2", {"tie_word_embeddings": False, "n_inner": 80}),
    "mistral, window": ("mistral", {"sliding_window": 8}),
    "mixtral, window": ("mixtral", {"sliding_window": 8}),
    "bidirectional": ("qwen3", {"is_causal": False}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_settings(name, tmp_path):
    family, changes = VARIANTS[name]
    original = save_family(family, tmp_path / "original")
    model = random_model(family, **copy.deepcopy(FAMILIES[family].settings | changes))
    model.save_pretrained(original)
    returned = load(there_and_back(original, tmp_path))
    assert distance(outputs_of(returned), outputs_of(model)) < 1e-5
    assert returned.config.tie_word_embeddings == model.config.tie_word_embeddings


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "gpt2"])
@pytest.mark.parametrize("quant", ["Q8_0", "Q4_K_M"])
def test_llama_quantizes_file_answers_as_in_llama_cpp(name, quant, tmp_path):
    wide, narrow = tmp_path / "wide.gguf", tmp_path / "narrow.gguf"
    run("convert", save_family(name, tmp_path / "original"), "-o", wide, "--quant=f32")
    tool("quantize", wide, narrow, quant, 1)
    got = outputs_of(load(back(narrow, tmp_path / "back")))
    # On blocks llama.cpp also rounds the activations, so it gets the values that it decodes itself.
    tool("quantize", "--allow-requantize", narrow, wide, "F32", 1)
    assert distance(got, examine(wide, tokens=TOKENS).outputs) < TOLERANCE


@pytest.mark.parametrize("name", REAL)
def test_real_models(name, tmp_path):
    original = fetch(REAL[name])
    assert_same_answers(there_and_back(original, tmp_path), original, auto_of(name))


@pytest.mark.parametrize(
    "name", [name for name, row in FAMILIES.items() if not isinstance(row.help_converter, str)]
)
def test_each_family_from_the_converter(name, tmp_path):
    row, original = FAMILIES[name], save_family(name, tmp_path / "original")
    folder = save_family(name, tmp_path / f"tiny-{name}")
    if row.help_converter:
        row.help_converter(folder)
    theirs = convert_as_llama_cpp_does(folder, tmp_path / "theirs.gguf")
    # It recognises only published tokenizers, which the next test has.
    options = ["--vocab-dir", original]
    if name == "gemma3_text+embedding":
        # It leaves out the period, and the usual one is longer than this model.
        options.append("--set=gemma-embedding.attention.sliding_window_pattern=3")
    returned = back(theirs, tmp_path / "back", *options)
    edit_json(returned / "config.json", **row.lost_by_converter)
    got, want = (outputs_of(load(folder, row.auto)) for folder in [returned, original])
    assert distance(got, want) < 1e-5


@pytest.mark.parametrize("name", REAL)
def test_real_models_from_the_converter(name, tmp_path):
    original = tmp_path / name
    original.symlink_to(fetch(REAL[name]))
    theirs = convert_as_llama_cpp_does(original, tmp_path / "theirs.gguf")
    assert_same_answers(back(theirs, tmp_path / "back"), original, auto_of(name))


def test_a_quantised_model_chats(tmp_path):
    returned = there_and_back(fetch(SMOLLM), tmp_path, "q4_k_m")
    model = load(returned, dtype="auto")
    tokenizer = transformers.AutoTokenizer.from_pretrained(returned)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=200)[0, prompt.input_ids.shape[1] :]
    assert model.dtype == torch.float32
    assert "Paris" in tokenizer.decode(answer) and answer[-1] == tokenizer.eos_token_id


@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
def test_bf16_with_f32_vectors_loads_as_it_was(name, tmp_path):
    original = save_family(name, tmp_path / "original")
    if name == "gemma3_text":
        # Any other stays in the norm of the queries, which is then rounded again.
        edit_json(original / "config.json", query_pre_attn_scalar=32)
    model = load(original, dtype="bfloat16")
    model.save_pretrained(original)
    returned = load(there_and_back(original, tmp_path, "bf16"), dtype="auto")
    assert {weight.dtype for weight in returned.parameters()} == {torch.bfloat16}
    assert distance(outputs_of(returned), outputs_of(model)) < 1e-5


def test_a_shorter_model_in_shards(tmp_path):
    original = save_family("qwen3", tmp_path / "original")
    run("convert", original, "-o", tmp_path / "m.gguf", "--quant=f32")
    returned = back(tmp_path / "m.gguf", tmp_path / "back", "--layers=0-1", "--max-shard-size=99kB")
    model = load(original)
    del model.model.layers[2:]
    assert distance(outputs_of(load(returned)), outputs_of(model)) < 1e-5


def test_sentence_vectors(tmp_path):
    from sentence_transformers import SentenceTransformer  # slow to import

    ours, theirs = (
        SentenceTransformer(str(folder), device="cpu").encode(SAMPLES, normalize_embeddings=True)
        for folder in [there_and_back(fetch(MINILM), tmp_path), fetch(MINILM)]
    )
    assert distance(ours, theirs) < 1e-5


def test_sampling_and_named_templates(tmp_path):
    original = save_family("llama", tmp_path / "original", "llama3")
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.01}
    sampling |= {"repetition_penalty": 1.05, "eos_token_id": [601, 603, 602]}
    edit_json(original / "generation_config.json", **sampling)
    templates = [{"name": name, "template": f"{name} {{{{ x }}}}"} for name in ["default", "rag"]]
    edit_json(original / "tokenizer_config.json", chat_template=templates)
    returned = there_and_back(original, tmp_path)
    assert_same_ids(returned, original)
    config = transformers.GenerationConfig.from_pretrained(returned)
    config.validate(strict=True)
    assert {key: getattr(config, key) for key in sampling} == sampling


def with_tokenizer(folder, rows, add_keys):
    """A GGUF of a small model with that many tokens, and a tokenizer that gguf-py writes."""
    config = transformers.LlamaConfig(
        vocab_size=rows,
        hidden_size=4,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    save_family("llama", folder / "original")
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "original")
    run("convert", folder / "original", "-o", folder / "plain.gguf")
    reader = gguf.GGUFReader(folder / "plain.gguf")
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama")
    for key, field in reader.fields.items():
        if key.startswith("llama."):
            writer.add_key_value(key, field.contents(), *field.types)
    add_keys(writer)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    finish_gguf(writer)
    return folder / "m.gguf"


def test_unigram_with_its_normaliser(tmp_path):
    proto = sentencepiece_model_pb2.ModelProto.FromString((fetch(T5) / "spiece.model").read_bytes())

    def add_keys(writer):
        writer.add_tokenizer_model("t5")
        writer.add_token_list([piece.piece for piece in proto.pieces])
        writer.add_token_scores([piece.score for piece in proto.pieces])
        writer.add_token_types([piece.type for piece in proto.pieces])
        writer.add_add_space_prefix(proto.normalizer_spec.add_dummy_prefix)
        writer.add_remove_extra_whitespaces(proto.normalizer_spec.remove_extra_whitespaces)
        writer.add_precompiled_charsmap(proto.normalizer_spec.precompiled_charsmap)

    returned = back(with_tokenizer(tmp_path, len(proto.pieces), add_keys), tmp_path / "back")
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, [returned, fetch(T5)])
    for text in [*TEXTS, "ﬁve ① ＷＩＤＥ", "one</s> two<pad>"]:
        assert ours(text).input_ids == theirs(text).input_ids, text


def test_cased_word_pieces(tmp_path):
    theirs = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    words = theirs.convert_ids_to_tokens(range(len(theirs)))

    def add_keys(writer):
        special = theirs.all_special_tokens
        writer.add_tokenizer_model("bert")
        writer.add_token_list(
            [w if w in special else w[2:] if w.startswith("##") else f"▁{w}" for w in words]
        )
        writer.add_token_types([3 if word in special else 1 for word in words])

    returned = back(with_tokenizer(tmp_path, len(words), add_keys), tmp_path / "back")
    ours = transformers.AutoTokenizer.from_pretrained(returned)
    for text in [*TEXTS, "The [MASK] of Köln"]:
        assert ours(text) == theirs(text), text
