"""A GGUF as a folder for transformers. tests/peers has transformers load the result."""

import base64
import json
import shutil

import gguf
import numpy as np
import pytest
from packing import finish_gguf
from safetensors.numpy import load_file
from support import ROOT, failure, floats, query, run, said

MODELS = ROOT / "tests" / "models"
BACK = ["--target", "transformers"]
NORMAL, UNKNOWN, CONTROL, USER, UNUSED, BYTE = range(1, 7)


@pytest.fixture
def ours(tmp_path):
    run("convert", MODELS / "llama", "-o", tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


def read(path):
    return json.loads(path.read_bytes())


def keys_of(file):
    fields = gguf.GGUFReader(file).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF")}


def rewrite(source, changes, layers=1, without="tokenizer."):
    """A copy by gguf-py, with other keys in place of some, and its layer repeated."""
    path = source.with_name("edited.gguf")
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF", "general.architecture", without)) and key not in changes:
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in changes.items():
        if isinstance(value, bytes):
            writer.add_array(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        for name in {tensor.name.replace("blk.0.", f"blk.{i}.") for i in range(layers)}:
            writer.add_tensor(name, tensor.data)
    finish_gguf(writer)
    return path


def with_tokenizer(source, kind, tokens, **keys):
    """Each token is its text, its type and its score."""
    columns = zip(["tokens", "token_type", "scores"], zip(*tokens, strict=True), strict=False)
    keys = {"model": kind} | {name: list(column) for name, column in columns} | keys
    return rewrite(source, {f"tokenizer.ggml.{name}": value for name, value in keys.items()})


def back(source, *args):
    """The folder, and the warnings, each after its code."""
    folder = source.parent / "back"
    report = query("convert", source, "-o", folder, "--force", *BACK, *args)
    warnings = [each for each in report["diagnostics"] if each["level"] == "warning"]
    return folder, "\n".join(f"{each['code']}: {each['message']}" for each in warnings)


def refusal(source, *args, status=3):
    message = failure("convert", source, "-o", source.parent / "back", *BACK, *args, status=status)
    assert not (source.parent / "back").exists()
    return message


def test_tensors_and_settings_come_back(ours):
    folder, warnings = back(ours)
    assert not warnings
    original, returned = (load_file(f / "model.safetensors") for f in [MODELS / "llama", folder])
    assert set(original) == set(returned)
    for name, values in original.items():
        np.testing.assert_array_equal(returned[name], values)
    config, given = read(folder / "config.json"), read(MODELS / "llama/config.json")
    assert {key: config[key] for key in given if key != "rope_scaling"} == {
        key: value for key, value in given.items() if key != "rope_scaling"
    }
    assert (config["bos_token_id"], config["eos_token_id"], config["pad_token_id"]) == (0, 1, None)
    assert query("meta", folder)["metadata"] == {"format": "pt"} | {
        key: keys_of(ours)[key] for key in ["general.name", "general.size_label"]
    }


@pytest.mark.parametrize("kind", ["llama", "metaspace", "sentencepiece", "wordpiece", "unigram"])
def test_there_and_back_and_there_again(kind, tmp_path):
    first, second = tmp_path / "first.gguf", tmp_path / "second.gguf"
    run("convert", MODELS / "llama", "-o", first, "--vocab-dir", MODELS / kind)
    folder, _ = back(first)
    run("convert", folder, "-o", second)
    before, after = keys_of(first), keys_of(second)
    # tokenizer.json keeps only the order of the scores, and calls the unknown token special.
    for keys in before, after:
        del keys["general.name"]
        keys.pop("tokenizer.ggml.scores", None)
        keys["tokenizer.ggml.token_type"] = [
            CONTROL if kind == UNKNOWN else kind for kind in keys["tokenizer.ggml.token_type"]
        ]
    # What llama.cpp assumed of the first, the second states.
    assumed = {"metaspace": {"bos": 1, "eos": 2}, "wordpiece": {"padding": 0}}.get(kind, {})
    assert after == before | {f"tokenizer.ggml.{end}_token_id": i for end, i in assumed.items()}
    assert query("diff", first, second, "--tolerance=1e-6")["equal"]


def test_merges_are_in_the_order_of_the_scores(ours):
    tokens = [("<unk>", UNKNOWN, 0.0), ("<s>", CONTROL, 0.0), ("</s>", CONTROL, 0.0)]
    tokens += [(letter, NORMAL, -9.0) for letter in ["a", "b", "c", "▁", "<", "s>"]]
    tokens += [("abc", NORMAL, -3.0), ("ab", NORMAL, -2.0), ("bc", NORMAL, -1.0)]
    tokens += [("  ", USER, -1000.0), ("   ", USER, -1000.0), ("a b", USER, -1000.0)]
    tokens += [("[PAD15]", UNUSED, 0.0)]
    folder, warnings = back(with_tokenizer(ours, "llama", tokens))
    assert not warnings
    definition = read(folder / "tokenizer.json")
    merges = [" ".join(pair) for pair in definition["model"]["merges"]]
    assert merges == ["▁▁ ▁", "▁ ▁▁", "▁ ▁", "b c", "a b", "a bc", "ab c"]
    assert list(definition["model"]["vocab"])[12:] == ["▁▁", "▁▁▁", "a b"]
    assert [(t["id"], t["special"]) for t in definition["added_tokens"]] == [
        *[(i, True) for i in range(3)],
        *[(i, False) for i in range(12, 15)],
    ]
    # With no keys for them, llama.cpp's assumptions hold.
    assert definition["pre_tokenizer"]["prepend_scheme"] == "first"
    assert definition["post_processor"]["single"][0]["SpecialToken"]["id"] == "<s>"
    assert read(folder / "tokenizer_config.json")["eos_token"] == "</s>"


@pytest.mark.parametrize("size", [3, 4, 5])
def test_unigram(ours, size):
    tokens = [("<s>", CONTROL, 0.0), ("</s>", CONTROL, 0.0), ("<unk>", UNKNOWN, 0.0)]
    table = bytes(range(256 - size, 256))
    source = with_tokenizer(
        ours,
        "t5",
        [*tokens, ("▁a", NORMAL, -0.1)],
        precompiled_charsmap=table,
        remove_extra_whitespaces=True,
        add_space_prefix=True,
        add_bos_token=True,
        bos_token_id=0,
        seperator_token_id=1,
    )
    definition = read(back(source)[0] / "tokenizer.json")
    assert definition["normalizer"]["precompiled_charsmap"] == base64.b64encode(table).decode()
    assert definition["model"]["vocab"][3] == ["▁a", float(np.float32(-0.1))]
    assert definition["model"]["unk_id"] == 2
    slots = [next(iter(slot.values()))["id"] for slot in definition["post_processor"]["pair"]]
    assert slots == ["<s>", "A", "</s>", "</s>", "B", "</s>"]


@pytest.mark.parametrize(
    ("word", "says_lowers", "lowers", "warns"),
    [("the", None, True, False), ("The", None, False, True), ("The", False, False, False)],
)
def test_word_pieces_and_their_case(ours, word, says_lowers, lowers, warns):
    tokens = [("[CLS]", CONTROL), ("[SEP]", CONTROL), ("[unused0]", NORMAL), ("ing", NORMAL)]
    keys = {"cls_token_id": 0, "seperator_token_id": 1, "normalizer.lowercase": says_lowers}
    folder, warnings = back(with_tokenizer(ours, "bert", [*tokens, (f"▁{word}", NORMAL)], **keys))
    definition = read(folder / "tokenizer.json")
    assert list(definition["model"]["vocab"])[2:] == ["[unused0]", "##ing", word]
    assert (definition["normalizer"]["lowercase"], "keeps case" in warnings) == (lowers, warns)
    assert read(folder / "tokenizer_config.json")["cls_token"] == "[CLS]"


BYTE_LEVEL = [
    ("a", NORMAL),
    ("b", NORMAL),
    ("ab", NORMAL),
    ("<s>", NORMAL),
    ("<|im_end|>", CONTROL),
]


def byte_level(source, tokens=BYTE_LEVEL, **keys):
    return with_tokenizer(source, "gpt2", tokens, **{"pre": "gpt-2", "merges": ["a b"]} | keys)


@pytest.mark.parametrize(
    ("name", "normaliser", "ignores_merges", "slots"),
    [
        ("gpt-2", None, False, 1),
        ("llama-bpe", None, True, 2),
        ("llama3", None, True, 2),
        ("deepseek-r1-qwen", {"type": "NFC"}, False, 1),
    ],
)
def test_what_a_pre_tokenizer_implies(ours, name, normaliser, ignores_merges, slots):
    definition = read(back(byte_level(ours, pre=name, bos_token_id=3))[0] / "tokenizer.json")
    assert definition.get("normalizer") == normaliser
    assert definition["model"]["ignore_merges"] == ignores_merges
    assert len(definition["post_processor"]["single"]) == slots


def test_ordinary_text_is_not_made_a_special_token(ours):
    folder, _ = back(byte_level(ours, bos_token_id=3, padding_token_id=0))
    settings = read(folder / "tokenizer_config.json")
    assert (settings["bos_token"], settings["pad_token"]) == ("<s>", None)
    assert read(folder / "config.json")["pad_token_id"] == 0


def test_templates_stop_tokens_and_sampling(ours):
    changes = {
        "tokenizer.chat_template": "{{ x }}<|im_end|>\r\n",
        "tokenizer.chat_template.../odd": "{{ y }}",
        "general.sampling.temp": "0.7",
        "general.sampling.top_k": "-1",
        "general.sampling.penalty_repeat": "1.1",
        "general.sampling.mirostat": "2",
    }
    source = byte_level(ours, eos_token_id=3, eot_token_id=3, eom_token_id=2)
    folder, warnings = back(source, *(f"--set={key}={text}" for key, text in changes.items()))
    assert read(folder / "tokenizer_config.json")["chat_template"] == [
        {"name": "default", "template": "{{ x }}<|im_end|>\r\n"},
        {"name": "../odd", "template": "{{ y }}"},
    ]
    ids = {"bos_token_id": None, "pad_token_id": None}
    assert read(folder / "generation_config.json") == ids | {
        "eos_token_id": [3, 2, 4],
        "do_sample": True,
        "temperature": 0.7,
        "top_k": 0,
        "repetition_penalty": 1.1,
    }
    assert "general.sampling.mirostat" in warnings
    back(source, "--set=general.sampling.temp=0", "--set=general.sampling.top_p=0.5")
    assert read(folder / "generation_config.json") == ids | {"eos_token_id": [3, 2]}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"merges": ["a b", "b a", "ab"]}, "left out 2 merges"),
        ({"eos_token_id": 5}, "tokenizer.ggml.eos_token_id of"),
        ({"novel": 1}, "tokenizer.ggml.novel, which the tokenizer for transformers does not get"),
        ({"model": "no_vocab"}, "has no tokenizer"),
        ({"tokens": [*BYTE_LEVEL, ("a", NORMAL), ("", CONTROL)]}, "2 tokens of"),
    ],
)
def test_flaws_of_a_tokenizer_are_told(ours, keys, words):
    assert words in back(byte_level(ours, **keys))[1]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pre": "novel"}, "unknown pre-tokenizer 'novel'"),
        ({"pre": None}, "does not say how its tokenizer splits"),
        ({"model": "rwkv"}, "unknown kind 'rwkv'"),
        ({"merges": None}, "no usable tokenizer.ggml.merges"),
        ({"token_type": [1]}, "no usable tokenizer.ggml.token_type"),
        ({"token_type": list("abcde")}, "no usable tokenizer.ggml.token_type"),
        ({"tokens": [(1, NORMAL)]}, "no usable tokenizer.ggml.tokens"),
        ({"model": "t5", "scores": [float("nan")] * 5}, "no usable tokenizer.ggml.scores"),
        ({"model": "t5", "precompiled_charsmap": "x"}, "no usable tokenizer.ggml.precompiled"),
        ({"model": "llama", "merges": None, "tokens": [("a" * 513, NORMAL, 0.0)]}, "512 bytes"),
        ({"tokens": [(f"t{i}", NORMAL) for i in range(33)]}, "33 tokens, and embeddings for 32"),
    ],
)
def test_a_tokenizer_that_cannot_be_rebuilt_can_be_copied(ours, keys, words):
    source = byte_level(ours, eos_token_id=1, **keys)
    message = refusal(source)
    assert words in message and "--vocab-dir" in message
    folder, _ = back(source, "--vocab-dir", MODELS / "llama")
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        assert (folder / name).read_bytes() == (MODELS / "llama" / name).read_bytes()
    assert read(folder / "generation_config.json")["eos_token_id"] == 1


def test_changes_are_to_the_keys_that_are_read(ours):
    folder, _ = back(
        byte_level(ours, pre=None),
        "--set=tokenizer.ggml.pre=smollm",
        "--set=llama.context_length=99",
    )
    assert "Digits" in (folder / "tokenizer.json").read_text(encoding="utf-8")
    assert read(folder / "config.json")["max_position_embeddings"] == 99


def test_yarn_keys_that_llama_cpp_does_not_read(ours):
    keys = {"type": "yarn", "factor": 4.0, "yarn_beta_fast": 16.0, "yarn_attn_factor": 0.9}
    source = rewrite(ours, {f"llama.rope.scaling.{key}": value for key, value in keys.items()})
    folder, warnings = back(source, "--drop=rope_freqs.weight")
    assert warnings.startswith("unknown-setting") and "yarn_attn_factor" in warnings
    assert read(folder / "config.json")["rope_scaling"] == {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 64,
        "beta_fast": 16.0,
    }


def test_keys_that_have_no_place_are_told(ours):
    warnings = back(ours, "--set=llama.novel=1", "--set=other.novel=1")[1]
    assert "llama.novel" in warnings and "other.novel" in warnings


@pytest.mark.parametrize(
    ("quant", "args", "dtype", "matrix", "vector"),
    [
        ("f32", [], "float32", "F32", "F32"),
        ("bf16", [], "bfloat16", "BF16", "F32"),
        ("q8_0", [], "float32", "F32", "F32"),
        ("q4_0", ["--dtype=bf16"], "bfloat16", "BF16", "BF16"),
    ],
)
def test_dtypes(tmp_path, quant, args, dtype, matrix, vector):
    source = tmp_path / "m.gguf"
    run("convert", MODELS / "llama", "-o", source, "--quant", quant)
    folder, warnings = back(source, *args)
    dtypes = {tensor["name"]: tensor["dtype"] for tensor in query("ls", folder)["tensors"]}
    assert not warnings and read(folder / "config.json")["dtype"] == dtype
    name = "model.layers.0.self_attn.q_proj.weight"
    assert (dtypes[name], dtypes["model.norm.weight"]) == (matrix, vector)
    decoded = floats(source, "blk.0.attn_q.weight").reshape(4, 4, 2, 32).swapaxes(1, 2).ravel()
    np.testing.assert_allclose(floats(folder, name), decoded, rtol=2**-8 if args else 0)


@pytest.mark.parametrize(
    ("number", "mode"), [(1, "mean_tokens"), (2, "cls_token"), (3, "lasttoken")]
)
def test_pooling(ours, number, mode):
    folder, _ = back(ours, f"--set=llama.pooling_type={number}")
    path = read(folder / "modules.json")[1]["path"]
    pooling = read(folder / path / "config.json")
    assert {key: value for key, value in pooling.items() if value} == {
        "word_embedding_dimension": 32,
        f"pooling_mode_{mode}": True,
    }
    back(ours)
    assert not (folder / "modules.json").exists()
    assert "metadata-left-out" in back(ours, "--set=llama.pooling_type=4")[1]


def test_the_first_layers_in_shards(ours):
    source = rewrite(ours, {"llama.block_count": 3}, layers=3, without="llama.block_count")
    assert "--layers 0-N" in refusal(source, "--layers=1-2", status=2)
    folder, _ = back(source, "--layers=0-1", "--max-shard-size=8kB")
    assert read(folder / "config.json")["num_hidden_layers"] == 2
    files = read(folder / "model.safetensors.index.json")["weight_map"]
    assert len(set(files.values())) > 1 and len(files) == 2 + 2 * 9


def test_a_dry_run_and_an_output_that_is_in_the_way(ours, tmp_path):
    job = ["convert", ours, "-o", tmp_path, *BACK]
    planned = query(*job, "--dry-run")["files"]
    assert [path.name for path in tmp_path.iterdir()] == ["m.gguf"]
    assert query(*job)["files"] == planned
    assert "--force" in failure(*job, status=2)
    # transformers would prefer this to the GGUF's template.
    (tmp_path / "chat_template.jinja").write_text("old")
    assert len(query(*job, "--force")["removed"]) == 1 and ours.exists()


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--target=torch"], 2, "is transformers, mlx or compressed-tensors"),
        (["--container-only"], 2, "not both"),
        (["--dtype=f8_e4m3"], 2, "loads no model in F8_E4M3"),
        (["--quant=q8_0"], 2, "ends in .gguf"),
        (["--vocab-only"], 2, "ends in .gguf"),
        (["--context-length=9"], 2, "--set"),
        (["--vocab-dir", MODELS / "card"], 3, "there is no tokenizer in"),
        (["--set=general.architecture=novel"], 3, "novel"),
        (["--only=blk.*"], 3, "token_embd.weight"),
        (["--drop=*.attn_k.*"], 3, "blk.0.attn_k.weight"),
    ],
)
def test_refusals(ours, args, status, words):
    assert words in refusal(ours, *args, status=status)


def test_it_is_from_a_gguf_to_a_folder(ours, tmp_path):
    for name in ["x.safetensors", "x.gguf"]:
        assert "Name a folder" in failure("convert", ours, "-o", tmp_path / name, *BACK, status=2)
    source = shutil.copytree(MODELS / "llama", tmp_path / "llama")
    assert "is for a GGUF" in refusal(source, status=2)


def test_without_the_option_a_folder_says_whose_names_it_has(ours, tmp_path):
    result = query("convert", ours, "-o", tmp_path / "plain")
    assert "--target transformers" in said(result, "foreign-names")
    kept = tmp_path / "kept.gguf"
    run("convert", MODELS / "llama", "-o", kept, "--container-only")
    assert not query("convert", kept, "-o", tmp_path / "own")["warnings"]
