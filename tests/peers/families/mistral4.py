"""Mistral 4, alone and inside the mistral3 wrapper."""

import transformers
from peers.families.deepseek import V3
from peers.families.experts import STATED_GATING, without
from peers.families.mistral3 import wrapped
from peers.families.row import Family, only_ours

ROPE = V3["rope_parameters"] | {"original_max_position_embeddings": 16, "factor": 16.0}
TEXT = V3 | {"rope_parameters": ROPE | {"llama_4_scaling_beta": 0.4}}
WRAPPED = wrapped("mistral4", without("first_k_dense_replace", settings=TEXT), False)
WRAPPED.explained = [
    STATED_GATING,
    ("*.attention.temperature_*", only_ours(), "It loses the temperature."),
]
WRAPPED.lost_by_converter = {"rope_scaling": TEXT["rope_parameters"]}


class Decoder:
    """No Auto class has it."""

    from_config = transformers.Mistral4ForCausalLM._from_config
    from_pretrained = transformers.Mistral4ForCausalLM.from_pretrained


FAMILIES = {
    "mistral4": Family(["llama3"], TEXT, head=Decoder, help_converter="It takes only the wrapper."),
    "mistral3+mistral4": WRAPPED,
}
