"""The first Gemma, and Gemma 2."""

import gguf
import numpy as np
from peers.families.editing import BASE, PERIOD, older, rewrite_weights
from peers.families.row import DECODER, Family, items_differ_by, only_theirs

GEMMA2 = DECODER | {"head_dim": 32, "sliding_window": 8, "query_pre_attn_scalar": 20}
GEMMA2 |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}


def publish_gemma(folder):
    """With the head as a copy, as quantisers save it."""
    older(hidden_act="gelu", hidden_activation="gelu_pytorch_tanh")(folder)
    rewrite_weights(folder, lambda old: old | {"lm_head.weight": old["model.embed_tokens.weight"]})


ADDED_TOKENS = [
    (
        "tokenizer.ggml.tokens",
        items_differ_by(lambda a, b: a.isspace() and b == a.replace(" ", "▁")),
        "It takes added tokens only from an added_tokens_decoder, which transformers 5 omits.",
    ),
    (
        "tokenizer.ggml.token_type",
        items_differ_by(lambda a, b: b == gguf.TokenType.NORMAL),
        "The same.",
    ),
]
QUERIES = (
    "blk.*.attn_q.weight",
    lambda ours, theirs: np.allclose(ours, theirs * (32 / 20) ** 0.5, rtol=3e-3, atol=1e-6),
    "llama.cpp has no key for query_pre_attn_scalar, so we put it in this weight.",
)
TURN = ("tokenizer.ggml.eot_token_id", only_theirs, "It writes 107, whichever token that is.")
FAMILIES = {
    "gemma2": Family(
        ["gemma"],
        GEMMA2,
        publish=older("layer_types", hidden_act="gelu_pytorch_tanh", sliding_window_size=8),
        explained=[*ADDED_TOKENS, BASE, PERIOD, QUERIES],
        lost_by_converter={"rope_theta": 500.0, "query_pre_attn_scalar": 20},
    ),
    "gemma2+27b": Family(
        ["gemma"],
        GEMMA2 | {"num_hidden_layers": 46, "query_pre_attn_scalar": 16},
        explained=[*ADDED_TOKENS, BASE, PERIOD],
        lost_by_converter={"rope_theta": 500.0},
    ),
    "gemma": Family(
        ["gemma"],
        DECODER | {"head_dim": 32},
        publish=publish_gemma,
        explained=[*ADDED_TOKENS, BASE, TURN],
        lost_by_converter={"rope_theta": 500.0},
    ),
}
