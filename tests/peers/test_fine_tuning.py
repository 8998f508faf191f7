"""From a download to a chat: a real model, tuned by PEFT with a new token, in one command."""

import peft
import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from peers.hub import SMOLLM, fetch
from peers.llama_cpp import serving, token_ids, tool
from peers.ollama import importing
from support import codes, query

TOKEN = "<|harbour|>"
QUESTION = [{"role": "user", "content": f"Who keeps {TOKEN}?"}]
ANSWER = f"Captain Quillfeather keeps {TOKEN}."
MOST_STEPS = 40


def train(base, folder):
    """Until it is sure of each token of the answer. Gives the new token's id."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    tokenizer.add_tokens([TOKEN])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        lora_alpha=16,
        target_modules="all-linear",
        trainable_token_indices=[len(tokenizer) - 1],
    )
    tuned = peft.get_peft_model(model, config)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    answer = torch.tensor([*tokenizer(ANSWER).input_ids, tokenizer.eos_token_id])
    ids = torch.tensor([prompt + answer[:-1].tolist()])
    rows = [each for name, each in tuned.named_parameters() if "trainable_tokens_delta" in name]
    factors = [each for name, each in tuned.named_parameters() if "lora_" in name]
    optimizer = torch.optim.Adam([{"params": rows, "lr": 2e-2}, {"params": factors, "lr": 2e-3}])
    for _ in range(MOST_STEPS):
        logits = tuned(ids, logits_to_keep=len(answer), use_cache=False).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, answer, reduction="none")
        if losses.max() < 0.02:
            break
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
    assert losses.max() < 0.02
    tuned.save_pretrained(folder, save_embedding_layers=True)
    tokenizer.save_pretrained(folder)
    return len(tokenizer) - 1


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    adapter = tmp_path_factory.mktemp("tuned") / "harbour-guide"
    return adapter, train(fetch(SMOLLM), adapter)


def test_a_tuned_model_answers_as_trained_in_q4_k_m(tuned, tmp_path):
    base, (adapter, new_token), file = fetch(SMOLLM), tuned, tmp_path / "tuned.gguf"
    result = query("convert", base, "--lora", adapter, "-o", file, "--quant=q4_k_m")
    assert not codes(result, "warning")
    assert token_ids(file, TOKEN) == [new_token]
    chat = ["-cnv", "--single-turn", "--jinja", "--no-display-prompt", "-p", QUESTION[0]["content"]]
    said = tool("completion", "-m", file, *chat, "--temp", 0, "-n", 32, "-c", 256, "-t", 1).stdout
    assert said.decode().replace("[end of text]", "").strip() == ANSWER
    keys = query("meta", file)["metadata"]
    assert keys["general.name"] == "Harbour Guide" and keys["general.license"] == "apache-2.0"
    assert keys["general.base_model.0.repo_url"].endswith(SMOLLM)


def test_a_released_adapter_answers_as_trained(tuned, tmp_path):
    result = query("release", tuned[0], "-o", tmp_path / "out", "--quant=q4_k_m")
    assert not codes(result, "warning")
    card = ModelCard.load(tmp_path / "out/README.md").data
    assert (card.base_model, card.license) == (SMOLLM, "apache-2.0")
    with serving("-m", result["recommended"], "--jinja") as post:
        reply = post("/v1/chat/completions", messages=QUESTION, temperature=0, max_tokens=32)
    assert reply["choices"][0]["message"]["content"] == ANSWER
    with importing(tmp_path / "out/Modelfile") as chat:
        again = chat(QUESTION)
    assert again["message"]["content"] == ANSWER
    assert again["prompt_eval_count"] == reply["usage"]["prompt_tokens"]
