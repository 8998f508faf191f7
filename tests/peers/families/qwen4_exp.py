"""Qwen4-Exp."""

from dataclasses import replace

from peers.families.editing import rewrite_config, rewrite_weights
from peers.families.experts import fuse_experts, without
from peers.families.mtp import NORM, WIDTH, add_layer
from peers.families.qwen_hybrid import QWEN3_5, SHARED, row
from peers.families.row import only_ours

QWEN4 = without("intermediate_size", settings=QWEN3_5) | SHARED
QWEN4 |= {"hc_count": 3, "hc_lowrank": 32, "output_gate_type": "sigmoid"}
QWEN4 |= {"ple_layer_ids": [2], "ple_conv_kernel_size": 3, "ngram_size": 3, "heads_per_ngram": 2}
QWEN4 |= {"ngram_vocab_size_base": 50, "split_ngram_parts": 3, "eos_token_id": 1}
QWEN4 |= {"indexer_n_heads": 24, "indexer_kv_heads": 1, "indexer_head_dim": 64}
QWEN4 |= {"indexer_budget": 600, "indexer_compress_ratio": 4}
STREAMS = 3 * WIDTH
MTP = {"pre_fc_norm_embedding": NORM, "pre_fc_norm_hidden": (STREAMS,)}
MTP |= {"fc_embedding": (WIDTH, WIDTH), "fc_hidden": (WIDTH, WIDTH)}
MTP["hyper_connection_mixer.hc_norm"] = (STREAMS,)
MTP["hyper_connection_mixer.input_mix_weight_down"] = (32, STREAMS)
MTP["hyper_connection_mixer.input_mix_weight_up"] = (STREAMS, 32)


def name_layers(config):
    config["layer_types"] = [kind.replace("indexed", "full") for kind in config["layer_types"]]
    config["full_attention_interval"] = 3


def wrap(config):
    name_layers(config)
    text = without("architectures", settings=config) | {"mtp_num_hidden_layers": 1}
    config.clear()
    config |= {"model_type": "qwen4_exp", "text_config": text, "image_token_id": 610}
    config["architectures"] = ["Qwen4ExpForConditionalGeneration"]


def publish(folder):
    def rename(weights):
        fused = fuse_experts(weights)
        return {name.replace("model.", "model.language_model."): fused[name] for name in fused}

    rewrite_config(folder, wrap)
    rewrite_weights(folder, rename)
    add_layer(folder, {2: "mtp.layers.0."}, {f"mtp.{name}.weight": MTP[name] for name in MTP})


ROW = row(QWEN4, publish)
FAMILIES = {
    "qwen4_exp_text": replace(
        ROW,
        is_new=True,
        unrunnable="n-grams",
        help_converter=lambda folder: rewrite_config(folder, name_layers),
        explained=[*ROW.explained, ("*.ple.seed", only_ours(1234), "It is for the way back.")],
    )
}
