"""Phi-3 and Phi-4."""

import gguf
from peers.families.editing import flatten_rope, rewrite_config
from peers.families.row import DECODER, Family, items_differ_by


def longrope(original, context, rotated):
    count = int(8 * rotated)
    return DECODER | {
        "original_max_position_embeddings": original,
        "max_position_embeddings": context,
        "partial_rotary_factor": rotated,
        "rope_scaling": {
            "rope_type": "longrope",
            "short_factor": [1.25 + i / 4 for i in range(count)],
            "long_factor": [2.0 + i for i in range(count)],
        },
    }


def as_published(config):
    flatten_rope(config)
    if scaling := config["rope_scaling"]:
        config["rope_scaling"] = {"type": "su"}
        config["rope_scaling"] |= {key: scaling[key] for key in ["short_factor", "long_factor"]}
    config["auto_map"] = {"AutoConfig": "configuration_phi3.Phi3Config"}


def publish(folder):
    rewrite_config(folder, as_published)


EXPLAINED = [
    (
        "general.name",
        lambda ours, theirs: ours.replace("Phi 3", "Phi3") == theirs,
        "With that word in the name, llama.cpp tokenises otherwise.",
    ),
    ("*.sliding_window", lambda ours, theirs: (ours, theirs) == (None, 0), "Both mean no window."),
    (
        "tokenizer.ggml.scores",
        items_differ_by(lambda a, b: b == -1000),
        "It gives this score to added tokens, which are never merged.",
    ),
    (
        "tokenizer.ggml.token_type",
        items_differ_by(lambda a, b: (a, b) == (gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL)),
        "It marks <unk> as any other special token.",
    ),
]


def row(tokenizers, settings):
    warning = "slight-difference" if "rope_scaling" in settings else None
    return Family(
        tokenizers,
        settings,
        warning=warning,
        publish=publish,
        help_converter=publish,
        explained=EXPLAINED,
    )


FAMILIES = {
    "phi3": row(["llama2"], DECODER | {"original_max_position_embeddings": 256}),
    # The test's tokens are beyond the original context, and then within it.
    "phi3+long": row(["llama2"], longrope(32, 256, 1.0)),
    "phi3+short": row(["llama2"], longrope(256, 4096, 0.75) | {"tie_word_embeddings": True}),
}
