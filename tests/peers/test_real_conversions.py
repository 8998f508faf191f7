"""Real models, converted, run in llama.cpp and transformers as they did before."""

import re

import numpy as np
import pytest
import torch
from peers.hub import GPT2, MINILM, SMOLLM, fetch
from peers.libllama import examine
from peers.llama_cpp import EXACT, token_ids, tool
from peers.tiny import SAMPLES, TEXT
from support import run
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(scope="module", params=[GPT2, SMOLLM])
def converted(request, tmp_path_factory):
    wide = tmp_path_factory.mktemp("real") / "f32.gguf"
    run("convert", fetch(request.param), "-o", wide, "--quant", "f32")
    return fetch(request.param), wide


def test_greedy_text(converted):
    source, wide = converted
    prompt = "The three laws of robotics are"
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokens = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=32, do_sample=False
    )
    # With its usual 16-bit cache, llama.cpp's own rounding can tip a close choice.
    greedy = ["--temp", 0, "-n", 32, "-no-cnv", "-c", 256, *EXACT]
    printed = tool("completion", "-m", wide, "-p", prompt, *greedy).stdout.decode()
    assert printed.strip() == tokenizer.decode(tokens[0]).strip()


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_perplexity(converted, mix, tmp_path):
    source, wide = converted
    ours, theirs, text = tmp_path / "ours.gguf", tmp_path / "theirs.gguf", tmp_path / "text"
    text.write_text(TEXT[:20_000])
    run("convert", source, "-o", ours, "--quant", mix, "--imatrix=none")
    tool("quantize", wide, theirs, mix, 2)
    logs = [
        tool("perplexity", "-m", file, "-f", text, "-c", 128, "--chunks", 4, "-t", 2)
        for file in (ours, theirs)
    ]
    found = [float(re.search(rb"PPL = ([\d.]+)", log.stderr + log.stdout)[1]) for log in logs]
    assert found[0] == pytest.approx(found[1], rel=0.01)


def test_embeddings(tmp_path):
    source, file = fetch(MINILM), tmp_path / "m.gguf"
    run("convert", source, "-o", file)
    prompt = AutoTokenizer.from_pretrained(source)(SAMPLES[0], return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(source)(**prompt).last_hidden_state
    want = torch.nn.functional.normalize(states.mean(1))
    got = examine(file, tokens=token_ids(file, SAMPLES[0]), embeds=True).outputs
    np.testing.assert_allclose(got / np.linalg.norm(got), want, atol=5e-4)


def test_transformers_loads_our_shards(tmp_path):
    run("convert", fetch(GPT2), "-o", tmp_path, "--dtype=bf16", "--max-shard-size=100MB")
    ours, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] and ours.dtype == torch.bfloat16
    theirs = AutoModelForCausalLM.from_pretrained(fetch(GPT2), dtype=torch.bfloat16)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert AutoTokenizer.from_pretrained(tmp_path)("Hello").input_ids == [15496]
