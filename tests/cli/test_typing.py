"""Options as people type them."""

import os
from pathlib import Path

import gguf
import pytest
import yaml
from support import IS_WINDOWS, ROOT, codes, failure, names, query, run, said, text, write_vectors

LLAMA = ROOT / "tests" / "models" / "llama"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(*args, source=LLAMA):
    run("convert", source, "-o", "m.gguf", "-f", *args)
    fields = gguf.GGUFReader("m.gguf").fields
    return {key: (field.types[-1].name, field.contents()) for key, field in fields.items()}


@pytest.mark.parametrize(("typed", "meant"), [("fp16", 1), ("FP32", 0), ("bfloat16", 32)])
def test_other_names_of_a_precision(typed, meant):
    assert converted("--quant", typed)["general.file_type"] == ("UINT32", meant)


@pytest.mark.parametrize("name", ["x.safetensor", "X.PT", "x.saftensors", "x.GGUFF", "-"])
def test_a_slip_makes_no_folder(name):
    assert ".gguf file" in failure("convert", LLAMA, "-o", name, status=2)
    assert not list(Path().iterdir())
    run("convert", LLAMA, "-o", f"{name}/")
    assert Path(name, "model.safetensors").exists()


def test_a_folder_with_a_suffix_is_remarked_on():
    assert codes(query("convert", LLAMA, "-o", "x.mlx")) == ["output-is-folder"]
    assert query("convert", LLAMA, "-o", "Llama-3.2-1B")["diagnostics"] == []


def test_well_known_keys_have_their_types():
    found = converted(
        "--set=general.name=2407",
        "--set=general.version=1.10",
        '--set=general.author="true"',
        "--set=llama.rope.scaling.factor=4",
        "--set=llama.attention.head_count_kv=[1, 2]",
        '--set=general.tags=["a"]',
        "--set=general.sampling.top_k=40",
        "--set=mine.context_length=long",
        "--allow=will-not-load",
    )
    want = {
        "general.name": ("STRING", "2407"),
        "general.version": ("STRING", "1.10"),
        "general.author": ("STRING", "true"),
        "llama.rope.scaling.factor": ("FLOAT32", 4),
        "llama.attention.head_count_kv": ("UINT32", [1, 2]),
        "general.tags": ("STRING", ["a"]),
        "general.sampling.top_k": ("INT32", 40),
        "mine.context_length": ("STRING", "long"),
    }
    assert {key: found[key] for key in want} == want


@pytest.mark.parametrize(
    "change",
    [
        "llama.rope.freq_base=1e60",
        "llama.rope.freq_base=0",
        "llama.rope.scaling.factor=NaN",
        "llama.context_length=0",
        "llama.expert_count=many",
        "tokenizer.ggml.eot_token_id=1000000",
        "tokenizer.ggml.add_sep_token=1",
        "general.tags=chat",
        "mine=1e60",
        "mine=[1e-60]",
    ],
)
def test_a_value_outside_its_range(change):
    message = failure("convert", LLAMA, "-o", "m.gguf", "--set", change, status=2)
    assert f"does not fit {change.split('=')[0]}, which" in message


def test_a_familys_key_has_its_type():
    found = converted("--set=llama.embedding_scale=12")
    assert found["llama.embedding_scale"] == ("FLOAT32", 12)


def test_a_bare_container_is_said_not_to_run():
    args = ["convert", LLAMA, "-o", "m.gguf", "-f", "--container-only"]
    assert codes(query(*args), "note") == ["container-only"]
    assert query(*args, "--set=general.architecture=mine")["diagnostics"] == []


def test_an_option_given_twice():
    result = query("convert", LLAMA, "-o", "a.gguf", "--output=b.gguf")
    assert codes(result) == ["idle-option"] and os.listdir() == ["b.gguf"]
    twice = ["--context=1", "--context=2", "--node=a=1GB", "--node=b=1GB"]
    assert codes(query("plan", LLAMA, *twice)).count("idle-option") == 1


@pytest.mark.parametrize(("typed", "meant"), [("8k", 8192), ("128K", 131072), ("1M", 1048576)])
def test_tokens_by_the_thousand(typed, meant):
    plans = [query("plan", LLAMA, "--node=a=1TB", f"--context={n}") for n in (typed, meant)]
    assert plans[0] == plans[1]
    assert converted("--context-length", typed)["llama.context_length"] == ("UINT32", meant)


def test_the_least_number_of_tokens_counts_the_suffix():
    assert query("eval", LLAMA, "--tokens=1k") == query("eval", LLAMA, "--tokens=1024")


@pytest.mark.parametrize("typed", ["k", "8kb", "-1", "0k", "4096M", "9" * 30])
def test_what_is_no_number_of_tokens(typed):
    assert "8k" in failure("convert", LLAMA, "-o", "m.gguf", "--context-length", typed, status=2)


@pytest.mark.skipif(IS_WINDOWS, reason="Wine sets the home folder itself")
@pytest.mark.parametrize("command", ["convert", "refs", "report"])
def test_a_tilde_after_an_equals_sign(tmp_path, command):
    Path("home").mkdir()
    run(command, LLAMA, "--output=~/x.gguf", env=os.environ | {"HOME": str(tmp_path / "home")})
    assert os.listdir() == ["home"] and os.listdir("home") == ["x.gguf"]
    homeless = os.environ | {"HOME": ""}
    assert "whole path" in failure(command, LLAMA, "--output=~/x.gguf", status=2, env=homeless)


def test_a_dash_is_not_standard_output():
    assert "'-'" in said(query("split", LLAMA, "--node=a=1GB", "-o", "-"), "idle-option")


def test_a_value_from_a_file():
    template = "{{ 'é' }}\n" * 1000
    Path("té.jinja").write_bytes(template.encode())
    key = "tokenizer.chat_template"
    assert converted(f"--set={key}=x", f"--set-file={key}=té.jinja")[key] == ("STRING", template)
    args = ["convert", LLAMA, "-o", "n.gguf", "--set-file"]
    assert "cannot read absent" in failure(*args, f"{key}=absent", status=4)


@pytest.mark.parametrize("character", ["\x7f", "\x85", "\x9b", "\u2028", "\uffff", "é", "😀"])
def test_any_name_of_a_node_survives_yaml(character):
    name = f"a {character} b"
    run("plan", LLAMA, f"--node={name}=1GB", "--topology=t.yml")
    assert yaml.safe_load(Path("t.yml").read_bytes())[name]["host"] == f"{name}:10128"


@pytest.mark.parametrize("character", "\x9b\u061c\u200f\u2028\u202e\u2066")
def test_no_name_turns_the_terminal_round(character):
    model = write_vectors(Path("m.safetensors"), {f"é{character}b": b"1"})
    shown = text("ls", model) + text("ls", model, "--json")
    shown += text("plan", LLAMA, f"--node=é{character}b=1GB")
    shown += failure("get", model, f"é{character}c")
    assert character not in shown and shown.count("é") >= 4
    assert names(model) == [f"é{character}b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('{"é": 1,\r\n}', "line 1, column 8: JSON does not allow a trailing comma"),
        ('{\n"a": [1, ]}', "line 2, column 8: JSON does not allow a trailing comma"),
        ('{\n  // why\n"a": 1}', "line 2, column 3: JSON does not allow a comment"),
        ("{'a': 1}", "line 1, column 2: JSON does not allow a single quote"),
        ("{" + '"a": 1,\n' * 20000 + '"b" 2}', "line 20001, column 5: expected ':'"),
        ('{\n"a": 1', "line 2, column 7, where it ends"),
    ],
    ids=["comma", "list", "comment", "quote", "long", "cut"],
)
def test_a_slip_in_json_is_found_by_line(config, said, encoding):
    write_vectors(Path("model.safetensors"), {"t": b"1"})
    Path("config.json").write_bytes(config.encode(encoding))
    assert f"config.json has bad JSON at {said}" in failure("convert", ".", "-o", "out")


@pytest.mark.parametrize("size", ["1MB", "20KiB", "20001B"])
def test_the_mark_in_a_name_stands_for_a_size(size):
    run("convert", LLAMA, "-o", "m-{quant}.gguf", f"--size={size}")
    assert os.listdir() == [f"m-{size}.gguf"]


@pytest.mark.parametrize("output", ["m-{quant}.gguf", "m-{quant}.safetensors", "{quant}"])
def test_a_mark_that_stands_for_nothing_is_a_mistake(output):
    assert "--quant" in failure("convert", LLAMA, "-o", output, status=2) and not os.listdir()


def test_a_part_of_a_gguf_is_said_to_be_one():
    command = ["convert", LLAMA.parent / "gguf/llama.gguf", "-o", "m.gguf", "-f"]
    for option in ["--drop=*.attn_q.*", "--rename=attn_q=query"]:
        assert "blk.0.attn_q.weight" in said(query(*command, option), "partial-output")
    assert codes(query(*command, "--layers=0", "--keep-rest")) == []
