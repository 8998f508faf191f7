"""A tokenizer's way into a GGUF and back, beside the smallest model that has room for it."""

import json

import numpy as np
from safetensors.numpy import save_file
from support import codes, query, run
from tokenizers import Tokenizer

WIDTH = 2
SIZES = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": True}
MATRICES = [f"self_attn.{name}_proj" for name in "qkvo"]
MATRICES += [f"mlp.{name}_proj" for name in ["gate", "up", "down"]]
NORMS = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]


def vocabulary_of(folder, rows, *args, **settings):
    """The GGUF of a Llama with the folder's tokenizer, and the codes of the warnings."""
    shapes = {f"layers.0.{name}": (WIDTH, WIDTH) for name in MATRICES}
    shapes |= dict.fromkeys(NORMS, WIDTH) | {"embed_tokens": (rows, WIDTH)}
    weights = {f"model.{name}.weight": np.ones(shape, "f4") for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    config = SIZES | {"model_type": "llama", "vocab_size": rows} | settings
    (folder / "config.json").write_text(json.dumps(config))
    file = folder / "m.gguf"
    return file, codes(query("convert", folder, "-o", file, *args), "warning")


def back_from(file, *args):
    """The tokenizer that comes back, in the folder "back" beside the file."""
    run("convert", file, "-o", file.parent / "back", "--target", "transformers", *args)
    return Tokenizer.from_file(str(file.parent / "back" / "tokenizer.json"))
