"""GLM-4 as of its 0414 release."""

import transformers
from peers.families.editing import older
from peers.families.row import DECODER, Family, only_theirs

GLM4 = DECODER | {"head_dim": 32}
NAMED_TOKENS = (
    "tokenizer.ggml.[be]o[st]_token_id tokenizer.ggml.unknown_token_id",
    only_theirs,
    "It gives these roles to tokens of certain names, whatever the tokenizer says.",
)


def add_user_token(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<|user|>"], special_tokens=True)
    tokenizer.save_pretrained(folder)


def row(settings):
    return Family(
        ["qwen2"],
        settings,
        publish=older(),
        help_converter=add_user_token,
        explained=[NAMED_TOKENS],
    )


FAMILIES = {"glm4": row(GLM4), "glm4+32b": row(GLM4 | {"attention_bias": False})}
