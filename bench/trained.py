"""A tiny mixture of experts and a tiny hybrid, each trained for a minute or so.

No real model of either kind is small enough for a benchmark.
"""

import shutil
import sysconfig
from pathlib import Path

import texts
from harness import ROOT

SIZES = {
    "vocab_size": 512,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
    "eos_token_id": 0,
}
MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "tiny-qwen3-moe": (
        "qwen3_moe",
        {
            "num_hidden_layers": 2,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "norm_topk_prob": True,
            "moe_intermediate_size": 256,
        },
    ),
    "tiny-qwen3.5": (
        "qwen3_5_text",
        {
            "num_hidden_layers": 2,
            "layer_types": ["linear_attention", "full_attention"],
            "intermediate_size": 512,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 64,
        },
    ),
}
STEPS, BATCH, LENGTH = 300, 4, 256


def train(name: str, folder: Path) -> Path:
    import tokenizers
    import torch
    import transformers

    tokenizer = ROOT / "examples/tiny-llama/tokenizer.json"
    files = [texts.FORTUNES / topic for topic in texts.TOPICS[1]]
    files += [Path(sysconfig.get_path("stdlib"), f"{module}.py") for module in texts.MODULES[1]]
    text = "\n".join(file.read_text() for file in files)
    ids = torch.tensor(tokenizers.Tokenizer.from_file(str(tokenizer)).encode(text).ids)
    sequences = ids.unfold(0, LENGTH, 1)

    torch.manual_seed(0)
    kind, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(kind, **SIZES, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=STEPS)
    for _ in range(STEPS):
        batch = sequences[torch.randint(len(sequences), [BATCH])]
        optimiser.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimiser.step()
        schedule.step()
    model.save_pretrained(folder)
    shutil.copy(tokenizer, folder)
    return folder
