"""Real models, fetched once into the Hugging Face cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

GPT2 = "openai-community/gpt2"
T5 = "google-t5/t5-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAN = "google/flan-t5-small"
CASED_BERT = "google-bert/bert-base-cased"
MODERNBERT = "answerdotai/ModernBERT-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BERT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA_RERANKER = "cross-encoder/stsb-distilroberta-base"
XLM_ROBERTA_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PYTHIA = "EleutherAI/pythia-160m"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"


def fetch_tokenizer(name):
    """With the config, and without the weights."""
    return Path(snapshot_download(name, allow_patterns=["config.json", "*token*.json", "*.jinja"]))


def fetch_weights(name):
    """With the config, and without the tokenizer."""
    hf_hub_download(name, "config.json")
    return Path(hf_hub_download(name, "model.safetensors")).parent


def fetch(name):
    wanted = ["model.safetensors", "*.json", "*.txt", "*.model", "README.md"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*"]))
