"""A chat model, converted and quantised in one step, answers and stops in llama-server."""

import time

import pytest
import requests
import servers
from peers.hub import SMOLLM, fetch
from peers.llama_cpp import NEWEST
from support import run
from transformers import AutoTokenizer


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("served"), servers.free_port()
    done = run("convert", fetch(SMOLLM), "-o", folder / "m.gguf", "--quant=Q4_K_M")
    assert b"warning" not in done.stderr
    command = [NEWEST.programs / "llama-server", "-m", "m.gguf", "-c", "512", "-t", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with (
        servers.running(command, port, cwd=folder, env=servers.environment(folder)),
        requests.Session() as session,
    ):
        session.trust_env = False
        deadline = time.monotonic() + 120
        while not session.get(f"{url}/health", timeout=60).ok:
            assert time.monotonic() < deadline, "the model did not load"
            time.sleep(0.05)
        yield lambda path, **body: session.post(url + path, json=body, timeout=600).json()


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
