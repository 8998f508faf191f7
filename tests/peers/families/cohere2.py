"""Command R7B and Command A."""

from peers.families.editing import PERIOD, older
from peers.families.row import DECODER, Family

COHERE2 = {key: value for key, value in DECODER.items() if key != "rms_norm_eps"}
COHERE2 |= {"layer_norm_eps": 0.01, "logit_scale": 0.25}
COHERE2 |= {"num_hidden_layers": 5, "sliding_window": 8}
publish = older(
    "layer_types",
    sliding_window_pattern=4,
    layer_switch=4,
    order_of_interleaved_layers="local_attn_first",
    position_embedding_type="rope_gptj",
    rotary_pct=1.0,
    use_embedding_sharing=True,
    use_gated_activation=True,
    use_parallel_block=True,
    use_parallel_embedding=True,
)
UNSCALED = (
    "*.rope.scaling.type",
    lambda ours, theirs: (ours, theirs) == (None, "none"),
    "Without a factor, llama.cpp scales nothing.",
)
FAMILIES = {
    "cohere2": Family(
        ["cohere"], COHERE2, publish=publish, help_converter=publish, explained=[PERIOD, UNSCALED]
    )
}
