"""Inkling 2."""

from peers.families.editing import rewrite_config
from peers.families.experts import ROUTED, add_tensors, stir_router_biases, without
from peers.families.row import ROWS, Family, only_theirs

TEXT = without("rope_theta", "intermediate_size") | ROUTED
TEXT |= {"vocab_size": ROWS + 32, "unpadded_vocab_size": ROWS, "head_dim": 32}
TEXT |= {"swa_num_attention_heads": 6, "swa_num_key_value_heads": 3, "swa_head_dim": 16}
TEXT |= {"layer_types": ["hybrid_sliding", "hybrid", "hybrid_sliding"], "sliding_window_size": 9}
TEXT |= {"d_rel": 8, "rel_extent": 20, "log_scaling_n_floor": 16, "log_scaling_alpha": 0.3}
TEXT |= {"qk_l2_clip_threshold": 3.0, "rel_l2_clip_threshold": 2.0, "conv_kernel_size": 3}
TEXT |= {"n_routed_experts": 5, "route_scale": 1.7, "n_layers_per_attn_res_block": 2}
TEXT |= {"mlp_gate_softcap": 1.5, "mlp_up_softcap": 2.0, "final_logit_softcapping": 3.0}


def wrap(config):
    text = without("architectures", "layer_types", "moe_intermediate_size", settings=config)
    text |= {"local_layer_ids": [0, 2], "intermediate_size": 32, "q_bias": False}
    config.clear()
    config |= {"model_type": "inkling2", "text_config": text}


def publish(folder):
    rewrite_config(folder, wrap)
    add_tensors(folder, "model.visual.proj_in.weight")


FAMILIES = {
    "inkling2_text": Family(
        ["llama3"],
        TEXT,
        is_new=True,
        unrunnable="earlier blocks",
        stir=stir_router_biases,
        publish=publish,
        explained=[
            ("*.expert_gating_func", only_theirs, "llama.cpp does not read it here."),
            ("tokenizer.ggml.eot_token_id", only_theirs, "It repeats the end token."),
            ("tokenizer.ggml.add_bos_token", lambda ours, theirs: ours, "It never adds one."),
        ],
    )
}
