"""Llama 4. llama.cpp fixes its chunks at 8192 tokens, so test_experts.py has the long prompt."""

from peers.families.editing import flatten_rope, rewrite_config, rewrite_weights
from peers.families.experts import add_tensors, without
from peers.families.row import DECODER, Family

SCALING = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
SCALING |= {"original_max_position_embeddings": 8192, "rope_theta": 50000.0}
COMMON = {"num_hidden_layers": 4, "head_dim": 32, "intermediate_size": 32}
COMMON |= {"intermediate_size_mlp": 96, "max_position_embeddings": 16384}
SCOUT = without("rope_theta") | COMMON | {"num_local_experts": 5, "rope_parameters": SCALING}
MAVERICK = DECODER | COMMON | {"num_local_experts": 128, "interleave_moe_layer_step": 2}


def wrap(folder):
    def change(config):
        flatten_rope(config)
        text = without("architectures", "layer_types", "moe_layers", settings=config)
        text |= {"no_rope_layers": [], "for_llm_compressor": False, "attn_temperature_tuning": 4}
        config.clear()
        config |= {"architectures": ["Llama4ForConditionalGeneration"], "model_type": "llama4"}
        config |= {"text_config": text, "vision_config": {}}

    rewrite_config(folder, change)
    rewrite_weights(folder, lambda old: {f"language_model.{name}": old[name] for name in old})
    add_tensors(
        folder,
        "vision_model.model.layers.9.mlp.fc1.weight",
        "multi_modal_projector.linear_1.weight",
    )


def wrap_separate_experts(folder):
    def separate(weights):
        for name in [name for name in weights if name.endswith("experts.down_proj")]:
            stem = name.removesuffix("down_proj")
            gate, up = weights.pop(stem + "gate_up_proj").mT.chunk(2, 1)
            for part, stack in {"gate": gate, "up": up, "down": weights.pop(name).mT}.items():
                weights |= {f"{stem}{i}.{part}_proj.weight": one for i, one in enumerate(stack)}
        return weights

    rewrite_weights(folder, separate)
    wrap(folder)


FAMILIES = {
    "llama4_text": Family(["llama3"], SCOUT, publish=wrap),
    "llama4_text+maverick": Family(
        ["llama3"], MAVERICK | {"use_qk_norm": False}, publish=wrap_separate_experts
    ),
}
