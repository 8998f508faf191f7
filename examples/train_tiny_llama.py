"""Trains examples/tiny-llama on the built-in calibration text: train_tiny_llama.py FOLDER"""

import sys
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

TEXT = (Path(__file__).parent.parent / "src/models/eval/calibration.txt").read_text("utf-8")
STEPS, BATCH, CONTEXT = 800, 8, 128
END = "<|endoftext|>"


def train_tokenizer(folder: Path) -> list[int]:
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([TEXT], vocab_size=512, special_tokens=[END], show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=trained, eos_token=END).save_pretrained(
        folder
    )
    return list(trained.encode(TEXT).ids)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    ids = torch.tensor(train_tokenizer(folder))
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=512,
        hidden_size=96,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=0,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=STEPS)
    for _ in range(STEPS):
        batch = ids[torch.randint(len(ids) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT)]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
