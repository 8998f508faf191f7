"""A chat model, converted and quantised in one step, answers and stops in llama-server."""

import pytest
from peers.hub import SMOLLM, fetch
from peers.llama_cpp import serving
from support import run
from transformers import AutoTokenizer


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    file = tmp_path_factory.mktemp("served") / "m.gguf"
    assert b"warning" not in run("convert", fetch(SMOLLM), "-o", file, "--quant=Q4_K_M").stderr
    with serving("-m", file) as post:
        yield post


def test_it_answers_and_stops(post):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=200)
    answer = reply["choices"][0]
    assert answer["finish_reason"] == "stop" and reply["usage"]["completion_tokens"] < 100
    assert "Paris" in answer["message"]["content"] and "<|" not in answer["message"]["content"]


def test_its_prompt_is_that_of_transformers(post):
    turns = [("user", "Hello"), ("assistant", "Hi. 你好"), ("user", "Count to 123.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    prompt = post("/apply-template", messages=messages)["prompt"]
    theirs = AutoTokenizer.from_pretrained(fetch(SMOLLM))
    want = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert post("/tokenize", content=prompt, add_special=True)["tokens"] == want
