"""Ministral 3, and the mistral3 wrapper around it and around Mistral."""

from peers.families.editing import Wrapper
from peers.families.row import DECODER, Family

YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 16.0,
    "original_max_position_embeddings": 16,
    "beta_fast": 2.0,
    "beta_slow": 0.25,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.4,
}
MISTRAL = DECODER | {"head_dim": 32, "sliding_window": None}
MINISTRAL = {key: value for key, value in MISTRAL.items() if key != "rope_theta"}
MINISTRAL |= {"rope_parameters": YARN}
PIXTRAL = {
    "model_type": "pixtral",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "image_size": 56,
    "patch_size": 14,
}


def wrapped(kind, text, is_tied):
    text = text | {"model_type": kind, "pad_token_id": None, "tie_word_embeddings": is_tied}
    return Wrapper(
        ["llama3"], {"text_config": text, "vision_config": PIXTRAL, "tie_word_embeddings": is_tied}
    )


FAMILIES = {
    "ministral3": Family(["llama3"], MINISTRAL),
    "mistral3+ministral3": wrapped("ministral3", MINISTRAL, True),
    "mistral3+mistral": wrapped("mistral", MISTRAL, False),
}
