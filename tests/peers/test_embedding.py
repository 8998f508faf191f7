"""Embedders, rerankers and T5 in llama.cpp, against sentence-transformers and transformers."""

import contextlib
import json
import time

import numpy as np
import pytest
import requests
import servers
import torch
import transformers
from peers import hub
from peers.families import TOKENS, TOLERANCE, distance, outputs_of, save_family
from peers.libllama import examine
from peers.llama_cpp import NEWEST, tool
from peers.tiny import SAMPLES, TEXT, edit_json
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer import modules
from support import codes, failure, query, refusal, run

TEXTS = [*SAMPLES, TEXT[:1500], " leading  and trailing ", "ﬁve ① ＷＩＤＥ\tand\nmore"]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin has 3.5 million inhabitants.",
    "Berlin is known for museums.",
    "猫が好きです。",
]


def convert(folder, output, *warnings):
    """It gets warnings with just those codes."""
    allowed = [f"--allow={code}" for code in warnings if code == "other-answers"]
    result = query("convert", folder, "-o", output, "--quant=f32", *allowed)
    assert codes(result, "warning") == [*warnings], result["warnings"]
    return output


def back(file):
    run("convert", file, "-o", file.with_name("back"), "--target=transformers")
    return str(file.with_name("back"))


@contextlib.contextmanager
def served(file, *options):
    port = servers.free_port()
    command = [NEWEST.programs / "llama-server", "-m", file, "-c", "512", "-t", "1", *options]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with (
        servers.running(command, port, cwd=file.parent, env=servers.environment(file.parent)),
        requests.Session() as session,
    ):
        session.trust_env = False
        deadline = time.monotonic() + 120
        while not session.get(f"{url}/health", timeout=60).ok:
            assert time.monotonic() < deadline, "the model did not load"
            time.sleep(0.05)
        yield lambda path, **body: session.post(url + path, json=body, timeout=600).json()


def reranked(file):
    with served(file, "--reranking") as post:
        results = post("/rerank", query=QUERY, documents=DOCUMENTS)["results"]
    return np.array([r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])])


def predicted(folder):
    pairs = [(QUERY, document) for document in DOCUMENTS]
    return CrossEncoder(str(folder), device="cpu").predict(pairs, activation_fn=torch.nn.Identity())


@pytest.mark.parametrize(
    "name",
    [hub.T5, hub.FLAN, hub.MODERNBERT, hub.MULTILINGUAL, hub.ROBERTA_RERANKER, hub.XLM_ROBERTA],
)
def test_real_tokenizers(name, tmp_path):
    folder, file = hub.fetch(name), tmp_path / "vocab.gguf"
    assert not query("convert", folder, "-o", file, "--vocab-only")["warnings"]
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [*TEXTS, f"one{theirs.pad_token} two {theirs.pad_token}three", "a <extra_id_3> b"]
    assert examine(file, texts).framed == {text: theirs(text).input_ids for text in texts}


@pytest.mark.parametrize("name", [hub.FLAN, hub.XLM_ROBERTA, hub.ROBERTA_RERANKER])
def test_real_tokenizers_from_their_older_files(name, tmp_path):
    (tmp_path / "old").mkdir()
    for file in hub.fetch(name).iterdir():
        if file.name != "tokenizer.json":
            (tmp_path / "old" / file.name).symlink_to(file)
    keys = []
    for folder in [hub.fetch(name), tmp_path / "old"]:
        job = ["convert", folder, "-o", tmp_path / "v.gguf", "--vocab-only", "--force"]
        assert not query(*job)["warnings"]
        found = query("meta", tmp_path / "v.gguf")["metadata"]
        keys.append({key: value for key, value in found.items() if key.startswith("tokenizer.")})
    assert [key for key in keys[0] | keys[1] if keys[0].get(key) != keys[1].get(key)] == []


@pytest.mark.parametrize("name", [hub.MULTILINGUAL, hub.XLM_ROBERTA, hub.MODERNBERT])
def test_real_embedders(name, tmp_path):
    """Where a folder names no pooling, sentence-transformers takes the mean."""
    file = convert(hub.fetch(name), tmp_path / "m.gguf")
    texts = [*SAMPLES[:3], TEXT[:400]]
    with served(file, "--embeddings", "--pooling", "mean") as post:
        got = np.array([row["embedding"] for row in post("/v1/embeddings", input=texts)["data"]])
    file.unlink()
    theirs = SentenceTransformer(str(hub.fetch(name)), device="cpu")
    assert distance(got, theirs.encode(texts, normalize_embeddings=True)) < TOLERANCE


@pytest.mark.parametrize("name", [hub.ROBERTA_RERANKER, hub.XLM_ROBERTA_RERANKER])
def test_real_cross_encoders(name, tmp_path):
    file, want = convert(hub.fetch(name), tmp_path / "m.gguf"), predicted(hub.fetch(name))
    assert distance(reranked(file), want) < TOLERANCE
    assert distance(predicted(back(file)), want) < 1e-5


def test_a_bert_cross_encoder_gets_one_token_type(tmp_path):
    folder = hub.fetch(hub.BERT_RERANKER)
    refusal("other-answers", "convert", folder, "-o", tmp_path / "m.gguf")
    file = convert(folder, tmp_path / "m.gguf", "other-answers")
    got, want = reranked(file), predicted(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    untyped = [outputs_of(model, tokenizer(QUERY, text).input_ids).item() for text in DOCUMENTS]
    assert distance(got, np.array(untyped)) < TOLERANCE < distance(got, want)
    assert distance(predicted(back(file)), want) < 1e-5


@pytest.mark.parametrize("name", [hub.FLAN, hub.T5])
def test_t5_gives_transformers_text(name, tmp_path):
    prompt = "translate English to German: The old house by the river is wonderful."

    def generated(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=40)
        return tokenizer.decode(ids[0], skip_special_tokens=True)

    file, want = convert(hub.fetch(name), tmp_path / "m.gguf"), generated(hub.fetch(name))
    options = ["-n", 40, "--temp", 0, "-t", 1, "-no-cnv", "--no-display-prompt"]
    got = tool("completion", "-m", file, "-p", prompt, *options).stdout.decode()
    assert "Haus" in want and got.replace("[end of text]", "").strip() == want
    assert generated(back(file)) == want


def test_t5_is_shortened_in_both_stacks(tmp_path):
    folder = save_family("t5+flan", tmp_path / "model")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    del model.encoder.block[1:], model.decoder.block[1:]
    for source in [folder, convert(folder, tmp_path / "whole.gguf")]:
        options = ["--layers=0", "--keep-rest", "--quant=f32", "--force"]
        run("convert", source, "-o", tmp_path / "m.gguf", *options)
        got = examine(tmp_path / "m.gguf", tokens=TOKENS).outputs
        assert distance(got, outputs_of(model)) < TOLERANCE


def save_embedder(name, folder, pooling, *more):
    save_family(name, folder)
    steps = [modules.Transformer(str(folder)), modules.Pooling(64, pooling), *more]
    embedder = SentenceTransformer(modules=[*steps, modules.Normalize()], device="cpu")
    embedder.save(str(folder), create_model_card=False)
    return embedder


def linear(inputs, outputs, bias=False):
    return modules.Dense(inputs, outputs, bias, torch.nn.Identity())


@pytest.mark.parametrize(
    ("name", "pooling", "widths"),
    [
        ("qwen3", "lasttoken", []),
        ("qwen3", "mean", [(64, 96)]),
        ("gemma3_text+embedding", "mean", [(64, 96), (96, 64)]),
        ("xlm-roberta", "cls", []),
        ("modernbert", "mean", []),
    ],
)
def test_modules(name, pooling, widths, tmp_path):
    folder, text = tmp_path / "model", TEXT[:150]
    embedder = save_embedder(name, folder, pooling, *(linear(*pair) for pair in widths))
    file, want = convert(folder, tmp_path / "m.gguf"), embedder.encode([text])
    got = examine(file, tokens=examine(file, [text]).framed[text], embeds=True).outputs
    assert distance(got / np.linalg.norm(got), want) < TOLERANCE
    assert query("diff", folder, file)["equal"]
    returned = SentenceTransformer(back(file), device="cpu")
    assert distance(returned.encode([text], normalize_embeddings=True), want) < 1e-5


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([linear(64, 64)], "needs two"),
        ([linear(64, 96), linear(96, 64, bias=True)], "no bias"),
        ([modules.Dense(64, 96, False), linear(96, 64)], "no activation"),
        ([linear(64, 96), linear(96, 32)], "3_Dense.linear.weight has the shape"),
        ([linear(64, 64)] * 3, "only two"),
    ],
)
def test_dense_modules_beyond_llama_cpp(steps, words, tmp_path):
    save_embedder("gemma3_text+embedding", tmp_path / "model", "mean", *steps)
    assert words in failure("convert", tmp_path / "model", "-o", tmp_path / "m.gguf")


@pytest.mark.parametrize(("tied", "no"), [(False, 77), (True, 77), (False, None)])
def test_a_reranker_that_answers_yes_or_no(tied, no, tmp_path):
    folder = save_family("qwen3", tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.config.tie_word_embeddings = tied
    model.tie_weights()
    model.save_pretrained(folder)
    (folder / "1_LogitScore").mkdir()
    LogitScore(55, no).save(str(folder / "1_LogitScore"))
    classes = {"": modules.Transformer, "1_LogitScore": LogitScore}
    listed = [{"path": p, "type": f"{c.__module__}.{c.__name__}"} for p, c in classes.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    convert(folder, tmp_path / "bare.gguf", "prompt-needed")

    task = "Judge whether the Document meets the requirements based on the Query and the Instruct"
    edit_json(folder / "tokenizer_config.json", chat_template=f"{task} provided.")
    file = convert(folder, tmp_path / "m.gguf")
    prompt = query("meta", file)["metadata"]["tokenizer.chat_template.rerank"]
    tokenizer, want = transformers.AutoTokenizer.from_pretrained(folder), []
    for document in DOCUMENTS:
        ids = tokenizer(prompt.format(query=QUERY, document=document)).input_ids
        logits = torch.tensor(outputs_of(model, ids))[None]
        want.append(LogitScore(55, no)({"causal_logits": logits})["scores"].sigmoid().item())
    assert distance(reranked(file), np.array(want)) < TOLERANCE
    returned = transformers.AutoModelForSequenceClassification.from_pretrained(back(file))
    assert torch.tensor(outputs_of(returned, ids)).softmax(1)[0, 0] == pytest.approx(want[-1], 1e-4)


@pytest.mark.parametrize("labels", [1, 3])
def test_a_qwen3_classifier_gives_probabilities(labels, tmp_path):
    folder, auto = save_family("qwen3", tmp_path / "model"), "AutoModelForSequenceClassification"
    model = getattr(transformers, auto).from_pretrained(folder, num_labels=labels)
    torch.nn.init.normal_(model.score.weight, std=0.2)
    model.save_pretrained(folder)
    file = convert(folder, tmp_path / "m.gguf", "prompt-needed")
    scores = torch.tensor(outputs_of(model))
    want = scores.sigmoid() if labels == 1 else scores.softmax(1)
    got = examine(file, tokens=TOKENS, embeds=True).outputs[:, :labels]
    assert distance(got, want.numpy()) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("modernbert+classifier", {"classifier_activation": "relu"}, "classifier_activation"),
        ("modernbert+classifier", {"classifier_bias": True}, "classifier_bias"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 3}, "runs no encoder without"),
        ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "rope_type"),
        ("bert+classifier", {"architectures": ["BertForTokenClassification"]}, "classifier."),
        ("roberta", {"num_attention_heads": 12}, "do not divide"),
        ("t5", {"dense_act_fn": "gelu"}, "only relu and gated-gelu"),
        ("t5", {"relative_attention_max_distance": 64}, "relative_attention_max_distance"),
        ("t5", {"num_layers": 1}, "more layers in its decoder"),
    ],
)
def test_settings_beyond_llama_cpp(name, changes, words, tmp_path):
    edit_json(save_family(name, tmp_path / "model") / "config.json", **changes)
    assert words in failure("convert", tmp_path / "model", "-o", tmp_path / "m.gguf")
