"""Granite with experts, and Granite 4."""

from peers.families.editing import older, rewrite_config
from peers.families.experts import ENDLESS_CONTEXT, ROUNDED_DECAY
from peers.families.granite import MULTIPLIERS
from peers.families.row import DECODER, EXPERTS, Family, only_theirs

COMMON = DECODER | MULTIPLIERS | {"tie_word_embeddings": True}
FAMILIES = {
    "granitemoe": Family(
        ["gpt2"],
        COMMON | EXPERTS,
        publish=older(),
        explained=[
            ("tokenizer.ggml.add_space_prefix", only_theirs, "Byte-level BPE does not read it.")
        ],
    )
}

# ---- Granite 4 ----

MAMBA = COMMON | {"mamba_n_heads": 8, "mamba_d_state": 16, "mamba_d_conv": 3, "mamba_n_groups": 2}
HYBRID = MAMBA | {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
HYBRID |= {"position_embedding_type": "nope"}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
ROTATED = {"layer_types": ["full_attention"] * 3, "position_embedding_type": "rope"}


def name_layers_as_published(folder):
    def change(config):
        names = {"linear_attention": "mamba", "full_attention": "attention"}
        config["layer_types"] = [names[kind] for kind in config["layer_types"]]

    rewrite_config(folder, change)


def publish(folder):
    name_layers_as_published(folder)
    older("time_step_limit", normalization_function="rmsnorm", init_method="mup")(folder)


FAMILIES |= {
    name: Family(
        ["gpt2"],
        settings,
        publish=publish,
        help_converter=name_layers_as_published,
        explained=[
            ROUNDED_DECAY,
            ENDLESS_CONTEXT,
            ("*.expert_*", only_theirs, "It writes these where there are no experts."),
        ],
    )
    for name, settings in {
        "granitemoehybrid": HYBRID | EXPERTS | {"shared_intermediate_size": 160},
        "granitemoehybrid+dense": HYBRID | DENSE,
        "granitemoehybrid+attention": MAMBA | DENSE | ROTATED,
    }.items()
}
