"""Real models, fetched once into the Hugging Face cache."""

from pathlib import Path

from huggingface_hub import snapshot_download

GPT2 = "openai-community/gpt2"
T5 = "google-t5/t5-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name):
    wanted = ["model.safetensors", "*.json", "*.txt", "*.model", "README.md"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"]))
