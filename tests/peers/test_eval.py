"""eval's figures against torch's, on real models and on a tokenizer that has a BOS token."""

import pytest
import torch
from peers import hub
from peers.families import save_family
from peers.tiny import SAMPLES, TEXT
from support import failure, query, run
from transformers import AutoModelForCausalLM, AutoTokenizer

CONTEXT, TOKENS = 100, 230


def log_probabilities(folder, sequences):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = torch.cat([model(torch.tensor([ids])).logits[0, :-1] for ids in sequences])
    return logits.double().log_softmax(-1)


@pytest.mark.parametrize("name", [hub.GPT2, hub.PYTHIA, hub.SMOLLM, "llama"])
def test_the_figures_are_torchs(name, tmp_path):
    source = hub.fetch(name) if "/" in name else save_family(name, tmp_path / "model")
    file, back, text = tmp_path / "m.gguf", tmp_path / "back", tmp_path / "text.txt"
    text.write_text("\n".join([*SAMPLES, TEXT[:2000]]))
    run("convert", source, "-o", file, "--quant=q4_0", "--imatrix=none")
    run("convert", file, "-o", back, "--target=transformers")
    options = ["--text", text, f"--context={CONTEXT}", f"--tokens={TOKENS}"]
    first, second = query("eval", source, file, *options)["models"]

    tokenizer = AutoTokenizer.from_pretrained(source)
    start, ids = tokenizer("").input_ids, tokenizer(text.read_text()).input_ids
    assert bool(start) == (name == "llama")
    step, ids = CONTEXT - len(start), ids[len(start) : TOKENS - 2 * len(start)]
    sequences = [start + ids[at : at + step] for at in range(0, len(ids), step)]
    targets = torch.tensor([token for each in sequences for token in each[1:]])
    want, got = (log_probabilities(folder, sequences) for folder in (source, back))
    divergences = (want.exp() * (want - got)).sum(-1)
    for row, logs in [(first, want), (second, got)]:
        perplexity = torch.nn.functional.nll_loss(logs, targets).exp()
        assert row["token_count"] == len(targets)
        assert row["perplexity"] == pytest.approx(float(perplexity), rel=1e-3)
    assert second["kl_divergence"] == pytest.approx(float(divergences.mean()), rel=1e-3)
    assert second["kl_error"] == pytest.approx(
        float(divergences.std()) / len(targets) ** 0.5, rel=2e-3
    )
    assert second["kl_median"] == pytest.approx(float(divergences.median()), rel=1e-2)
    agreement = (want.argmax(-1) == got.argmax(-1)).double().mean()
    assert second["top1_agreement"] == pytest.approx(float(agreement), abs=1.5 / len(targets))


def test_the_estimate_gains_on_a_real_model(tmp_path):
    source, files = hub.fetch(hub.SMOLLM), [tmp_path / "plain.gguf", tmp_path / "estimated.gguf"]
    run("convert", source, "-o", files[0], "--quant=q4_0", "--imatrix=none")
    assert not query("convert", source, "-o", files[1], "--quant=q4_0")["warnings"]
    _, plain, estimated = query("eval", source, *files, "--tokens=512")["models"]
    assert estimated["kl_divergence"] < 0.5 * plain["kl_divergence"]


@pytest.mark.parametrize("name", ["bert", "t5", "gemma3_text+embedding"])
def test_a_model_that_predicts_no_text_is_refused(name, tmp_path):
    assert "does not predict" in failure("eval", save_family(name, tmp_path / "model"))
