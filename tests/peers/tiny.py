"""Small random models and tokenizers, saved by their own libraries."""

import functools
import io
import json
from pydoc_data.topics import topics

import sentencepiece
import torch
import transformers

TEXT = "\n".join(topics[key] for key in sorted(topics)[:40])
SAMPLES = [
    "Hello, world! It's 12345 o'clock; they'RE here.",
    "Привет, мир. 你好，世界。こんにちは 안녕하세요 مرحبا naïve café Ωμέγα",
    "def f(x):\n\tif x >= 1_000:\n        return {'a': [x ** 2]}  # note\n\n\n",
    "👩‍👩‍👧 🦙🚀 ❤️ done",
]
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "vocab_size": 608,
}


@functools.cache
def sentencepiece_model(**options):
    """600 tokens, trained as LLaMA's were but for the options."""
    model = io.BytesIO()
    usual = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    usual |= {"remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=model,
        vocab_size=600,
        num_threads=1,
        minloglevel=2,
        **usual | options,
    )
    return model.getvalue()


def random_model(kind, auto=transformers.AutoModelForCausalLM, **settings):
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()
    with torch.no_grad():
        # Large weights make attention matter, and no norm or bias stays at its neutral value.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.1)
    return model


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    (folder / "tokenizer.model").write_bytes(sentencepiece_model())
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
