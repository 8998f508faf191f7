"""Llama, Mistral, Qwen, Gemma 3, GPT-2 and BERT."""

from peers.families.row import DECODER, EXPERTS, PLAIN, Family
from peers.tiny import edit_json

FAMILIES = {
    "llama": Family(["llama2", "llama3", "gpt2"], DECODER),
    "mistral": Family(["llama2", "llama3"], DECODER | {"head_dim": 32, "sliding_window": None}),
    "mixtral": Family(["llama2"], DECODER | EXPERTS),
    "qwen2": Family(["qwen2"], DECODER),
    "qwen3": Family(["qwen2"], DECODER | {"head_dim": 32}),
    "qwen3_moe": Family(
        ["qwen2"], DECODER | EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True}
    ),
    "gemma3_text": Family(
        ["gemma"],
        DECODER
        | {"head_dim": 32, "query_pre_attn_scalar": 20, "rope_local_base_freq": 50.0}
        | {"sliding_window": 8, "sliding_window_pattern": 3, "num_hidden_layers": 4},
        lost_by_converter={"query_pre_attn_scalar": 20, "sliding_window_pattern": 3}
        | {"layer_types": None},
    ),
    "gpt2": Family(
        ["gpt2"],
        {key: value for key, value in PLAIN.items() if key != "intermediate_size"}
        | {"layer_norm_epsilon": 0.01},
        help_converter=lambda folder: edit_json(folder / "config.json", n_ctx=256),
    ),
    "bert": Family(["bert"], PLAIN | {"layer_norm_eps": 0.01}, embeds=True),
}
