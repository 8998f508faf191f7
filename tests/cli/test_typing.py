"""Options as people type them."""

import os
from pathlib import Path

import gguf
import pytest
from support import IS_WINDOWS, ROOT, failure, query, run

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
    assert "is a folder" in query("convert", LLAMA, "-o", "x.mlx")["warnings"][0]
    assert query("convert", LLAMA, "-o", "Llama-3.2-1B")["warnings"] == []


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


def test_a_bare_container_is_said_not_to_run():
    args = ["convert", LLAMA, "-o", "m.gguf", "-f", "--container-only"]
    assert "will not run it" in query(*args)["warnings"][0]
    assert query(*args, "--set=general.architecture=mine")["warnings"] == []


def test_an_option_given_twice():
    said = run("convert", LLAMA, "-o", "a.gguf", "--output=b.gguf").stderr.decode()
    assert said.count("'a.gguf' gives way to 'b.gguf'") == 1 and os.listdir() == ["b.gguf"]
    twice = ["--context=1", "--context=2", "--node=a=1GB", "--node=b=1GB"]
    assert run("plan", LLAMA, *twice).stderr.count(b"gives way") == 1
