"""The text model of Idefics3 and SmolVLM."""

from peers.families.editing import SPACE_PREFIX, Wrapper, rewrite_config
from peers.families.row import DECODER

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
TOWER |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
SETTINGS = {"text_config": DECODER | {"model_type": "llama"}, "vision_config": TOWER}


def name_text_class(folder):
    """As the published configs do."""
    named = {"architectures": ["VLlama3ForCausalLM"]}
    rewrite_config(folder, lambda config: config["text_config"].update(named))


FAMILIES = {
    kind: Wrapper(["gpt2"], SETTINGS, help_converter=name_text_class, explained=[SPACE_PREFIX])
    for kind in ["idefics3", "smolvlm"]
}
