"""Adapters that PEFT makes and saves, with no value left as it began."""

import re
import warnings

import peft
import torch
import transformers
from peers.families import save_family
from transformers.pytorch_utils import Conv1D

# PEFT itself refuses the last.
LEFT_OUT = "vis|audio|projector|(mixer|mamba).out_proj"


def stir(model, size=0.1):
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * size)


def train(model, folder, saving=None, **settings):
    """Gives the model with its adapter, unmerged. The one that is passed is used up."""
    torch.manual_seed(1)
    with warnings.catch_warnings(action="ignore"):
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings)
        tuned = peft.get_peft_model(model, config).eval()
        stir(tuned)
        tuned.save_pretrained(folder, **{"save_embedding_layers": False} | (saving or {}))
    return tuned


def layers_matrices(model):
    """The settings that adapt every matrix in the layers of the text model."""
    modules = [
        name
        for name, module in model.named_modules()
        if type(module) in (torch.nn.Linear, Conv1D)
        and re.search(r"\.\d+\.", name)
        and not re.search(LEFT_OUT, name)
    ]
    stacks = {
        ".".join(name.split(".")[-2:])
        for name, weight in model.named_parameters()
        if weight.ndim == 3 and "experts" in name
    }
    return {"target_modules": modules, "target_parameters": sorted(stacks) or None}


def load(folder, auto=transformers.AutoModelForCausalLM):
    model, report = auto.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    return model


def base_of(name, is_tied, folder):
    save_family(name, folder)
    model = load(folder)
    model.config.tie_word_embeddings = is_tied
    embedding = model.get_input_embeddings().weight
    model.lm_head.weight = embedding if is_tied else torch.nn.Parameter(embedding.flip(0))
    model.save_pretrained(folder)
    return folder
